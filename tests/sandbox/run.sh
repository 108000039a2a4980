#!/usr/bin/env bash
# run.sh PROXY  is `make run`: the proxy in front of $WLM_BACKEND or, without that, in front of a
# throwaway server with $REPLICAS replicas. Everything is removed when it ends.
set -euo pipefail

proxy=$1
here=$(dirname "$0")
dir=$(mktemp -d)
export WLM_DATA_DIR=$dir/proxy WLM_LISTEN=${WLM_LISTEN:-127.0.0.1:3307} WLM_HTTP=${WLM_HTTP:-127.0.0.1:3308}

clean_up() {
  trap '' INT TERM HUP
  for pid in $(jobs -p); do kill -KILL "$pid" || true; done
  wait
  rm -rf "$dir"
} 2>/dev/null
trap clean_up EXIT
trap 'exit 0' INT TERM HUP

# logged FILE TEXT waits for TEXT in the log of the latest background job, and prints the word after it.
logged() {
  until grep -qs "$2" "$1"; do
    if ! kill -0 "$!" 2>/dev/null; then
      cat "$1" >&2
      return 1
    fi
    sleep 0.1
  done
  sed -n "s/.*$2\([^ ]*\).*/\1/p" "$1" | head -n 1
}

# launch NAME [FLAG...] starts a server with its files in $dir/NAME, and sets $port.
launch() {
  local name=$1
  shift
  until port=$((10000 + RANDOM % 20000)) && ! (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do :; done
  echo "Starting a throwaway $flavor $name on port $port"
  "$here/server.sh" "$flavor" "$dir/$name" "$port" "$@" >"$dir/$name.log" 2>&1 &
  logged "$dir/$name.log" "ready for connections" >/dev/null
}

as_root() {
  "$cli" --no-defaults --socket="$dir/$1/server.sock" --user=root
}

start_servers() {
  local flavor=mariadb port primary number logging=()
  if ! "$here/server.sh" mariadb >/dev/null && home=$("$here/server.sh" mysql); then
    flavor=mysql cli=mysql PATH=$home:$PATH
  else
    "$here/need.sh" mariadbd:mariadb-server-core mariadb:mariadb-client-core
  fi
  if ((replicas > 0)); then
    logging=(--log-bin=binlog --relay-log=relay)
    [[ $flavor = mariadb ]] || logging+=(--gtid-mode=ON --enforce-gtid-consistency=ON)
  fi
  launch server --server-id=1 "${logging[@]}"
  as_root server <"$here/sample.sql"
  primary=$port
  export WLM_BACKEND=mysql://wlm:wlm-secret@127.0.0.1:$port

  local follow="CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = $primary,
    MASTER_USER = 'dba', MASTER_PASSWORD = 'dba-secret'"
  if [[ $flavor = mariadb ]]; then
    follow+=", MASTER_USE_GTID = slave_pos"
  else
    follow="${follow//MASTER_/SOURCE_}, SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1"
    follow=${follow/MASTER/REPLICATION SOURCE}
  fi
  for ((number = replicas; number > 0; number--)); do
    launch "r$number" --server-id=$((number + 1)) --read-only "${logging[@]}"
    as_root "r$number" <<<"$follow; START REPLICA"
    flags+=(--replica "r$number=mysql://127.0.0.1:$port")
  done
}

wlm() {
  "$proxy" sql "wlm $*" >/dev/null
}

cli=mariadb sample=false flags=() replicas=${REPLICAS:-0}
if [[ ! $replicas =~ ^[0-9]$ || ($replicas != 0 && -n ${WLM_BACKEND:-}) ]]; then
  echo "REPLICAS is from 0 to 9, and for the throwaway server; with BACKEND, set WLM_REPLICAS" >&2
  exit 2
fi
if [[ -z ${WLM_BACKEND:-} ]]; then
  sample=true flags=(--admin admin)
  start_servers
fi
! command -v mysql >/dev/null || cli=mysql

"$proxy" "${flags[@]}" 2>"$dir/proxy.log" &
running=$!
address=$(logged "$dir/proxy.log" "listening on ")
http=$(logged "$dir/proxy.log" "http on ")
connect="$cli -h ${address%:*} -P ${address##*:}"

# The groups that the published examples of the rule language name.
wlm add_group name=testResourceGroup hard_concurrency_limit=4
wlm add_group name=testgroup hard_concurrency_limit=2

if $sample; then
  wlm add_group name=bi hard_concurrency_limit=1 max_queued=100
  wlm add_selector group=bi user=bi
  cat <<TEXT

The proxy is on $address, and its dashboard on http://$http/. In another terminal:

  # bi has one slot, so its second query waits for the first
  $connect -u bi -pbi shop -e 'SELECT SLEEP(10)' &
  $connect -u bi -pbi shop -e 'SELECT COUNT(*) FROM orders' &
  $connect -u admin -padmin -e 'wlm list_query'

  # a rule refuses a statement
  $connect -u admin -padmin -e "wlm add_rule name=no_deletes action=kill predicate='user=app && query_task_type=delete'"
  $connect -u app -papp shop -e 'DELETE FROM orders'

  $connect -u admin -padmin -e 'wlm help'
TEXT
  if ((replicas > 0)); then
    wlm update_group name=bi "replicas='*'"
    wlm add_group name=writes pause_at_replica_lag=1s
    wlm add_selector group=writes user=app
    on_replica="$cli --no-defaults -u root -S $dir/r1/server.sock"
    cat <<TEXT

  # bi reads on a replica. Stop replication: the lag grows, and app's second write waits for it
  $connect -u admin -padmin -e 'wlm list_server'
  $on_replica -e 'STOP REPLICA'
  $connect -u app -papp shop -e 'UPDATE orders SET total = total + 1 WHERE id = 1; DO SLEEP(2); UPDATE orders SET total = total + 1 WHERE id = 2' &
  $connect -u admin -padmin -e 'wlm list_server; wlm list_query'
  $on_replica -e 'START REPLICA'
TEXT
  fi
else
  cat <<TEXT

The proxy is on $address, and its dashboard on http://$http/.
Log in with any account of your server. The user in BACKEND may run wlm statements:

  $connect -u USER -p -e 'wlm status'
TEXT
fi
printf '\nCtrl-C stops the sandbox and removes its files, rules included.\n\n'

tail -n +1 -f "$dir/proxy.log" &
wait "$running"

#!/usr/bin/env bash
# run.sh PROXY  is `make run`: the proxy in front of $WLM_BACKEND or, without that, in front of a
# throwaway server. Everything is removed when it ends.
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

start_server() {
  local flavor=mariadb port
  if ! "$here/server.sh" mariadb >/dev/null && home=$("$here/server.sh" mysql); then
    flavor=mysql cli=mysql PATH=$home:$PATH
  else
    "$here/need.sh" mariadbd:mariadb-server-core mariadb:mariadb-client-core
  fi
  until port=$((10000 + RANDOM % 20000)) && ! (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do :; done

  echo "Starting a throwaway $flavor on port $port"
  "$here/server.sh" "$flavor" "$dir" "$port" >"$dir/server.log" 2>&1 &
  logged "$dir/server.log" "ready for connections" >/dev/null
  "$cli" --no-defaults --socket="$dir/server.sock" --user=root <"$here/sample.sql"
  export WLM_BACKEND=mysql://wlm:wlm-secret@127.0.0.1:$port
}

wlm() {
  "$proxy" sql "wlm $*" >/dev/null
}

cli=mariadb sample=false flags=()
if [[ -z ${WLM_BACKEND:-} ]]; then
  sample=true flags=(--admin admin)
  start_server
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

#!/usr/bin/env bash
# Runs a throwaway MariaDB or MySQL on loopback. The tests, the benchmarks and `make run` all start
# their servers through this script.
#
#   server.sh mariadb|mysql                    prints the directory that holds the server, or fails
#   server.sh mariadb|mysql DIR PORT [FLAG...] becomes the server, with its files in DIR
#
# root has no password on DIR/server.sock. wlm:wlm-secret is a control account with the documented
# grants, and dba:dba-secret may do anything. WLM_TEST_MARIADB and WLM_TEST_MYSQL name the directory
# of a server that is not on PATH.
set -euo pipefail

flavor=$1
case $flavor in
  mariadb) program=mariadbd search=${WLM_TEST_MARIADB:-$PATH:/usr/sbin} ;;
  mysql) program=mysqld search=${WLM_TEST_MYSQL:-$PATH:/usr/sbin} ;;
  *) echo "unknown server '$flavor': expected mariadb or mysql" >&2; exit 2 ;;
esac
server=$(PATH=$search; command -v $program) || exit 1
version=$("$server" --version)
# MariaDB installs a mysqld too.
[[ $flavor = mariadb || $version != *MariaDB* ]] || exit 1
if (($# == 1)); then
  dirname "$server"
  exit
fi
dir=$2 port=$3
shift 3

# Small and without fsync: nothing here has to survive a power cut.
engine=(--innodb-buffer-pool-size=64M --innodb-flush-method=nosync --innodb-doublewrite=0
  --innodb-flush-log-at-trx-commit=2 --innodb-use-native-aio=0)
own=(--character-set-server=utf8mb4)
if [[ $flavor = mariadb ]]; then
  engine+=(--innodb-log-file-size=32M)
elif [[ $version = *'Ver 5.'* ]]; then
  engine+=(--innodb-log-file-size=32M)
  # conda-forge's build does not find its messages, among them the one that says it is ready.
  own+=(--lc-messages-dir="$(dirname "$server")/../share/mysql")
else
  engine+=(--innodb-redo-log-capacity=32M --skip-log-bin)
  own+=(--loose-mysqlx=OFF)
fi
# Both servers refuse to run as root unless told to.
((EUID != 0)) || engine+=(--user=root)

initialise() {
  if [[ $flavor = mariadb ]]; then
    PATH=$(dirname "$server"):$PATH mariadb-install-db --no-defaults --datadir="$1" "${engine[@]}" \
      --auth-root-authentication-method=normal --skip-test-db --skip-name-resolve
  else
    "$server" --no-defaults --initialize-insecure --datadir="$1" "${engine[@]}"
  fi
}

accounts() {
  # Every server makes its own, so they must not replicate.
  echo "SET sql_log_bin = 0;"
  echo "CREATE USER wlm IDENTIFIED BY 'wlm-secret', dba IDENTIFIED BY 'dba-secret';"
  echo "GRANT ALL ON *.* TO dba WITH GRANT OPTION;"
  if [[ $flavor = mariadb ]]; then
    echo "GRANT PROCESS, CONNECTION ADMIN, BINLOG MONITOR, SLAVE MONITOR ON *.* TO wlm;"
  elif [[ $version = *'Ver 5.'* ]]; then
    echo "GRANT PROCESS, SUPER, REPLICATION CLIENT ON *.* TO wlm;"
  else
    echo "GRANT PROCESS, CONNECTION_ADMIN, SYSTEM_USER, REPLICATION CLIENT ON *.* TO wlm;"
    echo "GRANT SELECT ON performance_schema.* TO wlm;"
  fi
}

if [[ ! -d $dir/data ]]; then
  # Initialising takes seconds and copying does not, so one empty data directory per version is kept.
  cache=${CARGO_TARGET_DIR:-$(cd "$(dirname "$0")/../.." && pwd)/target}/servers
  empty=$cache/$flavor-$(cksum <<<"$version ${engine[*]}" | cut -d' ' -f1)
  mkdir -p "$cache" "$dir/tmp"
  (
    flock 9
    if [[ ! -d $empty ]]; then
      rm -rf "$empty.new"
      TMPDIR=$dir/tmp initialise "$empty.new"
      mv "$empty.new" "$empty"
    fi
  ) 9>"$empty.lock"
  cp -R "$empty" "$dir/data"
  # It holds MySQL's server_uuid, which a replica must not share with its primary.
  rm -f "$dir/data/auto.cnf"
  accounts >"$dir/accounts.sql"
  own+=(--init-file="$dir/accounts.sql")
fi

# MySQL looks up no names once it has seen this flag, even if a later one turns it off.
[[ $* = *--skip-name-resolve=OFF* ]] || own+=(--skip-name-resolve)

exec "$server" --no-defaults "${engine[@]}" "${own[@]}" --datadir="$dir/data" --tmpdir="$dir/tmp" \
  --socket="$dir/server.sock" --pid-file="$dir/server.pid" --bind-address=127.0.0.1 --port="$port" \
  --max-connections=1000 --max-allowed-packet=64M --local-infile=1 \
  --secure-file-priv= "$@"

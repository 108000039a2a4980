#!/usr/bin/env bash
# install.sh DIR  installs the clients: Debian's packages on the system, all else under DIR.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
dir=$(cd "$1" && pwd)

# Libraries are looked for by a file of theirs.
"$here/../sandbox/need.sh" mariadb-dump:mariadb-client \
  javac:default-jdk-headless /usr/share/java/mariadb-java-client.jar:libmariadb-java \
  /usr/share/java/HikariCP.jar:libhikaricp-java \
  isql:unixodbc /usr/share/odbc-mariadb/odbcinst.ini.template:odbc-mariadb \
  go:golang-go /usr/share/gocode/src/github.com/go-sql-driver/mysql:golang-github-go-sql-driver-mysql-dev \
  php:php-cli /usr/share/doc/php-mysql:php-mysql node:nodejs npm:npm \
  /usr/share/doc/python3-venv:python3-venv /usr/share/doc/python3-dev:python3-dev \
  mariadb_config:libmariadb-dev pkg-config:pkg-config cc:gcc

[[ -d $dir/python ]] || python3 -m venv "$dir/python"
"$dir/python/bin/pip" install --quiet --disable-pip-version-check --requirement "$here/requirements.txt"

[[ -d $dir/superset ]] || python3 -m venv "$dir/superset"
"$dir/superset/bin/pip" install --quiet --disable-pip-version-check --requirement "$here/superset/requirements.txt"

mkdir -p "$dir/node"
cp "$here/node/package.json" "$dir/node"
npm install --silent --no-audit --no-fund --prefix "$dir/node"

javac -d "$dir/jdbc" "$here/jdbc/Client.java"
GO111MODULE=off GOPATH=/usr/share/gocode go build -o "$dir/go-client" "$here/go/client.go"

# Installing its package would bring a web server.
[[ -d $dir/wordpress ]] || (cd "$dir" && apt-get download -qq wordpress && dpkg -x wordpress_*.deb wordpress && rm wordpress_*.deb)

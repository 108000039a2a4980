#!/usr/bin/env bash
# install-mysql.sh VERSION DIR  installs that MySQL from conda-forge in DIR, unless it is there.
# Debian has none.
set -euo pipefail

[[ ! -x $2/bin/mysqld ]] || exit 0
if ! command -v micromamba >/dev/null; then
  echo "Please install micromamba, or MySQL $1 in $2" >&2
  exit 1
fi
packages=("mysql-server=$1" "mysql-client=$1")
[[ $1 != 5.* ]] || packages=("mysql=$1")
micromamba create --yes --quiet --prefix "$2" --override-channels --channel conda-forge "${packages[@]}"

#!/usr/bin/env bash
# need.sh PROGRAM:PACKAGE...  installs the Debian package of each program that is not on PATH.
# An absolute path in place of a program stands for a library.
set -euo pipefail

PATH=$PATH:/usr/sbin${WLM_TEST_MARIADB:+:$WLM_TEST_MARIADB}
programs=() packages=()
for pair; do
  if ! command -v "${pair%:*}" >/dev/null && [[ $pair != /* || ! -e ${pair%:*} ]]; then
    programs+=("${pair%:*}")
    packages+=("${pair#*:}")
  fi
done
((${#packages[@]} > 0)) || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Please install these and put them on PATH: ${programs[*]}" >&2
  exit 1
fi
echo "Installing ${packages[*]}" >&2
as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq --no-install-recommends "${packages[@]}"

#!/usr/bin/env bash
# runner.sh PROGRAM [ARGUMENT...]  is how cargo starts what it has built.
#
# Rust's test harness can ignore a test only at compile time. So a test of tests/it that finds a
# server or a tool missing leaves a file of its own name in $WLM_TEST_SKIPPED, and this script moves
# it from the passed to the ignored. Without the script such a test fails.
set -euo pipefail
[[ ${1##*/} == it-* ]] || exec "$@"

WLM_TEST_SKIPPED=$(mktemp -d)
export WLM_TEST_SKIPPED
trap 'rm -rf "$WLM_TEST_SKIPPED"' EXIT

report() {
  local line test='' skipped
  local started='^test ([[:alnum:]_:]+) \.\.\. ' failed='^    ([[:alnum:]_]+::[[:alnum:]_:]+)$'
  local totals='^(test result: .* )([0-9]+)( passed; [0-9]+ failed; )([0-9]+)( ignored.*)'
  shopt -s nullglob
  while IFS= read -r line || [[ $line ]]; do
    [[ $line =~ $started ]] && test=${BASH_REMATCH[1]}
    # Under --nocapture a test's own output comes between its name and its verdict.
    if [[ ($line == ok || $line == *' ... ok') && -f $WLM_TEST_SKIPPED/$test ]]; then
      line="${line%ok}ignored, needs $(<"$WLM_TEST_SKIPPED/$test")"
    elif [[ $line =~ $failed ]]; then
      rm -f "$WLM_TEST_SKIPPED/${BASH_REMATCH[1]}"
    elif [[ $line =~ $totals ]]; then
      skipped=("$WLM_TEST_SKIPPED"/*)
      set -- "${BASH_REMATCH[@]:1}"
      line=$1$(($2 - ${#skipped[@]}))$3$(($4 + ${#skipped[@]}))$5
    fi
    printf '%s\n' "$line"
  done
}

# Colours would hide the verdicts from `report`, and the harness uses none in a pipe.
"$@" | report

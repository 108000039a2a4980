#!/usr/bin/env bash
# Fuzzes each of the named targets, or all of them, for so many seconds: run.sh SECONDS [TARGET...]
# The corpus is kept under target/fuzz, so a run goes on from the last one.
set -euo pipefail
cd "$(dirname "$0")"
export LC_ALL=C RUSTC_WRAPPER=$PWD/rustc.sh
work=$(realpath -m ../../target/fuzz)
seconds=$1
shift
(($#)) || set -- $(ls seeds | sed 's/\.txt$//')

# The versions that the proxy is built with.
cp ../../Cargo.lock .
# The wlm target opens many stores, and a disk would set its pace.
stores=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$stores"' EXIT

for target; do
  corpus=$work/corpus/$target
  mkdir -p "$corpus" "$work/findings"
  number=0
  while IFS= read -r seed; do
    printf %b "$seed" >"$corpus/seed-$((++number))"
  done < <(grep -av '^//' "seeds/$target.txt")
  # The dictionary is every word and escaped byte of the seeds.
  grep -av '^//' "seeds/$target.txt" | grep -aoE '\\x..|[A-Za-z_]{2,40}|[-/*!+$@{}&<>=:]{2,4}' |
    sort -u | sed 's/.*/"&"/' >"$work/$target.dict"

  # Sanitizers need a nightly compiler, and have nothing to find where unsafe code is forbidden.
  TMPDIR=$stores cargo fuzz run --fuzz-dir . --target-dir "$work" --sanitizer none \
    --debug-assertions --codegen-units 4 "$target" "$corpus" -- \
    -dict="$work/$target.dict" -artifact_prefix="$work/findings/$target-" \
    -max_total_time="$seconds" -max_len=2048 -timeout=20 -verbosity=0 -print_final_stats=1
done

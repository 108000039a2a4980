#!/usr/bin/env bash
# A RUSTC_WRAPPER that leaves other crates without coverage counters, so that the fuzzer explores
# our parsers and not the regex engine. It also makes the build shorter.
[[ $CARGO_PKG_NAME == wlm-proxy* ]] && exec "$@"
kept=()
for argument; do
  [[ $argument == -Cpasses=sancov* || $argument == -Cllvm-args=* ]] || kept+=("$argument")
done
exec "${kept[@]}"

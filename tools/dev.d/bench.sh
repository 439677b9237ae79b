# Builds the benchmarks and hands over to their runner, bench/runner.

build_benchmarks() {
  need_packages build peer_libraries peers
  grep -qsx 'ROCKET_BUILD_BENCH:BOOL=ON' "$build/CMakeCache.txt" ||
    configure release -DROCKET_BUILD_BENCH=ON || return
  compile release tools/all bench/all
}

run_benchmarks() { PYTHONPATH=$root/bench python3 -B -m runner --build "$build" "$@"; }

command_bench() {
  if [[ " $* " != *" --help "* && " $* " != *" -h "* && " $* " != *" --list "* ]]; then
    build_benchmarks || die "the build failed"
    prepare_guest || true # The rows that need it say so.
  fi
  run_benchmarks "$@"
}

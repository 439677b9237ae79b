# Builds the benchmarks and hands over to their runner, bench/runner.

build_benchmarks() {
  need_packages build peer_libraries peers
  grep -qsx 'ROCKET_BUILD_BENCH:BOOL=ON' "$build/CMakeCache.txt" ||
    configure release -DROCKET_BUILD_BENCH=ON || return
  compile release tools/all bench/all
}

run_benchmarks() { PYTHONPATH=$root/bench python3 -B -m runner --build "$build" "$@"; }

command_bench() {
  local rows address
  hash python3 2>/dev/null || need_packages peers
  # Listing first answers --help, and refuses a wrong flag, before anything is installed or built.
  rows=$(run_benchmarks --list "$@")
  if [[ $rows == usage:* || " $* " == *" --list "* ]]; then
    echo "$rows"
    return
  fi
  build_benchmarks || die "the build failed"
  if address=$(host_rdma_address); then
    export ROCKET_TEST_RDMA_HOST=$address
  elif [[ $rows == */rdma/* ]]; then
    prepare_guest || true # The rows that need it say so.
  fi
  run_benchmarks "$@"
}

# Builds the benchmarks and hands over to their runner, bench/runner.

compile_with_benchmarks() {
  need_packages build peer_libraries
  grep -qsx 'ROCKET_BUILD_BENCH:BOOL=ON' "$build/CMakeCache.txt" ||
    exclusively release configure release -DROCKET_BUILD_BENCH=ON || return
  compile release "$@"
}

build_benchmarks() {
  need_packages peers
  need_programs etcd memcached nats-server nginx redis-server valkey-server
  compile_with_benchmarks tools/all bench/all
}

# RocketNet chooses Reno on loopback, which is faster there than a default such as BBR. A network
# namespace gives the peers the same. It would hide an RDMA device's address.
with_reno_for_all() {
  local setting=/proc/sys/net/ipv4/tcp_congestion_control
  if [[ -z ${ROCKET_TEST_RDMA_HOST-} ]] && unshare --net true 2>/dev/null; then
    unshare --net sh -c "ip link set lo up && echo reno >$setting && exec \"\$@\"" - "$@"
  else
    grep -qx reno "$setting" ||
      echo "tools/dev: RocketNet uses Reno on loopback and its peers $(<"$setting"), which may" \
        "slow them; for equal terms, set $setting to reno" >&2
    "$@"
  fi
}

runner=(env "PYTHONPATH=$root/bench" python3 -B -m runner --build "$build")

run_benchmarks() { with_reno_for_all "${runner[@]}" "$@"; }

# Shows that the benchmarks run and receive the right bytes. It judges no speed.
test_benchmarks() {
  local status=0
  build_benchmarks || return
  # These two cannot run unpacked, and start services. Elsewhere, they are used if the host has them.
  [[ ${CI-} != true ]] || install_packages services || return
  install_kafka
  # Kafka takes long to start, so it runs only where one broker that stays up will do.
  run_benchmarks --smoke --skip '*/rdma/*' --skip log/replicated --skip log/recovery || status=1
  run_benchmarks --smoke log/replicated/synced log/recovery --alone --output "$build/bench-alone" ||
    status=1
  "$build/bench/bench_micro" --benchmark_min_time=0.001 || status=1
  with_reno_for_all env "PYTHONPATH=$root/bench" "ROCKET_BUILD_DIR=$build" \
    python3 -B -m unittest discover -v -s "$root/tests/bench" -p '*_test.py' || status=1
  return "$status"
}

command_bench() {
  local rows address
  if [[ ${1-} == --micro ]]; then
    compile_with_benchmarks bench_micro || die "the build failed"
    exec "$build/bench/bench_micro" "${@:2}"
  fi
  hash python3 2>/dev/null || need_packages peers
  # Listing first answers --help, and refuses a wrong flag, before anything is installed or built.
  rows=$("${runner[@]}" --list "$@")
  if [[ $rows == usage:* || " $* " =~ \ --(list|compare)\  ]]; then
    echo "$rows"
    return
  fi
  build_benchmarks || die "the build failed"
  if [[ $'\n'$rows == *$'\nlog/'* ]]; then
    install_kafka
    [[ " $* " == *' --alone '* ]] || install_jetstream
  fi
  # From a network namespace, no other host could be reached.
  if [[ " $* " =~ \ --(hosts|hosts-file|slurm)[\ =] ]]; then exec "${runner[@]}" "$@"; fi
  if address=$(host_rdma_address); then
    export ROCKET_TEST_RDMA_HOST=$address
  elif [[ $rows == */rdma/* ]]; then
    prepare_guest || true # The rows that need it say so.
  fi
  run_benchmarks "$@"
}

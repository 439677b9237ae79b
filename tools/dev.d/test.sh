# The layers of tests, and their tally.

passed=0 failed=0 skipped=0
failed_layers=()
only=() filter='*'
# Those that mostly wait come first, while there is compiling to fill the time.
all_layers=(release heavy rdma cards kafka bench asan asan-rdma tsan fuzz models install)

# Sanitizers older than the kernel cannot always place their shadow memory among random mappings.
without_aslr() { if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi; }

# Adds up the results in a log of GoogleTest's output, and names the tests that were skipped.
tally() {
  local results
  results=$(grep -aoE '\[ +(OK|FAILED|SKIPPED) +\] .* \([0-9]+ ms\)$' "$1" || true)
  passed=$((passed + $(grep -c '^\[ *OK' <<<"$results" || true)))
  failed=$((failed + $(grep -c '^\[ *FAILED' <<<"$results" || true)))
  skipped=$((skipped + $(grep -c '^\[ *SKIPPED' <<<"$results" || true)))
  sed -nE 's/^\[ *SKIPPED *\] (\S+).*/Skipped: \1/p' <<<"$results"
}

# The pattern for ctest that selects the named programs, with all their shards.
tests_of() { (IFS='|' && echo "^($*)(\.[0-9]+)?\$"); }

# list_programs PRESET [CTEST_ARGS...]: the programs of the chosen tests.
list_programs() {
  local folder chosen=()
  folder=$(folder_of "$1")
  ((${#only[@]} == 0)) || chosen=(-R "$(tests_of "${only[@]}")")
  ctest --test-dir "$folder" -N "${chosen[@]}" "${@:2}" 2>/dev/null |
    sed -n 's/^ *Test *#[0-9]*: \([^.]*\).*/\1/p' | uniq
}

# build_programs PRESET [CTEST_ARGS...]: sets `programs` to those that are chosen, and builds them.
build_programs() {
  compile "$1" build.ninja || return
  mapfile -t programs < <(list_programs "$@")
  if ((${#only[@]} == 0 && $# == 1)); then
    compile "$1"
  else
    ((${#programs[@]} == 0)) || compile "$1" tools/all "${programs[@]}"
  fi
}

# run_ctest PRESET [CTEST_ARGS...]: everything but the tests that need RDMA.
run_ctest() {
  local folder log programs status=0 without_rdma="$filter-*rdma*"
  [[ $filter != *-* ]] || without_rdma="$filter:*rdma*"
  folder=$(folder_of "$1")
  log=$folder/Testing/Temporary/LastTest.log
  build_programs "$@" || return
  ((${#programs[@]} > 0)) || return 0
  rm -f "$log"
  # A test program spends less than half of its time on a core.
  GTEST_FILTER=$without_rdma GTEST_COLOR=no without_aslr ctest --test-dir "$folder" -j $((2 * jobs)) \
    --output-on-failure --timeout 600 -R "$(tests_of "${programs[@]}")" || status=$?
  tally "$log"
  return "$status"
}

# run_with_rdma PRESET [SCRIPT]
run_with_rdma() {
  local folder log programs name excused paths=() status=0 passed_before=$passed skipped_before=$skipped
  if ! host_rdma_address >/dev/null && ! prepare_guest; then
    printf '\n%s\n' "!!!!!!!! THE RDMA TESTS DID NOT RUN: this host has no RDMA device, and cannot" \
      "!!!!!!!! boot the Soft-RoCE guest, for the reason above. See docs/rdma.md." >&2
    skipped=$((skipped + 1))
    [[ ${CI-} != true ]]
    return
  fi
  folder=$(folder_of "$1")
  log=$folder/$(basename "${2:-rdma-tests}")${ROCKET_CARD:+-$ROCKET_CARD}.log
  build_programs "$1" || return
  for name in "${programs[@]}"; do
    [[ ! -x $folder/tests/$name ]] || paths+=("$folder/tests/$name")
  done
  run_rdma_tests "${2:-$root/tools/dev.d/rdma-tests}" "$folder" "$filter" "${paths[@]}" 2>&1 | tee "$log" |
    grep -a --line-buffered -vE '^(\[( RUN +| +OK |-+|=+|  PASSED  )\]|Note: |Running main|$)' ||
    status=${PIPESTATUS[0]}
  tally "$log"
  echo "$((passed - passed_before)) tests passed on rdma://; the log is $log"
  # A host without apt may lack etcd, and a card atomics. Any other skip here would hide that verbs
  # went untested.
  excused=$(grep -acE '^(etcd is not installed|the card has no atomics)' "$log" || true)
  if ((skipped - skipped_before > excused)); then
    echo "A test was skipped although there is an RDMA device." >&2
    return 1
  fi
  if ((passed == passed_before && ${#only[@]} == 0)) && [[ $filter == '*' ]]; then return 1; fi
  return "$status"
}

# A heavy program runs here too if it is named.
layer_release() {
  local left_out='model|heavy'
  ((${#only[@]} == 0)) || left_out=model
  run_ctest release -LE "$left_out"
}
layer_heavy() { run_ctest release -L heavy; }
layer_models() { run_ctest release -L model && passed=$((passed + 1)); }
layer_rdma() { run_with_rdma release; }
layer_cards() { run_with_rdma release "$root/tools/dev.d/card-tests"; }
layer_asan() { run_ctest asan; }
layer_asan-rdma() { run_with_rdma asan; }
layer_tsan() { run_ctest tsan -L threaded; }

layer_fuzz() {
  local target targets failed_before=$failed
  compile fuzz || return
  mapfile -t targets < <(fuzz_targets)
  for target in "${targets[@]}"; do
    if run_fuzzer "$target" 5; then passed=$((passed + 1)); else failed=$((failed + 1)); fi
  done
  ((${#targets[@]} > 0 && failed == failed_before))
}

layer_install() {
  local check=$root/tests/install/check name names failed_before=$failed
  install_packages install && compile release tools/all && names=$("$check" "$build") || return
  for name in $names; do
    echo "$name"
    if "$check" "$build" "$name"; then passed=$((passed + 1)); else failed=$((failed + 1)); fi
  done
  ((failed == failed_before))
}

layer_kafka() { test_kafka_clients; }
layer_bench() { test_benchmarks && passed=$((passed + 1)); }

run_layer() {
  local started=$SECONDS failed_before=$failed
  say "Testing: $1"
  if ! "layer_$1"; then
    failed_layers+=("$1")
    # A crash, a leak or a broken build leaves no failed test in the log.
    ((failed > failed_before)) || failed=$((failed + 1))
  fi
  echo "$1 took $((SECONDS - started)) s"
}

# Tests mostly wait, so the later layers are compiled meanwhile, at a low priority. Each still
# runs its own build, which waits for this one and shows any error.
build_ahead() {
  local layer
  renice -n 10 -p "$BASHPID"
  for layer; do
    case $layer in
      kafka) prepare_kafka_clients ;;
      bench) compile_with_benchmarks bench/all ;;
      asan | fuzz) compile "$layer" ;;
      tsan) build_programs tsan -L threaded ;;
    esac || return
  done
}

# meanwhile COMMAND...: runs it unseen, and ends it with this script at the latest.
meanwhile() {
  set -m # In a process group of its own, so that its compilers can be ended too.
  "$@" </dev/null &>/dev/null &
  set +m
  background=$!
  trap '[[ $(jobs -pr) != "$background" ]] || kill -- "-$background"' EXIT
}

prepare_tests() {
  need_packages build tests
  need_programs etcd nginx redis-server systemd-analyze
  install_test_clients
}

command_test() {
  local layer layers=()
  while (($# > 0)); do
    case $1 in
      --only | --filter)
        [[ -n ${2-} ]] || die_of_usage "$1 takes a value"
        if [[ $1 == --only ]]; then only+=("${2%_test}_test"); else filter=$2; fi
        shift
        ;;
      all) layers+=("${all_layers[@]}") ;;
      *)
        declare -F "layer_$1" >/dev/null || die_of_usage "there is no layer or flag '$1'"
        layers+=("$1")
        ;;
    esac
    shift
  done
  ((${#layers[@]} > 0)) || layers=(release)

  need_packages build
  mkdir -p "$build"
  if ((${#only[@]} == 0)) && [[ ${layers[0]} == release ]]; then
    # The first download and the first build take minutes each. A failure of either is met again below.
    (prepare_tests) &>"$build/downloads.log" &
    say "Building in $build"
    compile release || true
    wait "$!" || true
    meanwhile build_ahead "${layers[@]}"
  fi
  prepare_tests
  for layer in "${layers[@]}"; do run_layer "$layer"; done
  echo
  ((${#failed_layers[@]} == 0)) || echo "Failed layers: ${failed_layers[*]}"
  ((passed + failed > 0)) || echo "No test ran; check --only and --filter."
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0 && passed > 0)) || exit 3
}

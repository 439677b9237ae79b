# Running the libFuzzer targets.

fuzz_targets() {
  ninja -C "$build/fuzz" -t targets all | sed -n 's|^fuzz/\(.*_fuzz\):.*|\1|p'
}

# run_fuzzer TARGET SECONDS: the corpus is kept, so each run goes on from the last.
run_fuzzer() {
  local corpus=$build/fuzz/corpus/$1 log=$build/fuzz/$1.log
  mkdir -p "$corpus"
  if without_aslr "$build/fuzz/fuzz/$1" -max_total_time="$2" -timeout=60 \
    -artifact_prefix="$build/fuzz/$1-" "$corpus" >"$log" 2>&1; then
    echo "$1: $(tail -n 1 "$log")"
  else
    tail -n 60 "$log"
    echo "$1 failed. To replay it, give $build/fuzz/fuzz/$1 the file named above."
    return 1
  fi
}

command_fuzz() {
  local seconds=60 targets=() target
  while (($# > 0)); do
    case $1 in
      --seconds)
        [[ ${2-} =~ ^[1-9][0-9]*$ ]] || die_of_usage "--seconds takes a whole number above 0"
        seconds=$2
        shift
        ;;
      -*) die_of_usage "fuzz has no flag $1" ;;
      *) targets+=("${1%_fuzz}_fuzz") ;;
    esac
    shift
  done
  need_packages build
  compile fuzz "${targets[@]}" || die "the build failed"
  ((${#targets[@]} > 0)) || mapfile -t targets < <(fuzz_targets)
  for target in "${targets[@]}"; do
    say "Fuzzing $target for $seconds s"
    run_fuzzer "$target" "$seconds" || exit 3
  done
}

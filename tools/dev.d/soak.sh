# The soak: everything at once, with processes killed at random.

command_soak() {
  local seconds=600 seed=$RANDOM settings=()
  while (($# > 0)); do
    case $1 in
      --seconds)
        [[ ${2-} =~ ^[1-9][0-9]+$ ]] || die_of_usage "--seconds takes a whole number, 10 at least"
        seconds=$2
        ;;
      --seed)
        [[ ${2-} =~ ^[0-9]+$ ]] || die_of_usage "--seed takes a whole number"
        seed=$2
        ;;
      --part)
        [[ -n ${2-} ]] || die_of_usage "--part takes a name"
        settings+=("ROCKET_SOAK_PART=${2,,}")
        ;;
      --inject)
        [[ ${2-} =~ ^(loss|leak)$ ]] || die_of_usage "--inject takes loss or leak"
        settings+=("ROCKET_SOAK_INJECT=$2")
        ;;
      *) die_of_usage "soak has no flag $1" ;;
    esac
    shift 2
  done
  prepare_tests
  compile release tools/all soak_test || die "the build failed"
  say "Soaking for $seconds s, with --seed $seed"
  env "ROCKET_SOAK_SECONDS=$seconds" "ROCKET_TEST_SEED=$seed" "${settings[@]}" \
    "$build/tests/soak_test" --gtest_filter='*LosesNothing*' || exit 3
}

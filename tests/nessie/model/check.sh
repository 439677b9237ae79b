#!/usr/bin/env bash
# Model-checks the index protocol with spin, one search at a time, and prints a
# line for each. Exits non-zero if any result is not the expected one.
#
#   ./check.sh          the smallest searches and the mutations, as the tests run them
#   ./check.sh medium   up to three clients and three ways: about 2 minutes, under 4 GB
#   ./check.sh long     the larger searches: up to 3 minutes each, under 8 GB
#
# Needs spin and gcc. LIMIT is the most seconds one search may take (600);
# ONLY is a pattern that selects searches by their switches.
# The switches are described at the top of each model.
set -u
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 2
cp "$here/index.pml" "$here/published.pml" "$here/segments.pml" .
status=0

# search EXPECTED MODEL "SWITCHES" "GCC FLAGS" "PAN FLAGS"
# EXPECTED is "holds", or a pattern for the property that must be violated.
search() {
  local expected=$1 model=$2 switches=$3 start=$SECONDS result mark=ok
  [[ $switches =~ ${ONLY:-.} ]] || return 0
  # shellcheck disable=SC2046,SC2086
  {
    spin $(printf -- '-D%s ' $switches) -a "$model" &&
      nice gcc -w -DSAFETY -DNOREDUCE -DNOFAIR -DMEMLIM=7500 $4 -o pan pan.c &&
      nice timeout "${LIMIT:-600}" ./pan -n $5
  } >log 2>&1
  if grep -q 'assertion violated' log; then
    result="violates $(sed -n 's/.*assertion violated (*\([a-z_]*\).*/\1/p' log | head -1)"
    [[ $expected != holds && $result =~ ^violates\ ($expected)$ ]] || mark=FAIL
  elif ! grep -q 'errors: 0$' log; then
    result="no verdict" mark=FAIL
  elif [[ $4 == *BITSTATE* ]]; then
    result="no error, bitstate sample"
  elif grep -qE 'too small|not completed|MEMLIM|out of memory' log; then
    result="no verdict" mark=FAIL
  else
    result="holds, exhaustive"
    [[ $expected == holds ]] || mark=FAIL
  fi
  printf '%-4s %-56s %-29s %9s states %3d s\n' "$mark" "$switches" "$result" \
    "$(awk '/states, stored/ { printf "%d", $1 }' log)" $((SECONDS - start))
  [[ $mark == ok ]] || { status=1; tail -n 25 log >&2; }
}

holds() { search holds index.pml "$1" -O2 "${2:--m10000000 -w23}"; }

# A mutant must break something that matters, not just the structural invariant.
mutant() {
  search 'linearizable|retired_.*' index.pml "CLIENTS=2 NO_INVARIANT NO_PROGRESS $1" -O0 "-m1000000 -w20"
}

if [[ ${1:-} == long ]]; then
  holds "N=3 CLIENTS=3 SHIFT=1 PRUNE" "-m60000000 -w26"
  holds "N=3 CLIENTS=2 SHIFT=0 REUSE" "-m40000000 -w26"
  holds "N=2 CLIENTS=3 SHIFT=0" "-m40000000 -w26"
  holds "N=2 CLIENTS=3 SHIFT=1 REUSE" "-m40000000 -w26"
  holds "N=2 CLIENTS=4 SHIFT=1 PRUNE" "-m60000000 -w26"
  holds "N=4 CLIENTS=2 SHIFT=0 PRUNE" "-m40000000 -w26"
  search holds index.pml "N=3 CLIENTS=3 SHIFT=1 REUSE" "-O2 -DBITSTATE" "-m60000000 -w26"
  exit $status
fi

if [[ ${1:-} == medium ]]; then
  holds "N=2 CLIENTS=2 SHIFT=1 LOSS"
  holds "N=2 CLIENTS=3 SHIFT=0 PRUNE LOSS"
  holds "N=2 CLIENTS=3 SHIFT=1 PRUNE"
  holds "N=2 CLIENTS=3 SHIFT=1 KEYS=3 SLOTS=3 PRUNE"
  holds "N=3 CLIENTS=2 SHIFT=1 PRUNE"
  holds "N=3 CLIENTS=3 SHIFT=0 PRUNE" "-m20000000 -w24"
  search linearizable index.pml "N=3 CLIENTS=3 PRUNE NO_INVARIANT NO_BUMP_INSERT" -O0 "-m4000000 -w22"

  echo "The published protocol: each scenario must fail, and its control must not"
  n=0
  for property in put_finishes value_survives get_finishes key_is_found; do
    n=$((n + 1))
    search "$property" published.pml "SCENARIO=$n" -O0 -w16
    search holds published.pml "SCENARIO=$n CONTROL" -O0 -w16
  done
  exit $status
fi

echo "The protocol (two keys unless stated)"
for switches in "CLIENTS=2" "CLIENTS=2 REUSE" "CLIENTS=2 KEYS=1 LOSS" "CLIENTS=3 SHIFT=0 PRUNE"; do
  search holds index.pml "N=2 $switches" -O0 "-m2000000 -w21"
done

echo "One safeguard removed: each must fail"
for m in NO_COUNTER NO_CONFIRM_ABSENT NO_CONFIRM_WRITE NO_CONFIRM_MOVE \
  NO_CONFIRM_FINISH NO_BUMP_INSERT NO_BUMP_UNDO NO_REREAD_INSERT NO_REREAD_UNDO \
  NO_MARK LATE_DESTINATION "REUSE NO_CONFIRM_HIT" "LOSS NO_PURGE"; do
  mutant "$m"
done
search obstruction_free index.pml "CLIENTS=2 NO_REPAIR" -O0 "-m1000000 -w20"

echo "Splits, merges and holds, and then one safeguard removed"
for policy in DIRECT OWNED; do search holds segments.pml "SEGMENTS $policy" -O0 "-m1000000 -w20"; done
for m in NO_SHAPE_CHECK NO_TURNS NO_HOLD RELEASE_FIRST ZERO_IS_EMPTY IGNORE_HELD \
  "OWNED NO_TURNS" "OWNED RELEASE_FIRST"; do
  search linearizable segments.pml "SEGMENTS $m" -O0 "-m1000000 -w20"
done
exit $status

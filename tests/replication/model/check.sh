#!/usr/bin/env bash
# Model-checks leadership and truncation with spin, and prints a line for each search. Exits
# non-zero if any result is not the expected one. Needs spin and gcc.
#
#   ./check.sh        small sizes, and each safeguard removed, as the tests run them
#   ./check.sh long   larger sizes
#
# The switches are described at the top of leadership.pml.
set -u
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 2
cp "$here/leadership.pml" .
status=0
optimise=-O0

# search EXPECTED LEN EPOCHS CHANGES RESTARTS LOSSES SWITCH...: EXPECTED is "holds", "fails", or the
# property that must be violated.
search() {
  local expected=$1 result="no verdict" mark=FAIL
  local switches=("LEN=$2" "EPOCHS=$3" "CHANGES=$4" "RESTARTS=$5" "LOSSES=$6" "${@:7}")
  {
    spin "${switches[@]/#/-D}" -a leadership.pml &&
      nice gcc -w "$optimise" -DSAFETY -DNOREDUCE -DMEMLIM=4000 -o pan pan.c &&
      nice timeout 1200 ./pan -n -m200000 -w22
  } >log 2>&1
  if grep -q 'assertion violated' log; then
    result=$(sed -n 's/.*assertion violated (*\([a-z_]*\).*/\1/p' log | head -1)
  elif grep -q 'errors: 0$' log && ! grep -qE 'too small|not completed|MEMLIM' log; then
    result=holds
  fi
  [[ $result == "$expected" ]] && mark=ok
  [[ $expected == fails && $result =~ ^(records_agree|leader_is_complete)$ ]] && mark=ok
  printf '%-4s %-66s %-18s %9s states\n' "$mark" "${switches[*]}" "$result" \
    "$(awk '/states, stored/ { printf "%d", $1 }' log)"
  [[ $mark == ok ]] || { status=1; tail -n 25 log >&2; }
}

if [[ ${1:-} == long ]]; then
  optimise=-O2
  search holds 2 3 0 0 0
  search holds 2 2 0 1 1
  search holds 1 3 0 1 1
  search holds 1 2 1 2 1
  search never_commits 2 2 0 0 0 NEVER_COMMITS
  exit $status
fi

echo "The protocol"
search holds 1 2 1 1 1 HANDOVER

echo "One safeguard removed: each must lose or change a committed record"
search fails 1 2 1 0 0 COMMIT_FIRST
search fails 1 2 1 0 0 SHRUNK LATE_COUNT
search fails 1 2 1 1 1 SHRUNK NO_MAJORITY
search fails 1 2 0 0 0 SHRUNK ANY_LEADS
search fails 1 2 0 0 0 NO_FENCE
search fails 1 3 0 0 0 NO_TRUNCATION
search fails 1 3 0 0 0 HIGH_WATER
search fails 1 2 0 2 0 EARLY_ACK
search fails 1 2 0 1 1 NO_COMPARISON
search fails 1 2 0 1 1 NO_PROMISE
search fails 1 2 0 1 1 SAME_EPOCH
exit $status

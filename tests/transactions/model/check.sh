#!/usr/bin/env bash
# Model-checks the commit of transactions with spin, and prints a line for each search. Exits
# non-zero if any result is not the expected one. Needs spin and gcc.
#
#   ./check.sh        three shards, and each safeguard removed, as the tests run them
#   ./check.sh long   four shards
#
# The switches are described at the top of commit.pml and ranges.pml.
set -u
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 2
cp "$here"/*.pml .
model=commit.pml
status=0
optimise=-O0

# search EXPECTED SWITCH...: EXPECTED is "holds", or the property that must be violated.
search() {
  local expected=$1 result="no verdict" mark=FAIL
  shift
  {
    spin "${@/#/-D}" -a "$model" &&
      nice gcc -w "$optimise" -DSAFETY -DNOREDUCE -DMEMLIM=4000 -o pan pan.c &&
      nice timeout 600 ./pan -n -m200000 -w22
  } >log 2>&1
  if grep -q 'assertion violated' log; then
    result=$(sed -n 's/.*assertion violated (*\([a-z_]*\).*/\1/p' log | head -1)
  elif grep -q 'invalid end state (' log; then
    result=no_deadlock
  elif grep -q 'errors: 0$' log && ! grep -qE 'too small|not completed|MEMLIM' log; then
    result=holds
  fi
  [[ $result == "$expected" ]] && mark=ok
  printf '%-4s %-44s %-15s %9s states\n' "$mark" "$*" "$result" \
    "$(awk '/states, stored/ { printf "%d", $1 }' log)"
  [[ $mark == ok ]] || { status=1; tail -n 25 log >&2; }
}

if [[ ${1:-} == long ]]; then
  optimise=-O2
  search holds N=3 CRASHES=3 DURABLE READER
  search holds N=4 CRASHES=3 PUNCTUAL
  search holds N=4 CRASHES=2 PUNCTUAL DURABLE
  search atomic_commit N=4 CRASHES=2 PUNCTUAL ONE_ROUND
  search never_commits N=3 CRASHES=0 NEVER_COMMITS
  exit $status
fi

echo "The protocol"
search holds N=3 CRASHES=2
search holds N=3 CRASHES=2 DURABLE
search holds N=2 CRASHES=2 DURABLE READER

echo "One safeguard removed: each must violate the property that it is for"
search atomic_commit N=2 CRASHES=1 DURABLE NO_PROMISE
search atomic_commit N=2 CRASHES=1 DURABLE NO_DECISION
search atomic_commit N=2 CRASHES=1 DURABLE EARLY_FORGET
search applied_once N=2 CRASHES=1 DURABLE EARLY_UNLOCK
search answer_is_true N=2 CRASHES=1 EARLY_ANSWER
search atomic_commit N=3 CRASHES=1 NO_OTHERS
search atomic_commit N=3 CRASHES=1 NO_FENCE
search atomic_commit N=3 CRASHES=1 STALE_ANSWER
search isolated N=2 CRASHES=0 READER READ_ONCE
search isolated N=2 CRASHES=0 READER READ_HELD

echo "The locks on ranges, and then each of their safeguards removed"
model=ranges.pml
search holds RANGES
for removed in NO_RANGE_CHECK NO_RANGE_LOCK NO_WHOLE_LOCK NO_COVERAGE NO_RELOCK; do
  search no_phantom "$removed"
done
search no_deadlock ANY_ORDER
exit $status

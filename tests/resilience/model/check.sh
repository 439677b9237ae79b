#!/usr/bin/env bash
# Model-checks the resizing of a store and its restart from disks with spin, and prints a line for
# each search. Exits non-zero if any result is not the expected one. Needs spin and gcc.
# The switches are described at the top of each model.
set -u
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 2
cp "$here"/*.pml .
status=0

# search EXPECTED MODEL SWITCH...: EXPECTED is "holds", or the property that must be violated.
search() {
  local expected=$1 model=$2 result mark=ok
  shift 2
  {
    spin "${@/#/-D}" -a "$model.pml" &&
      nice gcc -w -O0 -DSAFETY -DNOREDUCE -DMEMLIM=1000 -o pan pan.c &&
      nice timeout 300 ./pan -n -m200000 -w21
  } >log 2>&1
  if grep -q 'assertion violated' log; then
    result=$(sed -n 's/.*assertion violated (*\([a-z_]*\).*/\1/p' log | head -1)
  elif grep -q 'errors: 0$' log && ! grep -qE 'too small|not completed|MEMLIM' log; then
    result=holds
  else
    result="no verdict"
  fi
  [[ $result =~ ^($expected)$ ]] || mark=FAIL
  printf '%-4s %-8s %-28s %-14s %8s states\n' "$mark" "$model" "$*" "$result" \
    "$(awk '/states, stored/ { printf "%d", $1 }' log)"
  [[ $mark == ok ]] || { status=1; tail -n 25 log >&2; }
}

search holds resize WHOLE
search unreached resize REACH
for switch in NO_CHANGES NO_FREEZE NO_LEASES NO_DRAIN NO_NUMBERS NO_CONFIRM NO_EPOCH NO_STEPS; do
  search linearizable resize "$switch"
done

for depth in 0 1 2; do search holds restart "DEPTH=$depth"; done
search 'not_lost|not_older' restart DEPTH=0 NO_HOME_SYNC
for switch in NO_FOLLOWER_SYNC NO_CHECK_HOME NO_CHECK_FOLLOWER NO_TERM NO_BEHIND NO_WAIT; do
  search 'not_lost|not_older' restart DEPTH=1 "$switch"
done
exit $status

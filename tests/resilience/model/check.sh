#!/usr/bin/env bash
# Model-checks the resizing of a store and its restart from disks with spin, and prints a line for
# each search. Exits non-zero if any result is not the expected one. Needs spin and gcc.
# The switches are described at the top of each model.
set -u
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/support/spin.sh
. "$here/../../support/spin.sh"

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
finish

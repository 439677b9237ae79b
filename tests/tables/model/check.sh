#!/usr/bin/env bash
# Model-checks the reading of a table that changes with spin, and prints a line for each search.
# Exits non-zero if any result is not the expected one. Needs spin and gcc.
# The switches are described at the top of the model. With `long`, it also tries more writes.
set -u
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/support/spin.sh
. "$here/../../support/spin.sh"

search holds tables WHOLE
[[ ${1-} != long ]] || search holds tables WRITES=3
search unreached tables REACH
for switch in NO_CHECKSUM NO_GENERATION NO_FENCE NO_CONFIRM EARLY_CONFIRM NO_CLIP NO_HELD_ENTRY \
  NO_COVERAGE NO_WAIT NO_RANGE_CHECK; do
  search possible tables "$switch"
done
finish

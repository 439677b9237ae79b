# shellcheck shell=bash
# For a check.sh to source. It moves to a folder of its own, with copies of the models that lie
# beside that script.
models=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 2
cp "$models"/*.pml .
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

finish() { exit "$status"; }

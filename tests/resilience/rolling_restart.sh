#!/bin/bash
# The most careless rolling restart: it waits only for each node's exit and its return to health.
#
#   rolling_restart.sh 'LISTEN,METRICS ...' nessie serve FLAG...
#
# It starts the nodes. After a line of input it restarts each in turn, and after another it stops
# them all at once. It fails if any exits with another status than 0.
set -euo pipefail

read -ra nodes <<<"$1"
serve=("${@:2}")
pids=()

start() {
  local listen=${nodes[$1]%,*} metrics=${nodes[$1]#*,}
  # The nodes must not outlive a test that kills this script.
  setpriv --pdeathsig KILL "${serve[@]}" --listen "$listen" --metrics "$metrics" </dev/null &
  pids[$1]=$!
  for _ in {1..1200}; do
    if curl --noproxy '*' -fs -o /dev/null "http://$metrics/health"; then return; fi
    sleep 0.05
  done
  echo "$listen never became healthy" >&2
  return 1
}

for node in "${!nodes[@]}"; do start "$node"; done
echo "all started"

read -r
for node in "${!nodes[@]}"; do
  kill -TERM "${pids[node]}"
  wait "${pids[node]}"
  start "$node"
done
echo "all restarted"

read -r
kill -TERM "${pids[@]}"
for pid in "${pids[@]}"; do wait "$pid"; done

# A tour of the suite on a real file. Each part is a function, listed here.

demo_parts=(demo_rbmq demo_stored_topic demo_nessie demo_libception demo_streams)

# in_background COMMAND...: sets $!. The process ends with the demo, at the latest.
in_background() { timeout -k 5 600 "$@" & }

end_demo() {
  local running
  mapfile -t running < <(jobs -p)
  ((${#running[@]} == 0)) || kill "${running[@]}" 2>/dev/null || true
  wait
  [[ ! -e $scratch/disk/image ]] || slowdisk down
  rm -rf "$scratch"
}

# await_log FILE PATTERN: prints the first match, once there is one.
await_log() {
  local deadline=$((SECONDS + 20))
  until grep -soE -m 1 "$2" "$1"; do
    ((SECONDS < deadline)) || die "a server did not start. It says: $(<"$1")"
    sleep 0.05
  done
}

microseconds() { echo "${EPOCHREALTIME/[.,]/}"; }

# rbmq_copy ADDRESS: publishes the file to two subscribers, and compares what they wrote.
rbmq_copy() {
  local address=$1 chunk=$((256 * 1024)) copy pid subscribers=() started took
  local messages=$(((input_bytes + chunk - 1) / chunk))
  for copy in 1 2; do
    in_background rbmq sub "$address" demo --raw --count "$messages" --log-level warning \
      >"$scratch/copy$copy"
    subscribers+=("$!")
  done
  started=$(microseconds)
  timeout 600 rbmq pub "$address" demo --chunk "$chunk" --wait-subscribers 2 --log-level warning \
    <"$input" || die "the publisher failed"
  for pid in "${subscribers[@]}"; do wait "$pid" || die "a subscriber failed"; done
  took=$(($(microseconds) - started))
  for copy in 1 2; do
    cmp "$input" "$scratch/copy$copy" || die "copy $copy over $address differs from the file"
  done
  awk -v address="$address" -v messages="$messages" -v bytes="$input_bytes" -v us="$took" 'BEGIN {
    printf "%-26s %d messages in %.0f ms, %.1f MB/s to each; both copies are identical\n",
      address, messages, us / 1000, bytes / us }'
  (cd "$scratch" && sha256sum copy1 copy2 | sed 's/^/  /' && rm copy1 copy2)
}

demo_rbmq() {
  local shm=shm://rocket-demo-$$ tcp broker
  say "RBMQ: one publisher, a broker and two subscribers"
  in_background rbmq broker --listen "$shm" --listen tcp://127.0.0.1:0 >"$scratch/broker.log" 2>&1
  broker=$!
  tcp=$(await_log "$scratch/broker.log" 'tcp://127\.0\.0\.1:[1-9][0-9]*')
  rbmq_copy "$shm"
  rbmq_copy "$tcp"
  kill "$broker"
  wait "$broker" || die "the broker failed. It says: $(<"$scratch/broker.log")"
  echo "These rates include starting the programs and writing the copies. For the transports' own,"
  echo "run tools/dev bench."
}

# start_stored_broker ADDRESS: sets $! to `timeout`, which leads the broker's process group.
start_stored_broker() {
  rm -f "$scratch/stored.log"
  in_background rbmq broker --listen "$1" --data-dir "$scratch/topics" >"$scratch/stored.log" 2>&1
  await_log "$scratch/stored.log" 'listening on' >/dev/null
}

demo_stored_topic() {
  local address=shm://rocket-demo-$$-stored chunk=$((256 * 1024)) broker records
  say "RBMQ: the file (up to 64 MiB) in a stored topic, whose broker is killed"
  head -c 64M "$input" >"$scratch/records"
  records=$((($(stat -c %s "$scratch/records") + chunk - 1) / chunk))
  start_stored_broker "$address"
  broker=$!
  rbmq topic create "$address" demo || die "the topic was not created"
  timeout 600 rbmq pub "$address" demo --chunk "$chunk" --log-level warning <"$scratch/records" ||
    die "the publisher failed"
  kill -KILL -- "-$broker"
  wait "$broker" 2>/dev/null || true
  echo "$records records were confirmed, and at once the broker got SIGKILL. It starts again:"
  start_stored_broker "$address"
  broker=$!
  rbmq topic describe "$address" demo || die "the topic is gone"
  timeout 60 rbmq sub "$address" demo --from earliest --raw --count "$records" --log-level warning |
    cmp - "$scratch/records" || die "what the restarted broker holds differs from the file"
  echo "Read from the start: $(stat -c %s "$scratch/records") bytes, identical. Nothing was lost."
  kill "$broker"
  wait "$broker" || die "the broker failed. It says: $(<"$scratch/stored.log")"
}

demo_nessie() {
  local first=shm://rocket-demo-$$-a second=shm://rocket-demo-$$-b node nodes=() mode
  say "Nessie: two nodes, and the file (up to 64 MiB) as one value"
  for node in "$first" "$second"; do
    in_background nessie serve --listen "$node" --peers "$first,$second" --memory 128M \
      >"$scratch/node${#nodes[@]}.log" 2>&1
    nodes+=("$!")
  done
  for node in 0 1; do await_log "$scratch/node$node.log" 'listening on .*'; done
  head -c 64M "$input" >"$scratch/value"
  nessie put "$first" file <"$scratch/value" || die "the put failed"
  for mode in client server; do
    nessie get "$second" file --mode "$mode" | cmp - "$scratch/value" ||
      die "the value that was read in $mode mode differs from the file"
    echo "Read in $mode mode: $(stat -c %s "$scratch/value") bytes, identical"
  done
  nessie status "$first"
  echo "Only the get in server mode was a request: in the others, the client did all the work."
  nessie del "$first" file
  kill "${nodes[@]}"
  for node in "${nodes[@]}"; do wait "$node" || die "a node failed: $(cat "$scratch"/node?.log)"; done
}

command_demo() {
  local part
  (($# <= 1)) || die_of_usage "demo takes one file"
  input=${1-}
  if (($# == 1)) && ! [[ -f $input && -r $input && -s $input ]]; then
    die_of_usage "'$input' is not a readable file with something in it"
  fi
  command_build tools/all
  if (($# == 0)); then # Tens of megabytes that every machine with a compiler has.
    input=$(c++ -print-prog-name=cc1plus)
    [[ -f $input ]] || input=$(command -v cmake)
  fi
  input=$(readlink -f -- "$input")
  input_bytes=$(stat -c %s "$input")
  scratch=$(mktemp -d)
  trap end_demo EXIT
  PATH=$build/bin:$PATH
  say "The file: $input, $input_bytes bytes"
  echo "  $(sha256sum <"$input" | cut -d ' ' -f 1)  original"
  for part in "${demo_parts[@]}"; do "$part"; done
}

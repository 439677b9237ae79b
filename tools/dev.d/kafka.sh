# The layer of tests that runs Kafka's real clients, and faults with real processes.

kafka_tests=$root/tests/kafka_clients
kafka_clients=$build/kafka-clients

build_kafka_clients() {
  install_once "$kafka_clients/python" from_pypi confluent-kafka==2.16.1
  javac -J-XX:TieredStopAtLevel=1 -proc:none -cp "$build/kafka/lib/*" -d "$kafka_clients/classes" \
    "$kafka_tests/Driver.java" &&
    provide_go &&
    CGO_ENABLED=0 go build -C "$kafka_tests/go" -buildvcs=false -o "$kafka_clients/franz" .
}

prepare_kafka_clients() {
  install_packages kafka_clients && install_kafka && exclusively kafka build_kafka_clients
}

# --only chooses files by name, and --filter tests.
test_kafka_clients() {
  local file name modules=() log=$kafka_clients/tests.log status=0
  for file in "$kafka_tests"/*_test.py; do
    name=$(basename "$file" .py)
    if ((${#only[@]} == 0)) || [[ " ${only[*]} " == *" $name "* ]]; then modules+=("$name"); fi
  done
  ((${#modules[@]} > 0)) || return 0
  prepare_kafka_clients && compile release tools/all native_client || return
  env "PYTHONPATH=$root/bench:$kafka_tests" "ROCKET_BUILD_DIR=$build" "$kafka_clients/python/bin/python" \
    -B -m unittest -v -k "$filter" "${modules[@]}" 2>&1 | tee "$log" || status=$?
  ((status != 5)) || status=0 # The filter chose no test.
  passed=$((passed + $(grep -cE '(^|\.\.\. )ok$' "$log" || true)))
  failed=$((failed + $(grep -cE '^(FAIL|ERROR): ' "$log" || true)))
  skipped=$((skipped + $(grep -cE '(^|\.\.\. )skipped ' "$log" || true)))
  ((status == 0)) || echo "What the brokers and the clients printed is in $kafka_clients/logs" >&2
  return "$status"
}

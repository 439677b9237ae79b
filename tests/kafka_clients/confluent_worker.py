"""confluent-kafka as a worker, which history.py describes: produce|group|consume ADDR TOPIC FILE"""

import itertools
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any, TextIO

import confluent_kafka  # type: ignore[import-not-found]

# By default it takes a minute or more to give up on a broker that has fallen silent.
PROMPT = {
    "socket.timeout.ms": 2000,
    "socket.connection.setup.timeout.ms": 1000,
    "reconnect.backoff.max.ms": 500,
    "topic.metadata.refresh.interval.ms": 1000,
}
PRODUCER = {"enable.idempotence": True, "message.timeout.ms": 0, "request.timeout.ms": 1500}
CONSUMER = {
    "group.id": "group",
    "auto.offset.reset": "earliest",
    "session.timeout.ms": 6000,
    "max.poll.interval.ms": 8000,
    "heartbeat.interval.ms": 500,
    "auto.commit.interval.ms": 500,
    "enable.auto.offset.store": False,
}

told_to_stop = threading.Event()


def note(history: TextIO, record: Any) -> None:
    offset = -1 if record.offset() is None else record.offset()
    history.write(f"{record.partition()} {offset} {record.value().split()[0].decode()}\n")


def produce(settings: dict[str, object], topic: str, history: TextIO) -> None:
    def delivered(error: Any, record: Any) -> None:
        if error:
            sys.exit(f"a record was given up: {error}")
        note(history, record)

    producer, name = confluent_kafka.Producer(settings | PRODUCER), Path(history.name).name
    for number in itertools.takewhile(lambda _: not told_to_stop.is_set(), itertools.count(1)):
        value = f"{name}:{number}" + " " * (50 if number % 101 else 20_000)
        producer.produce(topic, value, str(number), on_delivery=delivered)
        if number % 4 == 0:
            producer.poll(0)
            history.flush()
            time.sleep(0.01)
    if left := producer.flush(60):
        sys.exit(f"{left} records were never acknowledged")


def consume(settings: dict[str, object], topic: str, history: TextIO, in_group: bool) -> None:
    consumer = confluent_kafka.Consumer(settings | CONSUMER | {"enable.auto.commit": in_group})
    if in_group:
        consumer.subscribe([topic])
    else:
        partitions = consumer.list_topics(topic, 60).topics[topic].partitions
        consumer.assign([confluent_kafka.TopicPartition(topic, each, 0) for each in partitions])
    while not told_to_stop.is_set():
        if record := consumer.poll(0.1):
            if record.error():
                print(record.error(), file=sys.stderr)
                continue
            note(history, record)
            history.flush()
            try:
                consumer.store_offsets(record)
            except confluent_kafka.KafkaException as error:  # It has just lost the partition.
                print(error, file=sys.stderr)
    consumer.close()


def main(role: str, address: str, topic: str, file: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    settings: dict[str, object] = {"bootstrap.servers": address, **PROMPT}
    with Path(file).open("w") as history:
        if role == "produce":
            produce(settings, topic, history)
        else:
            consume(settings, topic, history, role == "group")


if __name__ == "__main__":
    main(*sys.argv[1:])

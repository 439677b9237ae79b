"""Kafka's real clients and the native one, behind one interface.

A client has its default settings, but for those that a caller passes, under librdkafka's names.

The Java, Go and native clients each run in a driver, which answers one line of JSON with another.
A request has an `action`, and those of `settings`, `topic`, `records`, `partition`, `offset` and
`count` that the method of the same name takes. A reply has `results`, `records`, `assigned` or
`error`, which is the client's own name for the failure.
"""

import abc
import json
import select
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import confluent_kafka  # type: ignore[import-not-found]

from runner.lab import Word

PATIENCE_S = 60
Settings = Mapping[str, str]


@dataclass(frozen=True)
class Record:
    key: str | None = None
    value: str | None = None
    headers: tuple[tuple[str, str | None], ...] = ()
    time: int | None = None
    partition: int | None = None
    offset: int | None = None
    codec: str | None = field(default=None, compare=False, repr=False)  # Only franz-go tells.

    @staticmethod
    def of(fields: Mapping[str, Any]) -> "Record":
        return Record(**{**fields, "headers": tuple(map(tuple, fields["headers"]))})


# A record's partition and offset, or the name of the error.
Result = tuple[int, int] | str


class ClientError(Exception):
    def __init__(self, name: str, detail: str = "") -> None:
        super().__init__(f"{name}: {detail}")
        self.name = name


class Reader(abc.ABC):
    name: str

    @abc.abstractmethod
    def consume(
        self, settings: Settings, topic: str, partition: int, offset: int, count: int
    ) -> list[Record]:
        """Reads until it has at least `count`, or runs out of patience."""


class Client(Reader):
    """It is a member of at most one group at a time."""

    @abc.abstractmethod
    def produce(
        self, settings: Settings, topic: str, records: Sequence[Record]
    ) -> list[Result]: ...

    @abc.abstractmethod
    def transact(self, settings: Settings) -> None:
        """Begins to use transactions."""

    @abc.abstractmethod
    def join(self, settings: Settings, topic: str) -> None: ...

    @abc.abstractmethod
    def poll(self) -> tuple[list[Record], set[int]]:
        """The member's new records, which it has committed, and its partitions."""

    @abc.abstractmethod
    def leave(self) -> None: ...


class Driver(Client):
    def __init__(self, name: str, command: Sequence[Word], log: int) -> None:
        self.name = name
        self._process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
        )

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _ask(self, action: str, **fields: object) -> Any:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps({"action": action, **fields}).encode() + b"\n")
        self._process.stdin.flush()
        if not select.select([self._process.stdout], [], [], 3 * PATIENCE_S)[0]:
            self._process.kill()
        line = self._process.stdout.readline()
        if not line:
            raise AssertionError(f"{self.name} ended or hung in {action}")
        reply = json.loads(line)
        if "error" in reply:
            raise ClientError(reply["error"], reply.get("detail", ""))
        return reply

    def _spell(self, settings: Settings) -> dict[str, str]:
        return dict(settings)

    def produce(self, settings: Settings, topic: str, records: Sequence[Record]) -> list[Result]:
        entries = [{k: v for k, v in asdict(each).items() if k != "codec"} for each in records]
        reply = self._ask("produce", settings=self._spell(settings), topic=topic, records=entries)
        return [
            each.get("error") or (each["partition"], each["offset"]) for each in reply["results"]
        ]

    def consume(
        self, settings: Settings, topic: str, partition: int, offset: int, count: int
    ) -> list[Record]:
        place = {"topic": topic, "partition": partition, "offset": offset, "count": count}
        reply = self._ask("consume", settings=self._spell(settings), **place)
        return [Record.of(each) for each in reply["records"]]

    def transact(self, settings: Settings) -> None:
        self._ask("transact", settings=self._spell(settings))

    def join(self, settings: Settings, topic: str) -> None:
        self._ask("join", settings=self._spell(settings), topic=topic)

    def poll(self) -> tuple[list[Record], set[int]]:
        reply = self._ask("poll")
        return [Record.of(each) for each in reply["records"]], set(reply["assigned"])

    def leave(self) -> None:
        self._ask("leave")


class JavaDriver(Driver):
    def _spell(self, settings: Settings) -> dict[str, str]:
        spelled = dict(settings)
        if authority := spelled.pop("ssl.ca.location", None):
            spelled |= {"ssl.truststore.type": "PEM", "ssl.truststore.location": authority}
        if user := spelled.pop("sasl.username", None):
            kind = "plain.Plain" if spelled["sasl.mechanism"] == "PLAIN" else "scram.Scram"
            spelled["sasl.jaas.config"] = (
                f"org.apache.kafka.common.security.{kind}LoginModule required "
                f'username="{user}" password="{spelled.pop("sasl.password")}";'
            )
        return spelled


def text_of(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


def as_client_error(error: Any) -> ClientError:
    return ClientError(error.name(), error.str())


def librdkafka(settings: Settings) -> dict[str, object]:
    """With its log silent, and its own name for one value."""
    spelled: dict[str, object] = {**settings, "log_level": 0}
    if spelled.get("auto.offset.reset") == "none":
        spelled["auto.offset.reset"] = "error"
    return spelled


class Confluent(Client):
    """confluent-kafka, in this process."""

    name = "confluent-kafka"
    _member: Any

    def produce(self, settings: Settings, topic: str, records: Sequence[Record]) -> list[Result]:
        results: dict[int, Result] = {}
        errors: list[Any] = []
        producer = confluent_kafka.Producer(librdkafka(settings) | {"error_cb": errors.append})
        for number, record in enumerate(records):

            def delivered(error: Any, sent: Any, number: int = number) -> None:
                results[number] = error.name() if error else (sent.partition(), sent.offset())

            fields = {"partition": record.partition, "timestamp": record.time}
            given = {name: value for name, value in fields.items() if value is not None}
            headers = list(record.headers)
            producer.produce(
                topic, record.value, record.key, headers=headers, on_delivery=delivered, **given
            )
        deadline = time.monotonic() + PATIENCE_S
        while producer.flush(0.1) and time.monotonic() < deadline:
            for error in errors:
                if error.name() == "_AUTHENTICATION":
                    producer.purge()
                    raise as_client_error(error)
        return [results.get(number, "no answer") for number in range(len(records))]

    @staticmethod
    def _take(consumer: Any) -> list[Record]:
        records = []
        for each in consumer.consume(1000, 0.05):
            if each.error():
                raise as_client_error(each.error())
            headers = tuple((name, text_of(value)) for name, value in each.headers() or ())
            contents = text_of(each.key()), text_of(each.value()), headers, each.timestamp()[1]
            records.append(Record(*contents, each.partition(), each.offset()))
        return records

    def consume(
        self, settings: Settings, topic: str, partition: int, offset: int, count: int
    ) -> list[Record]:
        unused_group = {"group.id": "unused", "enable.auto.commit": False}  # It insists on one.
        consumer = confluent_kafka.Consumer(librdkafka(settings) | unused_group)
        try:
            consumer.assign([confluent_kafka.TopicPartition(topic, partition, offset)])
            records: list[Record] = []
            deadline = time.monotonic() + PATIENCE_S
            while len(records) < count and time.monotonic() < deadline:
                records += self._take(consumer)
            return records
        finally:
            consumer.close()

    def transact(self, settings: Settings) -> None:
        try:
            confluent_kafka.Producer(librdkafka(settings)).init_transactions(PATIENCE_S)
        except confluent_kafka.KafkaException as error:
            raise as_client_error(error.args[0]) from None

    def join(self, settings: Settings, topic: str) -> None:
        self._member = confluent_kafka.Consumer(librdkafka(settings))
        self._member.subscribe([topic])

    def poll(self) -> tuple[list[Record], set[int]]:
        if records := self._take(self._member):
            self._member.commit(asynchronous=False)
        return records, {each.partition for each in self._member.assignment()}

    def leave(self) -> None:
        self._member.close()


class Kcat(Reader):
    name = "kcat"

    def run(self, settings: Settings, *words: Word, stdin: bytes = b"") -> bytes:
        flags = [word for name, value in settings.items() for word in ("-X", f"{name}={value}")]
        command = ["kcat", *flags, *map(str, words)]
        done = subprocess.run(
            command, input=stdin, capture_output=True, timeout=PATIENCE_S, check=False
        )
        if done.returncode != 0:
            raise ClientError(f"status {done.returncode}", done.stderr.decode(errors="replace"))
        return done.stdout

    def consume(
        self, settings: Settings, topic: str, partition: int, offset: int, count: int
    ) -> list[Record]:
        place: list[Word] = ["-t", topic, "-p", partition, "-o", offset, "-c", count]
        records = []
        for each in map(json.loads, self.run(settings, "-C", "-J", *place).splitlines()):
            words = each.get("headers", [])
            headers = tuple(zip(words[::2], words[1::2], strict=True))
            contents = each["key"], each["payload"], headers, each["ts"]
            records.append(Record(*contents, each["partition"], each["offset"]))
        return records

"""What the scenes of script.py work with."""

import hashlib
import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import confluent_kafka  # type: ignore[import-not-found]
from confluent_kafka import admin

from clients import PATIENCE_S, ClientError, Reader, Record, librdkafka
from fixtures import Clients
from runner.lab import Word
from runner.log_servers import await_value

Item = TypeVar("Item")
Value = TypeVar("Value")

# Kafka would otherwise delete the scenes' records, for their old times.
KEEP = {"retention.ms": "-1"}


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: found {found!r:.1500}, and not {wanted!r:.1500}")


def at_once(work: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


def placed(records: Iterable[Record], partition: int, first: int = 0) -> list[Record]:
    return [replace(each, partition=partition, offset=n) for n, each in enumerate(records, first)]


def outcome(call: Callable[..., object], *arguments: object) -> object:
    """What it returns, or the name of its error."""
    try:
        return call(*arguments)
    except ClientError as error:
        return error.name
    except confluent_kafka.KafkaException as error:
        return error.args[0].name()


def result_of(futures: dict[Any, Any]) -> Any:
    """Of an admin call about one thing."""
    return next(iter(futures.values())).result(PATIENCE_S)


class Stage:
    """A cluster, the clients, and the notes of one scene."""

    def __init__(self, clients: Clients, bootstrap: str) -> None:
        self.clients, self.bootstrap = clients, bootstrap
        self.settings = {"bootstrap.servers": bootstrap}
        self.admin = admin.AdminClient(librdkafka(self.settings))
        self.notes: list[str] = []
        self.native_settings: dict[str, str] = {}

    def close(self) -> None:
        """Or its client would go on calling the cluster, for as long as an error is kept."""
        del self.admin

    def settings_of(self, client: Reader) -> dict[str, str]:
        return self.native_settings if client is self.clients.native else self.settings

    def note(self, what: str, value: object) -> None:
        text = str(value)
        if len(text) > 400:
            text = f"{text[:200]}... {hashlib.sha256(text.encode()).hexdigest()[:16]}"
        self.notes.append(f"{what}: {text}")

    def settle(self, topic: str, partitions: int) -> None:
        """Kafka's brokers hear of a change one by one. This waits until all show it."""
        for address in self.bootstrap.split(","):

            def shown(address: str = address) -> bool:
                listed = self.clients.kcat.run({}, "-b", address, "-L", "-J")
                topics = {
                    each["topic"]: each["partitions"] for each in json.loads(listed)["topics"]
                }
                return len([p for p in topics.get(topic, ()) if p["leader"] >= 0]) == partitions

            await_value(shown, f"{address} to show {partitions} partitions of {topic}")

    def create(self, topic: str, partitions: int = 1, config: dict[str, str] = KEEP) -> None:
        result_of(self.admin.create_topics([admin.NewTopic(topic, partitions, config=config)]))
        self.settle(topic, partitions)
        # A producer that came too early would have to retry, and might then reorder its records.
        await_value(lambda: outcome(self.ends, topic, partitions) == [0] * partitions, "leaders")

    def offset(self, topic: str, spec: object, partition: int = 0) -> Any:
        place = confluent_kafka.TopicPartition(topic, partition)
        return result_of(self.admin.list_offsets({place: spec}))

    def ends(self, topic: str, partitions: int) -> list[int]:
        return [self.offset(topic, admin.OffsetSpec.latest(), n).offset for n in range(partitions)]

    def committed(self, group: str) -> list[tuple[str, int, int]]:
        wanted = confluent_kafka.ConsumerGroupTopicPartitions(group)
        found = result_of(self.admin.list_consumer_group_offsets([wanted])).topic_partitions
        return sorted((each.topic, each.partition, each.offset) for each in found)

    def tool(self, name: str, *words: Word) -> str:
        return self.clients.tools.run(name, "--bootstrap-server", self.bootstrap, *words)

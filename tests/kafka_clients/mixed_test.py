"""Kafka's clients on the same topics as the native ones and Redis's, and what only RBMQ refuses."""

import contextlib
import json
import time
import unittest
from typing import ClassVar

from clients import PATIENCE_S, ClientError, Record
from fixtures import clients, new_lab, run, start_rbmq
from runner.lab import Lab, Word
from runner.log_servers import PLAIN, Rbmq, await_value
from script import KEYS, exchange
from stage import Stage


class OneBroker(unittest.TestCase):
    count = 1
    lab: ClassVar[Lab]
    servers: ClassVar[Rbmq]

    @classmethod
    def setUpClass(cls) -> None:
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        cls.lab = stack.enter_context(new_lab(f"mixed-{cls.count}"))
        cls.servers = start_rbmq(cls.lab, cls.count)

    def setUp(self) -> None:
        self.clients, self.address = clients(), self.servers.addresses[-1]
        self.stage = Stage(self.clients, self.servers.bootstrap)
        self.addCleanup(self.stage.close)
        self.kafka, self.native = self.stage.settings, {"address": self.address}

    def rbmq(self, action: str, *words: Word, stdin: str = "") -> str:
        return run(self.lab.command("rbmq"), action, self.address, *words, stdin=stdin)

    def values(self, topic: str, count: int) -> list[str | None]:
        return [each.value for each in self.clients.java.consume(self.kafka, topic, 0, 0, count)]

    def test_each_kind_reads_what_the_other_wrote_with_every_compression(self) -> None:
        native, libraries = self.clients.native, self.clients.libraries
        self.stage.native_settings = self.native
        exchange(self.stage, "both", [native, *libraries], [native, *self.clients.readers])

    def test_native_keys_go_where_javas_do(self) -> None:
        self.servers.topic("create", "keys", "--partitions", 7)
        keyed = [Record(key, "value") for key in KEYS]
        javas = [place[0] for place in self.clients.java.produce(self.kafka, "keys", keyed)]
        ours = [place[0] for place in self.clients.native.produce(self.native, "keys", keyed)]
        self.assertEqual(ours, javas)
        for key in KEYS[:8]:
            self.rbmq("pub", "keys", "--key", key, stdin="by command\n")
        read = self.clients.kcat.run(self.kafka, "-C", "-t", "keys", "-e", "-J")
        records = map(json.loads, read.splitlines())
        found = {r["key"]: r["partition"] for r in records if r["payload"] == "by command"}
        self.assertEqual(found, dict(zip(KEYS[:8], javas, strict=False)))

    def test_the_commands_share_a_topic_that_a_kafka_producer_created(self) -> None:
        self.clients.java.produce(self.kafka, "lines", [Record(value="a", time=1_700_000_000_000)])
        self.rbmq("pub", "lines", stdin="b\nc\n")
        self.clients.kcat.run(self.kafka, "-P", "-t", "lines", "-z", "lz4", stdin=b"d\n")
        self.assertEqual(self.values("lines", 4), list("abcd"))
        for start, wanted in (("earliest", "abcd"), ("2", "cd"), ("2024-01-01T00:00:00Z", "bcd")):
            read = self.rbmq("sub", "lines", "--from", start, "--count", len(wanted))
            self.assertEqual(read.split(), list(wanted), start)
        member: list[Word] = ["lines", "--group", "workers", "--from", "earliest", "--count", 2]
        self.assertEqual(
            [self.rbmq("sub", *member).split() for _ in range(2)], [["a", "b"], ["c", "d"]]
        )

    def test_redis_clients_publish_to_kafkas_and_subscribe_to_them(self) -> None:
        self.stage.create("news.redis")
        redis: list[Word] = ["redis-cli", "-p", self.servers.redis_ports[-1]]
        self.assertRegex(run(*redis, "publish", "news.redis", "from Redis"), r"^\d+\n$")
        self.assertEqual(self.values("news.redis", 1), ["from Redis"])
        subscribers = [
            self.lab.start("stdbuf", "-oL", *redis, "subscribe", "news.redis"),
            self.lab.start("stdbuf", "-oL", *redis, "psubscribe", "news.*"),
            self.lab.start(*PLAIN, self.lab.command("rbmq"), "sub", self.address, "news.*"),
        ]

        def all_have_heard() -> bool:
            """They hear only of what comes after they have subscribed."""
            self.clients.confluent.produce(self.kafka, "news.redis", [Record(value="from Kafka")])
            return all("\nfrom Kafka\n" in each.transcript() for each in subscribers)

        await_value(all_have_heard, "the subscribers")
        for subscriber in subscribers:
            subscriber.stop()

    def test_describe_shows_the_lag_of_a_consumer_group(self) -> None:
        self.stage.create("lag")
        self.rbmq("pub", "lag", stdin="a\nb\n")
        self.clients.kcat.run(
            self.kafka, "-G", "slow", "-X", "auto.offset.reset=earliest", "-e", "lag"
        )
        self.rbmq("pub", "lag", stdin="c\nd\ne\n")

        def complete_groups() -> list[tuple[object, ...]]:
            """A broker that is slow to answer leaves gaps."""
            topic = json.loads(self.servers.topic("describe", "lag", "--json"))["topics"][0]
            groups = [(each["name"], each["offset"], each["lag"]) for each in topic["groups"]]
            return [each for each in groups if None not in each]

        self.assertEqual(await_value(complete_groups, "the group"), [("slow", 2, 3)])

    def test_transactions_are_refused_and_not_retried(self) -> None:
        for client in self.clients.libraries:
            with self.subTest(client.name):
                began = time.monotonic()
                with self.assertRaisesRegex(ClientError, "(?i)unsupported|transactional.?id"):
                    client.transact(self.kafka | {"transactional.id": "refused"})
                # One that retried would do so for all of its patience.
                self.assertLess(time.monotonic() - began, 0.9 * PATIENCE_S)


class ThreeBrokers(OneBroker):
    count = 3

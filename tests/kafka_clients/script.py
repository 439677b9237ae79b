"""One script for any cluster that speaks Kafka's protocol.

Each scene checks what it can by itself, and notes the records, offsets and errors that it meets.
Its notes are its transcript, which must not depend on whose cluster it was.
"""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import confluent_kafka  # type: ignore[import-not-found]
from confluent_kafka import admin

from clients import PATIENCE_S, Client, Reader, Record
from fixtures import Clients
from runner.lab import Word
from runner.log_servers import await_value
from stage import Stage, at_once, expect, outcome, placed, result_of

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
TIME = 1_700_000_000_000
LONG_VALUE = "".join(f"line {number % 97}\n" for number in range(12_000))  # Several blocks.
SAMPLE = [
    Record("key", "value", time=TIME),
    Record(None, "no key", time=TIME + 10),
    Record("no value", None, time=TIME + 20),
    Record("", "", time=TIME + 30),
    Record("ключ", "値 \t\n\"'", (("a", "1"), ("a", ""), ("null", None)), TIME + 50),
    Record("long", LONG_VALUE, time=TIME + 40),
]
KEYS = ["a", "ab", "abc", "abcd", "abcde", "ключ", *(f"user-{number}" for number in range(24))]


def exchange(
    stage: Stage, topic: str, writers: Sequence[Client], readers: Sequence[Reader]
) -> None:
    """Every writer writes the sample with every compression, and every reader reads all that."""
    stage.create(topic)
    codecs = [codec for _ in writers for codec in CODECS]
    for number, codec in enumerate(codecs):
        writer, settings = writers[number // len(CODECS)], {"compression.type": codec}
        results = writer.produce(stage.settings_of(writer) | settings, topic, SAMPLE)
        first = number * len(SAMPLE)
        expect(results, [(0, first + n) for n in range(len(SAMPLE))], f"{writer.name}, {codec}")
        stage.note(f"{writer.name} writes {codec}", results)
    wanted = placed(SAMPLE * len(codecs), 0)
    copies = at_once(
        lambda each: each.consume(stage.settings_of(each), topic, 0, 0, len(wanted)), readers
    )
    for reader, copy in zip(readers, copies, strict=True):
        expect(len(copy), len(wanted), f"how many {reader.name} read")
        for found, record in zip(copy, wanted, strict=True):
            expect(found, record, f"what {reader.name} read")
        stage.note(f"{reader.name} reads", copy)
    # A client that doubts the broker's support falls back to no compression, and says nothing.
    stored = copies[readers.index(stage.clients.franz)]
    expect([each.codec for each in stored if each.key == "long"], codecs, "the compressions")


def records(stage: Stage) -> None:
    exchange(stage, "records", stage.clients.libraries, stage.clients.readers)


def kcat(stage: Stage) -> None:
    def run(*words: Word, stdin: bytes = b"") -> bytes:
        return stage.clients.kcat.run({}, "-b", stage.bootstrap, *words, stdin=stdin)

    stage.create("kcat")
    for codec in CODECS:
        lines = f"long:{codec * 2000}\ngone:\n".encode()
        run("-P", "-t", "kcat", "-z", codec, "-K:", "-Z", "-H", f"codec={codec}", stdin=lines)
    copy = stage.clients.franz.consume(stage.settings, "kcat", 0, 0, 2 * len(CODECS))
    expect(tuple(each.codec for each in copy[::2]), CODECS, "the compressions")
    expect([each.value for each in copy[::2]], [codec * 2000 for codec in CODECS], "the values")
    for each in copy:
        stage.note("franz-go reads", replace(each, time=None))
    stage.note("the last three", run("-C", "-t", "kcat", "-o", -3, "-e", "-f", "%o %k %S %h;"))
    stage.note("the end", run("-Q", "-t", "kcat:0:-1"))

    binary = random.Random(1).randbytes(900_000).replace(b"END", b"end")
    run("-P", "-t", "kcat", "-D", "END", stdin=binary)
    expect(run("-C", "-t", "kcat", "-o", -1, "-c", 1, "-D", "") == binary, True, "the same bytes")
    group: list[Word] = ["-G", "kcat", "-X", "auto.offset.reset=earliest", "-e", "-f", "%o "]
    stage.note("a group reads", run(*group, "kcat"))
    run("-P", "-t", "kcat", stdin=b"more\n")
    stage.note("and goes on", run(*group, "kcat"))
    stage.note("its offsets", stage.committed("kcat"))


def keys(stage: Stage) -> None:
    stage.create("keys", 7)
    clients, keyed = stage.clients, [Record(key, key) for key in KEYS]
    places = clients.java.produce(stage.settings, "keys", keyed)
    stage.note("Java", places)
    as_java = {"partitioner": "murmur2_random"}  # librdkafka's default is another hash.
    for client, settings in ((clients.franz, {}), (clients.confluent, as_java)):
        found = client.produce(stage.settings | settings, "keys", keyed)
        expect([each[0] for each in found], [each[0] for each in places], client.name)
        stage.note(client.name, found)
    stage.note("by default", clients.confluent.produce(stage.settings, "keys", keyed))
    stage.note("the ends", stage.ends("keys", 7))


def offsets(stage: Stage) -> None:
    clients, spec = stage.clients, admin.OffsetSpec
    stage.create("offsets", 2)
    for codec in ("zstd", "none"):
        later = 100 * (codec == "none")
        batch = [replace(each, partition=0, time=(each.time or 0) + later) for each in SAMPLE[:5]]
        clients.java.produce(stage.settings | {"compression.type": codec}, "offsets", batch)

    def note_offsets() -> None:
        specs = {"first": spec.earliest(), "end": spec.latest(), "newest": spec.max_timestamp()}
        specs |= {f"at {n}": spec.for_timestamp(TIME + n) for n in (-5, 10, 11, 51, 150, 151)}
        for name, each in specs.items():
            found = [stage.offset("offsets", each, partition) for partition in (0, 1)]
            stage.note(name, [(one.offset, one.timestamp) for one in found])

    def note_reads(offset: int, readers: Sequence[Reader], **extra: str) -> None:
        def read(reader: Reader) -> list[int | None]:
            found = reader.consume(
                stage.settings | extra, "offsets", 0, offset, 10 - max(offset, 3)
            )
            return [each.offset for each in found]

        stage.note(f"from {offset}", at_once(lambda each: outcome(read, each), readers))

    note_offsets()
    note_reads(3, clients.readers)
    for before in (3, 1, 11):
        place = confluent_kafka.TopicPartition("offsets", 0, before)
        futures = stage.admin.delete_records([place])
        start = outcome(lambda found: result_of(found).low_watermark, futures)
        stage.note(f"delete before {before}", start)
    note_offsets()
    for reset in ("none", "earliest"):
        note_reads(1, [clients.confluent, clients.java], **{"auto.offset.reset": reset})
    strict = stage.settings | {"auto.offset.reset": "none"}
    for each in (clients.confluent, clients.java):
        stage.note(f"{each.name} past the end", outcome(each.consume, strict, "offsets", 0, 99, 1))


def creation(stage: Stage) -> None:
    clients, record = stage.clients, [Record(value="first")]
    for client in clients.libraries:
        # franz-go asks for a topic to be created only if it is told to.
        asks = {"allow.auto.create.topics": "true"} if client is clients.franz else {}
        results = client.produce(stage.settings | asks, f"new-{client.name}", record)
        expect(results, [(0, 0)], f"{client.name} on a new topic")
    clients.kcat.run(stage.settings, "-P", "-t", "new-kcat", stdin=b"first\n")
    stage.settle("new-kcat", 1)
    stage.note("kcat", stage.ends("new-kcat", 1))

    clients.confluent.join(stage.settings | {"group.id": "absent"}, "absent")
    try:
        stage.note(
            "a consumer", outcome(await_value, lambda: clients.confluent.poll()[0], "an error")
        )
    finally:
        clients.confluent.leave()
    topics = stage.admin.list_topics(timeout=PATIENCE_S).topics
    stage.note("topics", sorted(name for name in topics if name.startswith(("new-", "absent"))))
    for client in clients.libraries[:2]:
        stage.note(f"{client.name}, a bad name", client.produce(stage.settings, "a b", record))


def refusals(stage: Stage) -> None:
    clients, settings = stage.clients, stage.settings
    stage.create("small", config={"max.message.bytes": "2000"})
    stage.create("compacted", config={"cleanup.policy": "compact"})
    noise = random.Random(2).randbytes(4000).hex()
    for client in clients.libraries:
        for topic, bad in (("small", Record("k", noise)), ("compacted", Record(None, "no key"))):
            results = [client.produce(settings, topic, [each]) for each in (bad, Record("k", "v"))]
            expect([type(each[0]) for each in results], [str, tuple], f"{client.name} on {topic}")
            stage.note(f"{client.name} on {topic}", results)
    for acks in ("2", "1", "0"):
        sent = clients.confluent.produce(settings | {"acks": acks}, "small", [Record("k", acks)])
        stage.note(f"acks={acks}", sent)
    stage.note(
        "they are", [each.value for each in clients.java.consume(settings, "small", 0, 3, 2)]
    )
    stage.note("no partition", clients.confluent.produce(settings, "small", [Record(partition=5)]))
    stage.create("default")
    roomy = settings | {"message.max.bytes": "4000000"}
    for size in (1_048_000, 1_049_000):
        stage.note(
            f"{size} B", clients.confluent.produce(roomy, "default", [Record(value="x" * size)])
        )


def administration(stage: Stage) -> None:
    client = stage.admin

    def attempt(what: str, futures: dict[Any, Any]) -> None:
        stage.note(what, outcome(result_of, futures))

    def resource(topic: str, *entries: object) -> object:
        return admin.ConfigResource("topic", topic, incremental_configs=list(entries))

    def settings(topic: str = "admin") -> dict[str, str]:
        found = result_of(client.describe_configs([resource(topic)]))
        own = admin.ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        return {name: each.value for name, each in sorted(found.items()) if each.source == own}

    def alter(topic: str, name: str, value: str | None, operation: str) -> dict[Any, Any]:
        entry = admin.ConfigEntry(
            name, value, incremental_operation=admin.AlterConfigOpType[operation]
        )
        return dict(client.incremental_alter_configs([resource(topic, entry)]))

    stage.create("admin", 2, {"retention.ms": "3600000", "cleanup.policy": "delete"})
    for what, topic in {
        "again": admin.NewTopic("admin", 1),
        "a bad name": admin.NewTopic("a/b", 1),
        "a long name": admin.NewTopic("x" * 250, 1),
        "many replicas": admin.NewTopic("refused", 1, 9),
        "an absent broker": admin.NewTopic("refused", 1, replica_assignment=[[99]]),
        "an unknown setting": admin.NewTopic("refused", 1, config={"no.such": "1"}),
        "a bad setting": admin.NewTopic("refused", 1, config={"retention.ms": "soon"}),
    }.items():
        attempt(f"create {what}", client.create_topics([topic]))
    attempt("validate", client.create_topics([admin.NewTopic("refused", 1)], validate_only=True))
    for topic, total in (("admin", 1), ("admin", 2), ("refused", 3), ("admin", 5)):
        attempt(
            f"{total} in {topic}", client.create_partitions([admin.NewPartitions(topic, total)])
        )
    stage.settle("admin", 5)

    stage.note("settings", settings())
    stage.note("those of no topic", outcome(settings, "refused"))
    attempt("set", alter("admin", "retention.bytes", "1000000", "SET"))
    attempt("append", alter("admin", "cleanup.policy", "compact", "APPEND"))
    attempt("set badly", alter("admin", "retention.bytes", "lots", "SET"))
    attempt("set in no topic", alter("refused", "retention.bytes", "1", "SET"))
    attempt("delete", alter("admin", "retention.ms", None, "DELETE"))
    changed = await_value(lambda: "retention.ms" not in (now := settings()) and now, "the change")
    stage.note("settings", changed)

    cluster = client.describe_cluster().result(PATIENCE_S)
    nodes = sorted(f"{node.host}:{node.port}" for node in cluster.nodes)
    expect(nodes, sorted(stage.bootstrap.split(",")), "the brokers")
    record = [Record("k", "v", partition=1)]
    stage.note("before", stage.clients.java.produce(stage.settings, "admin", record * 2))
    attempt("delete the topic", client.delete_topics(["admin"]))
    stage.settle("admin", 0)
    attempt("delete it again", client.delete_topics(["admin"]))
    stage.create("admin", 2)
    stage.note("in its successor", stage.clients.java.produce(stage.settings, "admin", record))


class Group:
    """Members that are polled in turn, and the records that they were given."""

    PARTITIONS = 4

    def __init__(self, stage: Stage, name: str) -> None:
        self.stage, self.name, self.sent = stage, name, 0
        self.members: list[Client] = []
        self.read: set[tuple[int | None, int | None, str | None]] = set()
        stage.create(name, self.PARTITIONS)

    def join(self, client: Client) -> None:
        settings = {"group.id": self.name, "auto.offset.reset": "earliest"}
        client.join(self.stage.settings | settings, self.name)
        self.members.append(client)

    def leave(self, client: Client) -> None:
        self.members.remove(client)
        client.leave()

    def _poll(self) -> list[set[int]]:
        polled = [member.poll() for member in self.members]
        self.read |= {(r.partition, r.offset, r.value) for found, _ in polled for r in found}
        return [partitions for _, partitions in polled]

    def share(self) -> None:
        """Waits for even shares. Then each partition gets a record, which a member must read."""

        def even() -> bool:
            shares, size = self._poll(), self.PARTITIONS // len(self.members)
            return {len(each) for each in shares} == {size} and len(set().union(*shares)) == 4

        await_value(even, f"even shares in {self.name}")
        batch = [Record(value=str(self.sent), partition=n) for n in range(self.PARTITIONS)]
        self.stage.clients.confluent.produce(self.stage.settings, self.name, batch)
        self.sent += 1
        wanted = {(p, n, str(n)) for p in range(self.PARTITIONS) for n in range(self.sent)}
        await_value(lambda: self._poll() and self.read >= wanted, f"the records of {self.name}")
        expect(self.read, wanted, f"what {self.name} read")
        self.describe()

    def describe(self) -> None:
        found = result_of(self.stage.admin.describe_consumer_groups([self.name]))
        shares = sorted(len(each.assignment.topic_partitions) for each in found.members)
        self.stage.note(self.name, (found.state, found.partition_assignor, shares))
        self.stage.note("its offsets", self.stage.committed(self.name))


def rebalance(stage: Stage, first: Client, second: Client) -> None:
    group = Group(stage, f"{first.name}.{second.name}")
    try:
        group.join(first)
        group.share()
        group.join(second)
        group.share()
        deleted = outcome(result_of, stage.admin.delete_consumer_groups([group.name]))
        stage.note("delete it in use", deleted)
        group.leave(first)
        group.share()
    finally:
        for member in list(group.members):
            group.leave(member)
    group.describe()
    listed = stage.admin.list_consumer_groups().result(PATIENCE_S)
    expect(listed.errors, [], "the errors in listing groups")
    stage.note("listed", [each.state for each in listed.valid if each.group_id == group.name])
    for _ in range(2):
        stage.note(
            "delete it", outcome(result_of, stage.admin.delete_consumer_groups([group.name]))
        )
    stage.note("its offsets", stage.committed(group.name))


def eager_group(stage: Stage) -> None:
    rebalance(stage, stage.clients.confluent, stage.clients.java)


def cooperative_group(stage: Stage) -> None:
    rebalance(stage, stage.clients.java, stage.clients.franz)


def mismatched_group(stage: Stage) -> None:
    """By default, these two have no way of assigning partitions in common."""
    group, clients = Group(stage, "mismatched"), stage.clients
    try:
        group.join(clients.franz)
        group.share()
        group.join(clients.confluent)
        stage.note(
            "the second", outcome(await_value, lambda: clients.confluent.poll()[1], "an error")
        )
    finally:
        for member in list(group.members):
            group.leave(member)


def tools(stage: Stage) -> None:
    def note(name: str, *words: Word) -> None:
        flags = ["--bootstrap-server", stage.bootstrap, *words]
        status, output = stage.clients.tools.attempt(name, *flags)
        # Left out are what differs between any two clusters, and the wording of errors.
        output = re.sub(r"(TopicId|ReplicationFactor|Leader|Replicas|Isr): [^\t\n]*", r"\1", output)
        output = re.sub(r"\t(Elr|LastKnownElr): [^\t\n]*|min.insync.replicas=\d,?", "", output)
        output = re.sub(r"(Error while executing topic command|Exception:).*", r"\1", output)
        output = re.sub(r"\S+:\d+ +\(\d+\)", "BROKER", output)
        stage.note(" ".join(map(str, [name, *words])), f"status {status}")
        stage.notes += sorted("  " + " ".join(line.split()) for line in output.splitlines() if line)

    topic: list[Word] = ["--topic", "tools"]
    note("kafka-topics", "--create", *topic, "--partitions", 2, "--config", "retention.ms=-1")
    stage.settle("tools", 2)
    note("kafka-topics", "--create", *topic)
    note("kafka-topics", "--alter", *topic, "--partitions", 3)
    stage.settle("tools", 3)
    note("kafka-topics", "--list", *topic)
    note("kafka-topics", "--describe", *topic)
    note("kafka-topics", "--describe", "--topic", "absent")

    batch = [Record(f"k{n}", f"v{n}", (("h", str(n)),), TIME + n, n % 3) for n in range(6)]
    stage.clients.java.produce(stage.settings, "tools", batch)
    fields = ("key", "partition", "offset", "headers", "timestamp")
    shown = [word for name in fields for word in ("--property", f"print.{name}=true")]
    group: list[Word] = ["--group", "tools"]
    note("kafka-console-consumer", *topic, *group, "--from-beginning", "--max-messages", 6, *shown)
    stage.clients.java.produce(stage.settings, "tools", batch[:2])
    expect("tools" in stage.tool("kafka-consumer-groups", "--list").split(), True, "it is listed")
    note("kafka-consumer-groups", "--describe", *group)
    note("kafka-consumer-groups", "--describe", *group, "--state")
    note("kafka-consumer-groups", "--reset-offsets", *group, *topic, "--shift-by", -1, "--execute")
    note("kafka-console-consumer", *topic, *group, "--max-messages", 5)
    note("kafka-consumer-groups", "--delete-offsets", *group, "--topic", "tools:0")
    note("kafka-consumer-groups", "--describe", *group)
    note("kafka-consumer-groups", "--delete", *group)
    note("kafka-consumer-groups", "--describe", *group)
    note("kafka-topics", "--delete", *topic)


def perf_tools(stage: Stage) -> None:
    for size, count in ((100, 20_000), (32 << 10, 300)):
        topic = f"perf-{size}"
        stage.create(topic, 3)
        load: list[Word] = ["--num-records", count, "--record-size", size, "--throughput", -1]
        where = ["--topic", topic, "--producer-props", f"bootstrap.servers={stage.bootstrap}"]
        sent = stage.clients.tools.run("kafka-producer-perf-test", *load, *where)
        expect(int(sent.splitlines()[-1].split()[0]), count, "the records sent")
        expect(sum(stage.ends(topic, 3)), count, "the records stored")
        wanted: list[Word] = ["--topic", topic, "--messages", count, "--timeout", 1000 * PATIENCE_S]
        read = stage.tool("kafka-consumer-perf-test", *wanted).splitlines()[-1].split(", ")
        expect(int(read[4]), count, "the records read")
        stage.note(f"{size} B", f"{read[4]} records, {read[2]} MB")


SCENES = [records, kcat, keys, offsets, creation, refusals, administration]
SCENES += [eager_group, cooperative_group, mismatched_group, tools, perf_tools]


def play(scene: Callable[[Stage], None], clients: Clients, bootstrap: str) -> str:
    """Returns its transcript."""
    stage = Stage(clients, bootstrap)
    try:
        scene(stage)
    finally:
        stage.close()
    return "".join(f"{line}\n" for line in stage.notes)

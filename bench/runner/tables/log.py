"""RBMQ's stored topics beside Apache Kafka and NATS JetStream."""

import contextlib
import itertools
import mmap
import os
import re
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from runner.kafka_tools import kafka_tools
from runner.lab import Figures, Lab, Process, TrialError, UnavailableError, Word
from runner.log_servers import HERE, PATIENCE_S, PLAIN, JetStream, Kafka, LogServers, Rbmq
from runner.model import (
    BANDWIDTH,
    GIB,
    KIB,
    MEDIAN_LATENCY,
    MESSAGE_RATE,
    MIB,
    Metric,
    Row,
    Trial,
    size_name,
    trial,
)
from runner.tables.messaging import KEEP_MEMORY

SMALL, LARGE = 100, 32 * KIB
STRETCH = 4  # Of --seconds and --warm-up, since a disk's speed shows only over time.
CONSUMERS = 100
LOG_BYTES = 10 * GIB
TOUCHED_BYTES = 3 * GIB  # More than a run writes.

# The seconds for which a JVM runs a load before it is first measured under it.
LONG_WARM_UP_S, SHORT_WARM_UP_S = 12, 4
# The perf tools take a number of records, and no time. This many take about a second.
ROUGH_RATES = {SMALL: 1_000_000, LARGE: 12_000}

KAFKA_TUNING: dict[str, Word] = {
    "socket.receive.buffer.bytes": -1,  # Linux then sizes them. The defaults are about 100 KiB.
    "socket.send.buffer.bytes": -1,
    "replica.socket.receive.buffer.bytes": -1,
    "replica.fetch.max.bytes": 8 * MIB,
    "log.segment.delete.delay.ms": 200,  # Or each run's files would stay for a minute.
}
# RBMQ's lease, in place of 9 s, and less of the log to check at a start.
KAFKA_RECOVERY: dict[str, Word] = {
    "broker.session.timeout.ms": 2000,
    "broker.heartbeat.interval.ms": 200,
    "log.flush.offset.checkpoint.interval.ms": 1000,
    "log.segment.bytes": 256 * MIB,
}
JAVA_PRODUCER = "acks=all batch.size=1000000 linger.ms=5 send.buffer.bytes=-1".split()
JAVA_CONSUMER = "max.poll.records=10000\nreceive.buffer.bytes=-1\n"

topic_numbers = itertools.count()


@dataclass(frozen=True)
class Setup:
    system: str  # "rbmq", "kafka" or "jetstream".
    syncs: bool  # Each write, before it is acknowledged.
    replicas: int = 1
    transport: str = "tcp"


@dataclass(frozen=True)
class Topic:
    """A new topic, and its brokers."""

    lab: Lab
    setup: Setup
    servers: LogServers
    name: str
    address: str

    def client(self, command: str, *flags: Word, address: str = "") -> Process:
        """Starts a command of the system's program in bench/log."""
        program = self.lab.benchmark(f"log_{self.setup.system}")
        where: list[Word] = [address or self.address, "--topic", self.name]
        return self.lab.start(
            *PLAIN, program, command, *where, *self.lab.timing, *flags, env=KEEP_MEMORY
        )


Load = Callable[..., Figures]
Series = Callable[[Topic], Iterator[Figures]]


def start_servers(lab: Lab, setup: Setup, shm: str = "") -> LogServers:
    servers: LogServers
    if setup.system == "rbmq":
        flags = ["--sync", "always" if setup.syncs else "1s", *["--listen", shm] * bool(shm)]
        servers = Rbmq(lab, [HERE] * setup.replicas, *flags)
    elif setup.system == "kafka":
        servers = Kafka(lab, setup.replicas, KAFKA_TUNING | KAFKA_RECOVERY)
    else:
        servers = JetStream(lab, setup.replicas, setup.syncs)
    servers.start()
    return servers


def shared_kafka(lab: Lab, count: int) -> Kafka:
    """Syncing is a setting of its topics, so one cluster of each size serves the whole run."""

    def start(lasting: Lab) -> Kafka:
        servers = Kafka(lasting, count, KAFKA_TUNING)
        servers.start()
        return servers

    return lab.keep(f"{count} of Kafka", start)


@contextlib.contextmanager
def new_topic(lab: Lab, setup: Setup) -> Iterator[Topic]:
    name = f"bench{next(topic_numbers)}"
    shm = lab.address("shm") if setup.transport == "shm" else ""
    with contextlib.ExitStack() as stack:
        servers: LogServers
        if setup.system == "kafka":
            servers = kafka = shared_kafka(lab, setup.replicas)
            kafka.create_topic(name, *["flush.messages=1"] * setup.syncs)
            stack.callback(kafka.delete_topic, name)
        else:
            servers = start_servers(lab, setup, shm)
            stack.callback(servers.remove)
            servers.create_topic(name)
        address = shm or servers.client_address(servers.leader(name))
        if not lab.settings.smoke:
            os.sync()  # Or this run would pay for the last one's writes.
        yield Topic(lab, setup, servers, name, address)


def touch_free_memory() -> None:
    """A hypervisor may have taken free pages back, and the page cache then pays for each again."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    mmap.mmap(-1, TOUCHED_BYTES, flags).close()


def measure(lab: Lab, setup: Setup, load: Load, *arguments: int) -> Figures:
    """Runs `load(topic, *arguments)`, after warming up any JVM that has yet to meet that load."""
    if not lab.settings.smoke:
        seconds = lab.settings.seconds * STRETCH
        lab.settings = replace(lab.settings, seconds=seconds, patience=PATIENCE_S + 5 * seconds)
    warm: set[tuple[object, ...]] = lab.keep("warm loads", lambda _: set())
    needs: list[tuple[object, ...]] = []
    if setup.system == "kafka":
        needs += [(setup.replicas,), (setup.replicas, load)]
    if load is perf_tools:
        needs += [(load, *arguments)]
    if not lab.settings.smoke and not warm.issuperset(needs):
        is_first = setup.system == "kafka" and needs[0] not in warm
        # A record at a time makes few calls a second, so the compiler is late to start.
        left = float(LONG_WARM_UP_S if is_first or load is latency else SHORT_WARM_UP_S)
        while left > 0:
            # Syncs would leave the compiler less to learn from.
            with new_topic(lab, replace(setup, syncs=False)) as topic:
                began = time.monotonic()
                load(topic, *arguments)
                left -= time.monotonic() - began
        warm.update(needs)
    with new_topic(lab, setup) as topic:
        if not lab.settings.smoke and load in (perf_tools, produce) and setup.replicas == 1:
            touch_free_memory()
        return load(topic, *arguments)


def perf_tools(topic: Topic, size: int, consumes: int) -> Figures:
    lab, servers, tools = topic.lab, topic.servers, kafka_tools(topic.lab)
    count = round(ROUGH_RATES[size] * lab.settings.seconds / topic.setup.replicas) + 1
    # Given only a size, the tool would spend its time drawing random letters.
    payload = lab.here.write("payload", os.urandom(size // 2).hex())
    servers.forget_peak_memory()
    cpu_before = servers.cpu_seconds()
    output = tools.run(
        "kafka-producer-perf-test",
        *("--topic", topic.name, "--num-records", count, "--throughput", -1),
        *("--payload-file", payload),
        *("--producer-props", f"bootstrap.servers={servers.bootstrap}", *JAVA_PRODUCER),
    )
    sent, rate = re.findall(r"(\d+) records sent, ([\d.]+) records/sec", output)[-1]
    if int(sent) != count:
        raise TrialError(f"only {sent} of {count} records were acknowledged")
    figures = {"messages_per_s": float(rate), "bytes_per_s": float(rate) * size}
    if not consumes:
        return figures

    output = tools.run(
        "kafka-consumer-perf-test",
        *("--bootstrap-server", servers.bootstrap, "--topic", topic.name, "--group", topic.name),
        *("--messages", count, "--timeout", 60_000, "--fetch-size", 4 * MIB),
        *("--consumer.config", lab.here.write("consumer.properties", JAVA_CONSUMER)),
    )
    columns = output.splitlines()[-1].split(", ")
    if int(columns[4]) != count:
        raise TrialError(f"{columns[4]} of {count} records were consumed")
    fetch_rate = float(columns[9])  # It leaves out the joining of the group.
    return figures | {
        "consumed_messages_per_s": fetch_rate,
        "consumed_bytes_per_s": fetch_rate * size,
        "cpu_s_per_byte": (servers.cpu_seconds() - cpu_before) / (count * size),
        "resident_bytes": servers.peak_resident_bytes(),
    }


def produce(topic: Topic) -> Figures:
    # Alone, it syncs for each record, so a wider window would only lengthen the run.
    narrow = topic.setup == Setup("jetstream", syncs=True)
    return topic.client("produce", *["--window=512"] * narrow).figures()


def latency(topic: Topic) -> Figures:
    return topic.client("latency").figures()


def tail(topic: Topic) -> Figures:
    """The brokers' share of a core: with a producer alone, with idle consumers, and with both."""
    lab = topic.lab

    def cpu_percent() -> float:
        return lab.cpu_percents(list(topic.servers.brokers.values()))[0]

    def while_producing() -> float:
        producer = topic.client("pace")
        producer.await_log()
        percent = cpu_percent()
        producer.output()
        return percent

    alone = while_producing()
    consumers = topic.client("follow", "--count", 4 if lab.settings.smoke else CONSUMERS)
    consumers.await_log()
    idle, both = cpu_percent(), while_producing()
    consumers.output()
    return {"idle_percent": idle, "total_percent": both, "added_percent": max(both - alone, 0)}


def outages(topic: Topic, fault: signal.Signals) -> Iterator[Figures]:
    servers = topic.servers
    while True:
        leader = servers.leader(topic.name)
        producer = topic.client("outage", address=servers.client_address((leader + 1) % 3))
        producer.await_log()
        time.sleep(0.5)
        servers.brokers[leader].send(fault)
        time.sleep(0.05)  # For all its threads to be hit.
        producer.send(signal.SIGTERM)
        yield producer.figures(PATIENCE_S)
        servers.kill(leader)
        servers.start(leader)


def failovers(topic: Topic) -> Iterator[Figures]:
    return outages(topic, signal.SIGKILL)


def silent_failovers(topic: Topic) -> Iterator[Figures]:
    """As when a host fails, nothing tells the others: no connection is closed or refused."""
    return outages(topic, signal.SIGSTOP)


def restarts(topic: Topic) -> Iterator[Figures]:
    lab, servers = topic.lab, topic.servers
    total = 16 * MIB if lab.settings.smoke else LOG_BYTES
    if shutil.disk_usage(lab.scratch).free < 1.2 * total:
        raise UnavailableError(f"{lab.scratch.parent} has too little room; set TMPDIR")
    window = ["--window=256"] * (topic.setup.system == "jetstream")
    for amount in itertools.chain([total], itertools.repeat(total // 200)):
        topic.client("append", "--size", LARGE, "--count", amount // LARGE, *window).output(3600)
        servers.kill(0)
        began = time.monotonic()
        servers.start()
        topic.client("append").await_log(timeout=PATIENCE_S)
        yield {"start_s": time.monotonic() - began}


def recover(lab: Lab, setup: Setup, series: Series) -> Figures:
    """These are slow to set up, so the first round measures for all, on brokers of its own."""

    def all_rounds(_: Lab) -> list[Figures]:
        servers = start_servers(lab, setup)
        servers.create_topic("bench")
        topic = Topic(lab, setup, servers, "bench", servers.client_address(0))
        return list(itertools.islice(series(topic), lab.settings.repeats))

    return lab.keep(f"{series.__name__} of {setup}", all_rounds).pop(0)


@dataclass(frozen=True)
class Guarantee:
    name: str
    we_sync: bool
    they_sync: bool

    def target(self, ratio: float) -> float | None:
        """There is none where the guarantees differ."""
        return ratio if self.we_sync == self.they_sync else None


GUARANTEES = [
    Guarantee("unsynced", False, False),
    Guarantee("synced", True, True),
    Guarantee("defaults", True, False),
]


def tool_rows(guarantee: Guarantee, size: int) -> list[Row]:
    ours = trial("RBMQ", measure, Setup("rbmq", guarantee.we_sync), perf_tools, size, True)
    kafka = trial("Kafka", measure, Setup("kafka", guarantee.they_sync), perf_tools, size, True)
    rate = MESSAGE_RATE if size == SMALL else BANDWIDTH
    measures = [
        ("produce", rate, 1.3),
        ("consume", replace(rate, figure=f"consumed_{rate.figure}"), 1.3),
        ("broker-cpu", Metric("cpu_s_per_byte", "ns/B", 1e-9, lower_is_better=True), 0.5),
        ("memory", Metric("resident_bytes", "MiB", MIB, lower_is_better=True), 0.2),
    ]
    stem = f"log/kafka-tools/{guarantee.name}/{size_name(size)}"
    return [
        Row(f"{stem}/{name}", metric, ours, [kafka], guarantee.target(ratio))
        for name, metric, ratio in measures
    ]


def peers(load: Load, syncs: bool, replicas: int = 1) -> list[Trial]:
    kafka = Setup("kafka", syncs, replicas)
    found = [trial("Kafka with librdkafka", measure, kafka, load)]
    if load is produce:
        found.append(trial("Kafka", measure, kafka, perf_tools, SMALL, replicas == 1))
    return [*found, trial("JetStream", measure, Setup("jetstream", syncs, replicas), load)]


def native_rows(guarantee: Guarantee) -> list[Row]:
    def ours(load: Load, transport: str, replicas: int = 1) -> Trial:
        return trial("RBMQ", measure, Setup("rbmq", guarantee.we_sync, replicas, transport), load)

    name, target, they_sync = guarantee.name, guarantee.target, guarantee.they_sync
    found = []
    for transport, ratio in (("tcp", 3), ("shm", 5)):
        sides = ours(produce, transport), peers(produce, they_sync)
        found.append(Row(f"log/produce/{name}/{transport}", MESSAGE_RATE, *sides, target(ratio)))
    for transport, ratio in (("tcp", 3), ("shm", 10)):
        sides = ours(latency, transport), peers(latency, they_sync)
        for rank in ("median", "p99"):
            metric, bound = replace(MEDIAN_LATENCY, figure=f"{rank}_us"), round(1 / ratio, 3)
            found.append(
                Row(f"log/latency/{name}/{transport}-{rank}", metric, *sides, target(bound))
            )
    sides = ours(produce, "tcp", 3), peers(produce, they_sync, 3)
    return [*found, Row(f"log/replicated/{name}", MESSAGE_RATE, *sides, target(2))]


def tail_rows() -> list[Row]:
    ours = trial("RBMQ", measure, Setup("rbmq", False, transport="shm"), tail)
    kafka = [trial("Kafka with librdkafka", measure, Setup("kafka", False), tail)]

    def cpu(figure: str) -> Metric:
        return Metric(f"{figure}_percent", "% of a core", lower_is_better=True)

    return [
        Row("log/tail/consumers", cpu("added"), ours, kafka, 0.05),
        Row("log/tail/with-producer", cpu("total"), ours, kafka),
        Row("log/tail/empty-polls", cpu("idle"), ours, kafka, limit=0.1),
    ]


def recovery_row(name: str, figure: str, series: Series, replicas: int, limit: float | None) -> Row:
    ours, *others = (
        trial(label, recover, Setup(label.lower(), label == "RBMQ", replicas), series)
        for label in ("RBMQ", "Kafka", "JetStream")
    )
    metric = Metric(figure, "s", lower_is_better=True)
    return Row(f"log/recovery/{name}", metric, ours, others, limit=limit)


def rows() -> list[Row]:
    found = [row for each in GUARANTEES for size in (SMALL, LARGE) for row in tool_rows(each, size)]
    found += [row for each in GUARANTEES for row in native_rows(each)]
    found += tail_rows()
    found.append(recovery_row("failover", "outage_s", failovers, 3, limit=3))
    silent = recovery_row("silent-failover", "outage_s", silent_failovers, 3, limit=None)
    found.append(replace(silent, peers=()))  # Theirs would show only their clients' timeouts.
    return [*found, recovery_row("start-10GiB", "start_s", restarts, 1, limit=2)]

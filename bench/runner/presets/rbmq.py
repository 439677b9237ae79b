"""RBMQ's published experiments, beside Redis and RabbitMQ. Each lane has topics of its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean, median

from runner.brokers import start_peer, start_rbmq
from runner.lab import Figures, Host, Lab, Process, Word
from runner.model import (
    KIB,
    MEDIAN_LATENCY,
    MIB,
    Metric,
    Preset,
    Published,
    Row,
    Trial,
    size_name,
    trial,
)
from runner.tables.messaging import KEEP_MEMORY

SIZES = (16, 32, 256, 2 * KIB, 4 * KIB, 8 * KIB, 32 * KIB, 64 * KIB, 512 * KIB)
PEERS = ("Redis", "RabbitMQ")
MIXED = "tcp-rdma"

RATE = Metric("messages_per_s", "k/s", 1e3)
REACHED = Metric("reached_percent", "% of the rate asked")
BROKER_CPU = Metric("broker_cpu_percent", "% of a core", lower_is_better=True)
SUBSCRIBER_CPU = Metric("subscriber_cpu_percent", "% of a core", lower_is_better=True)


@dataclass(frozen=True)
class Load:
    """`lanes` and `rate`, which is that of all lanes together, are before scaling."""

    scale: float
    size: int
    subscribers: int = 1
    lanes: int = 20
    rate: int = 0
    sleeps: bool = False  # RBMQ's clients then never spin before they sleep.

    @property
    def lane_count(self) -> int:
        return max(2, round(self.lanes * self.scale))

    @property
    def lane_rate(self) -> int:
        return max(100, math.ceil(self.rate * self.scale / self.lane_count)) if self.rate else 0

    def rates(self, reached: float) -> Figures:
        asked = self.lane_rate * self.lane_count or reached
        return {"messages_per_s": reached, "reached_percent": 100 * reached / asked}

    def flags(self, system: str, lane: int) -> list[Word]:
        # RabbitMQ slows as its queues grow.
        window = min(4 * MIB, 2048 * self.size) if system == "rabbitmq" else 4 * MIB
        flags: list[Word] = ["--size", self.size, "--subscribers", self.subscribers]
        flags += ["--wait=sleep"] * self.sleeps
        return [*flags, "--lane", lane, "--rate", self.lane_rate, "--window", window]


class Brokers:
    """One that uses every core, or a Redis for each core. `route` is RBMQ's two transports."""

    def __init__(self, lab: Lab, system: str, route: str, load: Load) -> None:
        self._lab, self._system, self._load = lab, system, load
        cores = min(load.lane_count, lab.server.cores)
        if system == "rbmq":
            transports = list(dict.fromkeys(route.split("-")))
            self._all = [start_rbmq(lab, transports, "--threads", cores)]
        else:
            self._all = [start_peer(lab, system) for _ in range(cores if system == "redis" else 1)]
        self.processes = [broker.process for broker in self._all]

    def start_client(self, host: Host, verb: str, lane: int) -> Process:
        addresses = self._all[lane % len(self._all)].addresses
        address = addresses[-1 if verb == "sub" else 0]
        flags = [*self._load.flags(self._system, lane), *self._lab.timing]
        return host.start(self._lab.benchmark(self._system), verb, address, *flags, env=KEEP_MEMORY)

    def start_receivers(self, host: Host, verb: str) -> list[Process]:
        lanes = range(self._load.lane_count)
        receivers = [self.start_client(host, verb, lane) for lane in lanes]
        for receiver in receivers:
            receiver.await_log()
        return receivers


def fan_out(lab: Lab, system: str, route: str, load: Load) -> Figures:
    """The rate is the slowest subscriber's over all topics or, with none, the publishers'."""
    brokers = Brokers(lab, system, route, load)
    subscribers = [brokers.start_receivers(lab.client(n), "sub") for n in range(load.subscribers)]
    spare_hosts = max(1, len(lab.hosts) - 1 - load.subscribers)
    publishers = [
        brokers.start_client(lab.client(load.subscribers + lane % spare_hosts), "pub", lane)
        for lane in range(load.lane_count)
    ]
    broker_cpu, *subscriber_cpu = lab.cpu_percents(brokers.processes, *subscribers)
    sent = sum(publisher.figures()["sent_per_s"] for publisher in publishers)
    received = [sum(lane.figures()["messages_per_s"] for lane in each) for each in subscribers]
    return load.rates(min(received, default=sent)) | {
        "broker_cpu_percent": broker_cpu,
        "subscriber_cpu_percent": fmean(subscriber_cpu or [0]),
    }


def echoes(lab: Lab, system: str, route: str, load: Load) -> Figures:
    brokers = Brokers(lab, system, route, load)
    brokers.start_receivers(lab.client(1), "echo")
    pings = [brokers.start_client(lab.client(), "ping", lane) for lane in range(load.lane_count)]
    lanes = [ping.figures() for ping in pings]
    figures = {name: median(lane[name] for lane in lanes) for name in ("median_us", "p90_us")}
    return figures | load.rates(sum(lane["messages_per_s"] for lane in lanes))


Run = Callable[[Lab, str, str, Load], Figures]


def systems(run: Run, transport: str, load: Load) -> list[Trial]:
    ours = trial("RBMQ", run, "rbmq", transport, load)
    return [ours, *(trial(peer, run, peer.lower(), "tcp", load) for peer in PEERS)]


def row(name: str, metric: Metric, trials: list[Trial], values: str | None, where: str) -> Row:
    published = Published(values, f"Hoang 2019, {where}") if values else None
    name = name.replace(MIXED, "rdma/from-tcp")  # The part "rdma" says that it needs a device.
    return Row(name, metric, trials[0], trials[1:], published=published)


def size_rows(name: str, route: str, scale: float, counts: tuple[int, ...]) -> list[Row]:
    stated = {
        ("tcp", 0): "at the best sizes, Redis 23% above RBMQ and 36% above RabbitMQ",
        ("tcp", 4): "at the best sizes, RBMQ 1.9 x RabbitMQ, and Redis 18% above RBMQ",
        (MIXED, 4): "at the best sizes, RBMQ 1.3 x Redis and 2.8 x RabbitMQ",
        ("rdma", 0): "at the best sizes, RBMQ 1.7 x Redis and 2.3 x RabbitMQ",
        ("rdma", 4): "at the best sizes, RBMQ 1.7 x Redis and 3.7 x RabbitMQ",
    }
    return [
        row(
            f"{name}/{route}/1to{subscribers}/{size_name(size)}",
            RATE,
            systems(fan_out, route, Load(scale, size, subscribers)),
            stated.get((route, subscribers)) if size == SIZES[0] else None,
            "4.5.2",
        )
        for subscribers in counts
        for size in SIZES
    ]


def by_size(transport: str, scale: float) -> list[Row]:
    return size_rows("rbmq-size", transport, scale, (0, 1, 2, 4))


def mixed(_: str, scale: float) -> list[Row]:
    return size_rows("rbmq-mixed", MIXED, scale, (1, 2, 4))


def routes(transport: str) -> list[str]:
    return [MIXED, transport] if transport == "rdma" else [transport]


def by_subscribers(transport: str, scale: float) -> list[Row]:
    """Each system against itself with no subscriber."""
    stated = {("tcp", 1): 44, ("tcp", 4): 21, (MIXED, 4): 31, ("rdma", 1): 61, ("rdma", 4): 20}
    stated |= {("redis", 1): 48, ("redis", 4): 20, ("rabbitmq", 4): 12}
    rows = []
    for name in (*routes(transport), *map(str.lower, PEERS)):
        system, route = ("rbmq", name) if name in routes(transport) else (name, "tcp")
        alone = trial("no subscriber", fan_out, system, route, Load(scale, 32, 0))
        for count in (1, 2, 3, 4):
            trials = [trial(system, fan_out, system, route, Load(scale, 32, count)), alone]
            values = f"a ratio of 0.{stated[name, count]}" if (name, count) in stated else None
            rows.append(row(f"rbmq-fanout/{name}/1to{count}", RATE, trials, values, "4.5.2"))
    return rows


def broker_cpu(transport: str, scale: float) -> list[Row]:
    stated = {"tcp": 63.0, MIXED: 29.2, "rdma": 9.6}
    load = Load(scale, 8 * KIB, subscribers=4, lanes=10, rate=50_000)
    return [
        row(
            f"rbmq-broker-cpu/{route}/8KiB",
            BROKER_CPU,
            systems(fan_out, route, load),
            f"{stated[route]}% RBMQ, 55.3% Redis, 94.0% RabbitMQ, of 10 cores",
            "Table 4.1",
        )
        for route in routes(transport)
    ]


def subscriber_cpu(transport: str, scale: float) -> list[Row]:
    """The published subscriber slept at once. Ours by default spins first."""
    ours = "negligible for" if transport == "rdma" else "17%"
    rows = []
    for wait in ("adaptive", "sleep"):
        for size in (size for size in SIZES if size <= 32 * KIB):
            load = Load(scale, size, lanes=10, rate=50_000)
            trials = systems(fan_out, transport, load)
            trials[0] = systems(fan_out, transport, replace(load, sleeps=wait == "sleep"))[0]
            name = f"rbmq-subscriber-cpu/{transport}/{wait}/{size_name(size)}"
            values = f"{ours} RBMQ, 26% Redis, 22% RabbitMQ, of 8 cores" * (size == 32 * KIB)
            rows.append(row(name, SUBSCRIBER_CPU, trials, values, "4.5.3"))
    return rows


def latency(transport: str, scale: float) -> list[Row]:
    stated = {
        ("tcp", 100): "187 RBMQ, 149 Redis, 422 RabbitMQ",
        ("tcp", 200): "241 RBMQ, 225 Redis, 519 RabbitMQ",
        ("rdma", 100): "79 RBMQ, 149 Redis, 422 RabbitMQ",
        ("rdma", 200): "159 RBMQ (47 when polling), 225 Redis, 519 RabbitMQ",
    }
    return [
        row(
            f"rbmq-latency/{transport}/{thousands}k",
            MEDIAN_LATENCY,
            # The echoes are half of the messages.
            systems(echoes, transport, Load(scale, 32, lanes=10, rate=500 * thousands)),
            stated[transport, thousands],
            "4.5.4",
        )
        for thousands in (100, 200)
    ]


def at_fixed_rate(name: str, title: str, make: Callable[[str, float], list[Row]]) -> Preset:
    """Adds rows of the rates reached, since a system that falls behind does less work."""

    def reached(found: Row) -> Row:
        group, _, last = found.name.rpartition("/")
        return replace(found, name=f"{group}/reached/{last}", metric=REACHED, published=None)

    def rows(transport: str, scale: float) -> list[Row]:
        found = make(transport, scale)
        return [*found, *map(reached, found)]

    return Preset(name, title, rows)


def presets() -> list[Preset]:
    return [
        Preset("rbmq-size", "Throughput by message size, with 0 to 4 subscribers", by_size),
        Preset("rbmq-mixed", "The same, in over tcp:// and out over rdma://", mixed),
        Preset("rbmq-fanout", "Throughput against that with no subscriber", by_subscribers),
        at_fixed_rate("rbmq-broker-cpu", "The broker's CPU at 50,000 messages/s", broker_cpu),
        at_fixed_rate("rbmq-subscriber-cpu", "A subscriber's CPU at that rate", subscriber_cpu),
        at_fixed_rate("rbmq-latency", "Round trips at 100,000 and 200,000 messages/s", latency),
    ]

"""Nessie's published experiments: a node and a client on every host, in each of three modes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from runner.lab import Figures, Lab, Process, UnavailableError, Word
from runner.model import (
    BANDWIDTH,
    GIB,
    KIB,
    MIB,
    Metric,
    Preset,
    Published,
    Row,
    Trial,
    size_name,
    trial,
)
from runner.tables.nessie import serve

SIZES = [256 << shift for shift in range(10)]
MODES = ("client", "server", "hybrid")

KEY_BYTES = 128
DATA_PER_NODE, MEMORY_PER_NODE = 20 * GIB, 30 * GIB
CACHED_SHARE = 0.005
# The published index is 40% full. A node sizes its own to be 85% full at --keys.
INDEX_ROOM = 0.85 / 0.4
SLOWEST_LOADING = 5 * MIB  # Bytes a second.

GOODPUT = replace(BANDWIDTH, unit="MB/s", scale=1e6)
CPU = Metric("cpu_percent", "% of a core on each host", lower_is_better=True)


@dataclass(frozen=True)
class Load:
    transport: str
    scale: float
    size: int = 16 * KIB
    gets: int = 90
    zipf: float = 0
    spinners_per_core: float = 0
    share_of_peak: float = 1

    @property
    def keys_per_node(self) -> int:
        return max(16, round(self.scale * DATA_PER_NODE / (self.size + KEY_BYTES)))

    @property
    def memory(self) -> int:
        return round(self.scale * MEMORY_PER_NODE) + 32 * MIB


def start_nodes(lab: Lab, load: Load) -> tuple[list[str], list[Process]]:
    for host in lab.hosts:
        nodes_there = sum(other.facts["boot"] == host.facts["boot"] for other in lab.hosts)
        if (needed := 1.2 * nodes_there * load.memory) > host.facts["memory_bytes"]:
            raise UnavailableError(f"it needs {needed / GIB:.0f} GiB on {host.name}; lower --scale")
    addresses = [host.address(load.transport) for host in lab.hosts]
    flags: list[Word] = ["--peers", ",".join(addresses), "--memory", load.memory]
    flags += ["--keys", round(INDEX_ROOM * load.keys_per_node)]
    flags += ["--no-shortcut"] * (len(addresses) == 1)  # Or nothing would cross the transport.
    nodes = [
        serve(host, lab, address, *flags)
        for host, address in zip(lab.hosts, addresses, strict=True)
    ]
    for node in nodes:
        node.await_log("listening on")
    return addresses, nodes


def start_clients(lab: Lab, load: Load, addresses: list[str], *more: Word) -> list[Process]:
    """Returns once all have loaded their share and met."""
    keys = load.keys_per_node * len(addresses)
    flags: list[Word] = ["--keys", keys, "--key-size", KEY_BYTES, "--size", load.size]
    flags += ["--gets", load.gets, "--zipf", load.zipf, "--hosts", len(addresses), *lab.timing]
    if "--cache=0" not in more:
        flags += ["--cache", round(CACHED_SHARE * keys * (load.size + KEY_BYTES))]
    program = lab.command("nessie-bench")
    clients = [
        host.start(
            program, address, "--host", number, "--threads", min(host.cores, 256), *flags, *more
        )
        for number, (host, address) in enumerate(zip(lab.hosts, addresses, strict=True))
    ]
    for client in clients:
        client.await_log(timeout=lab.settings.patience + load.memory / SLOWEST_LOADING)
    return clients


def combine(clients: list[Process]) -> Figures:
    """Rates add up. The rest are means, weighted by each host's operations."""
    parts = [client.figures() for client in clients]

    def total(name: str) -> float:
        having = [part for part in parts if name in part]
        if name.endswith("_per_s"):
            return sum(part[name] for part in having)
        weight = sum(part["operations"] for part in having)
        return sum(part[name] * part["operations"] for part in having) / weight

    return {name: total(name) for part in parts for name in part}


def spread(lab: Lab, load: Load, *flags: str) -> Figures:
    addresses, nodes = start_nodes(lab, load)
    clients = start_clients(lab, load, addresses, "--load", *flags)
    if load.share_of_peak < 1:
        rate = load.share_of_peak * combine(clients)["operations_per_s"] / len(addresses)
        clients = start_clients(lab, load, addresses, "--rate", math.ceil(rate), *flags)
    for host in lab.hosts:
        if count := math.ceil(load.spinners_per_core * host.cores):
            spin = f"for _ in $(seq {count}); do while :; do :; done & done; wait"
            host.start("timeout", lab.settings.patience, "sh", "-c", spin)
    cpu = fmean(lab.cpu_percents(*zip(nodes, clients, strict=True)))
    return combine(clients) | {"cpu_percent": cpu}


def in_modes(load: Load, modes: Sequence[str] = MODES) -> list[Trial]:
    return [trial(mode, spread, load, "--mode", mode) for mode in modes]


def row(name: str, metric: Metric, trials: list[Trial], values: str | None, where: str) -> Row:
    published = Published(values, f"Cassell 2019, {where}") if values else None
    return Row(name, metric, trials[0], trials[1:], published=published)


def by_size(transport: str, scale: float) -> list[Row]:
    stated = {
        (50, 2 * KIB): "client 30% below server",
        (50, 8 * KIB): "client passes server from here",
        (50, 128 * KIB): "client about 70% above server",
        (90, 16 * KIB): "client equal to server",
        (99, 16 * KIB): "client equal to server",
    }
    return [
        row(
            f"nessie-size/{transport}/{gets}-gets/{size_name(size)}",
            GOODPUT,
            in_modes(Load(transport, scale, size, gets)),
            stated.get((gets, size)),
            "4.6.2",
        )
        for gets in (50, 90, 99)
        for size in SIZES
    ]


# Mean microseconds in the order of MODES, for values of 2 KiB to 128 KiB.
STATED_LATENCIES = {
    "get": [
        (19, 27, 46, 86, 172, 391, 811),
        (25, 43, 82, 184, 412, 875, 1732),
        (24, 47, 109, 231, 524, 1193, 2455),
    ],
    "put": [
        (61, 83, 133, 233, 447, 858, 1533),
        (25, 41, 77, 171, 381, 816, 1602),
        (42, 42, 69, 129, 271, 709, 1388),
    ],
}


def latencies(transport: str, scale: float) -> list[Row]:
    return [
        row(
            f"nessie-latency/{transport}/{verb}/{size_name(size)}",
            Metric(f"{verb}_mean_us", "us", lower_is_better=True),
            in_modes(Load(transport, scale, size, gets=50)),
            ", ".join(f"{value} {mode}" for value, mode in zip(values, MODES, strict=True)),
            "Table 4.2",
        )
        for verb, lines in STATED_LATENCIES.items()
        for size, *values in zip(SIZES[3:], *lines, strict=True)
    ]


def by_skew(transport: str, scale: float) -> list[Row]:
    stated = {
        (50, 128 * KIB): "client over 50% above server, for large values",
        (99, 128 * KIB): "client over 40% above server, for large values",
    }
    return [
        row(
            f"nessie-skew/{transport}/{gets}-gets/{size_name(size)}",
            GOODPUT,
            in_modes(Load(transport, scale, size, gets, zipf=0.99), MODES[:2]),
            stated.get((gets, size)),
            "4.6.2",
        )
        for gets in (50, 90, 99)
        for size in SIZES
    ]


def by_option(transport: str, scale: float) -> list[Row]:
    off = ["--no-multiple-reads", "--cache=0", "--no-filter-bits"]
    steps = {"+ multiple reads": [], "+ cache": off[:1], "+ filter bits": off[:2], "basic": off}
    rows = []
    for gets, gain in ((50, 60), (99, 90)):
        load = Load(transport, scale, gets=gets, zipf=0.99)
        *improved, basic = (trial(s, spread, load, "--mode", "client", *steps[s]) for s in steps)
        for each in reversed(improved):
            name = f"nessie-options/{transport}/{gets}-gets/{each.system[2:].replace(' ', '-')}"
            stated = f"{gain}% above basic, with all options" if each is improved[0] else None
            rows.append(row(name, GOODPUT, [each, basic], stated, "4.6.2"))
    return rows


def by_contention(transport: str, scale: float) -> list[Row]:
    stated = {
        0.0: ("client equal to server, hybrid slightly lower", "4.6.1"),
        2.0: ("client more than twice server, under contention", "4.8"),
    }
    return [
        row(
            f"nessie-contention/{transport}/{spinners:g}-per-core",
            GOODPUT,
            in_modes(Load(transport, scale, spinners_per_core=spinners)),
            *stated.get(spinners, ("", "")),
        )
        for spinners in (0, 0.25, 0.5, 1, 2)
    ]


def per_request(transport: str, scale: float) -> list[Row]:
    measures = {
        "operations": Metric("network_operations_each", "each", lower_is_better=True),
        "batches": Metric("network_batches_each", "each", lower_is_better=True),
        "bytes": Metric("network_bytes_each", "KiB each", KIB, lower_is_better=True),
    }
    stated = {
        ("operations", "get"): "client at least 1; server 2, the reply included",
        ("operations", "put"): "client at least 6; server and hybrid 2, the reply included",
        ("bytes", "get"): "client similar to server",
        ("bytes", "put"): "client far below server and hybrid",
    }
    return [
        row(
            f"nessie-requests/{transport}/{measure}/{verb}",
            metric,
            in_modes(Load(transport, scale, gets=gets)),
            stated.get((measure, verb)),
            "4.6.2",
        )
        for measure, metric in measures.items()
        for verb, gets in (("get", 100), ("put", 0))
    ]


def by_load(transport: str, scale: float) -> list[Row]:
    stated = {
        20: "100 W client, 113 W server, 81 W idle: 41% less above idle",
        80: "121 W client, 130 W server, 81 W idle: 18% less above idle",
        100: "about 139 W in every mode",
    }
    return [
        row(
            f"nessie-load/{transport}/{percent}-percent",
            CPU,
            in_modes(Load(transport, scale, share_of_peak=percent / 100)),
            stated.get(percent),
            "4.6.3",
        )
        for percent in (5, 20, 40, 60, 80, 100)
    ]


def presets() -> list[Preset]:
    return [
        Preset("nessie-size", "Goodput by value size, mix and mode", by_size),
        Preset("nessie-latency", "Mean latency by value size and mode", latencies),
        Preset("nessie-skew", "Goodput with Zipf keys, by value size and mix", by_skew),
        Preset("nessie-options", "What each option adds, with Zipf keys", by_option),
        Preset("nessie-contention", "Goodput beside processes that spin", by_contention),
        Preset("nessie-requests", "Operations and bytes for each request", per_request),
        Preset("nessie-load", "CPU at part of the peak load, in place of energy", by_load),
    ]

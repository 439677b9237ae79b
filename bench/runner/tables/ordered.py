"""Nessie's tables beside LMDB, a sorted set and etcd, and its selector beside the fixed modes."""

import signal
from dataclasses import dataclass

from runner.lab import Figures, Lab, Process, Word
from runner.model import GIB, MIB, Metric, Row, Trial, trial
from runner.redis_peers import PROGRAMS, start_server
from runner.tables.nessie import NODE_CPU, RATE, serve
from runner.tables.resilience import start_etcd

KEYS = 10_000_000
BYTES_PER_KEY = 400
LOADING_S = 1800
LOAD_RATE = Metric("loaded_per_s", "k/s", 1e3)
ADAPTATION = Metric("adapts_ms", "ms", lower_is_better=True)

MIXES: dict[str, tuple[Word, ...]] = {
    "get": ("--gets", 100),
    "scan": ("--scans", 100),
    "ycsb-e": ("--workload", "e"),
    "put": ("--gets", 0, "--threads", 8),
}


@dataclass(frozen=True)
class Data:
    """`system` is one of Nessie's transports, or a peer."""

    system: str
    keys: int = KEYS
    shuffled: bool = False
    durable: bool = False
    # Inserts change the table, so they get one of their own.
    grows: bool = False


@dataclass(frozen=True)
class Loaded:
    address: str
    keys: int
    server: Process | None
    figures: Figures


def start_bench(
    lab: Lab, address: str, keys: int, *flags: Word, core: int | None = None
) -> Process:
    program = lab.command("nessie-bench")
    return lab.start(program, address, "--table", "t", "--keys", keys, *flags, core=core)


def start_system(lab: Lab, data: Data, keys: int) -> tuple[str, Process | None]:
    if data.system == "LMDB":
        return f"lmdb://{lab.scratch}", None
    if data.system == "etcd":
        etcd, url = start_etcd(lab, "--max-txn-ops", 2048, "--quota-backend-bytes", 8 * GIB)
        etcd.stop_signal = signal.SIGKILL
        return url.replace("http:", "etcd:"), etcd
    if data.system in PROGRAMS:
        server, port = start_server(lab, PROGRAMS[data.system])
        return f"redis://127.0.0.1:{port}", server
    address = lab.address(data.system)
    flags: list[Word] = ["--no-shortcut", "--memory", keys * BYTES_PER_KEY + 64 * MIB]
    if data.durable:
        flags += ["--data-dir", lab.scratch / "data"]
    node = serve(lab.here, lab, address, *flags)
    node.await_log("listening on")
    return address, node


def load(lab: Lab, data: Data) -> Loaded:
    """The table lasts for the whole run, since filling it takes a minute or more."""

    def start(kept: Lab) -> Loaded:
        few = lab.settings.smoke or lab.settings.in_guest
        keys = min(data.keys, 2000) if few else data.keys
        address, server = start_system(kept, data, keys)
        flags = ["--load", "--gets=100", "--duration=1ms", *["--shuffle"] * data.shuffled]
        return Loaded(
            address, keys, server, start_bench(kept, address, keys, *flags).figures(LOADING_S)
        )

    return lab.keep(str(data), start)


def measure(lab: Lab, data: Data, mix: str) -> Figures:
    table = load(lab, data)
    # A new process must first map the pages, which LMDB's would pay for.
    warm_up = 0 if lab.settings.smoke else max(lab.settings.warm_up, 2)
    timing: list[Word] = ["--warm-up", f"{warm_up * 1000:.0f}ms", *lab.timing[2:]]
    client = start_bench(lab, table.address, table.keys, *MIXES[mix], *timing)
    client.await_log()
    cpu = lab.cpu_percents([table.server])[0] if table.server else 0
    return table.figures | client.figures() | {"node_cpu_percent": cpu}


def under_load(lab: Lab, transport: str, condition: str, mix: str, mode: str) -> Figures:
    """The node has one core, and the client the other. A fresh node starts each run alike."""
    keys = 2000 if lab.settings.smoke or lab.settings.in_guest else 100_000
    address = lab.address(transport)
    node = lab.start(
        lab.command("nessie"),
        "serve",
        "--listen",
        address,
        "--no-shortcut",
        "--memory=256M",
        core=0,
    )
    node.stop_signal = signal.SIGKILL
    node.await_log("listening on")
    start_bench(lab, address, keys, "--load", "--gets=100", "--duration=1ms").figures()
    patience = lab.settings.patience
    if condition == "saturated":
        # Long scans cost the node far more than their caller.
        others: list[Word] = [
            "--mode=server",
            "--scans=100",
            "--threads=4",
            f"--duration={patience:.0f}s",
        ]
        start_bench(lab, address, keys, *others, core=0).await_log()
    if condition == "preempted":
        for _ in range(2):
            lab.start("timeout", patience, "sh", "-c", "while :; do :; done", core=0)
    flags = [*MIXES[mix], "--mode", mode, *lab.timing]
    if mix == "get" and condition == "spike":
        flags += ["--spike", 4]
    return start_bench(lab, address, keys, *flags, core=1).figures()


def of(system: str, mix: str, shuffled: bool = False, durable: bool = False) -> Trial:
    data = Data(system, shuffled=shuffled, durable=durable, grows=mix == "ycsb-e")
    return trial("Nessie" if system in ("shm", "tcp") else system, measure, data, mix)


def peer_rows() -> list[Row]:
    rows = []
    for order, shuffled in (("sorted", False), ("shuffled", True)):
        for mix, target in (("get", 0.9), ("scan", 0.7)):
            ours, lmdb = of("shm", mix, shuffled), of("LMDB", mix, shuffled)
            rows.append(Row(f"tables/shm/{order}/{mix}", RATE, ours, [lmdb], target))
            rows.append(Row(f"tables/shm/{order}/{mix}/node-cpu", NODE_CPU, ours, limit=1))
        rows.append(Row(f"tables/shm/{order}/load", LOAD_RATE, ours, [lmdb]))
    ours = of("shm", "put", durable=True)
    return [
        *rows,
        Row("tables/durable/put", RATE, ours, [of("LMDB", "put")], 3),
        Row("tables/valkey/get", RATE, of("tcp", "get"), [of("Valkey", "get")], 1.5),
        Row("tables/valkey/scan", RATE, of("tcp", "scan"), [of("Valkey", "scan")], 1.5),
        Row("tables/etcd/get", RATE, of("tcp", "get"), [of("etcd", "get")], 10),
        Row("tables/etcd/scan", RATE, of("tcp", "scan"), [of("etcd", "scan")], 10),
        Row("tables/ycsb-e", RATE, of("tcp", "ycsb-e"), [of("Valkey", "ycsb-e")]),
    ]


def selector_rows() -> list[Row]:
    rows = []
    for transport in ("shm", "tcp", "rdma"):
        for condition in ("idle", "saturated", "preempted"):
            for mix in ("get", "scan"):
                auto, *fixed = (
                    trial(mode, under_load, transport, condition, mix, mode)
                    for mode in ("auto", "client", "server")
                )
                rows.append(Row(f"selector/{transport}/{condition}/{mix}", RATE, auto, fixed, 0.95))
    spike = trial("auto", under_load, "rdma", "spike", "get", "auto")
    return [*rows, Row("selector/rdma/adapts", ADAPTATION, spike, limit=100)]


def rows() -> list[Row]:
    return peer_rows() + selector_rows()

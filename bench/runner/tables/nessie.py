"""Nessie beside Redis, memcached and memcpy, and its modes and options beside one another."""

import signal
import time
from dataclasses import dataclass, replace

from runner.brokers import start_memcached, start_peer
from runner.lab import Figures, Host, Lab, Process, Word
from runner.model import BANDWIDTH, KIB, MIB, Metric, Row, Trial, size_name, trial
from runner.namespaces import wire_up

RATE = Metric("operations_per_s", "k/s", 1e3)
TRAFFIC = Metric("network_bytes_each", "KiB/op", KIB, lower_is_better=True)
NODE_CPU = Metric("node_cpu_percent", "% of a core", lower_is_better=True)
FIXED_MODES = ("client", "hybrid", "server")
HOSTS = 4


@dataclass(frozen=True)
class Mix:
    size: int
    keys: int
    gets: int
    batch: int = 1
    threads: int = 1
    zipf: float = 0

    def sized_for(self, lab: Lab) -> "Mix":
        """A smoke test and the guest take a few keys."""
        small = lab.settings.smoke or lab.settings.in_guest
        return replace(self, keys=min(self.keys, max(16, MIB // self.size))) if small else self

    @property
    def memory(self) -> int:
        return self.keys * (self.size + 64) * 3 // 2 + 32 * MIB


def start_client(
    lab: Lab,
    address: str,
    mix: Mix,
    *flags: Word,
    via: tuple[Word, ...] = (),
    on: Host | None = None,
) -> Process:
    shape = [word for name, value in vars(mix).items() for word in (f"--{name}", value)]
    return (on or lab.client()).start(
        *via, lab.command("nessie-bench"), address, "--load", *shape, *lab.timing, *flags
    )


def serve(host: Host, lab: Lab, address: str, *flags: Word, via: tuple[Word, ...] = ()) -> Process:
    """Starts a node. It is killed at the end, since on SIGTERM it would stay for its keys."""
    node = host.start(*via, lab.command("nessie"), "serve", "--listen", address, *flags)
    node.stop_signal = signal.SIGKILL
    return node


def start_node(
    lab: Lab,
    address: str,
    mix: Mix,
    *flags: Word,
    via: tuple[Word, ...] = (),
    on: Host | None = None,
) -> Process:
    room: list[Word] = ["--memory", mix.memory, "--keys", mix.keys]
    node = serve(on or lab.server, lab, address, *room, *flags, via=via)
    node.await_log("listening on")
    return node


def nessie(lab: Lab, transport: str, mix: Mix, *flags: str, spinners: int = 0) -> Figures:
    mix, address = mix.sized_for(lab), lab.server.address(transport)
    node = start_node(lab, address, mix, "--no-shortcut")
    client = start_client(lab, address, mix, *flags)
    client.await_log()
    for _ in range(spinners):
        lab.start("timeout", lab.settings.patience, "sh", "-c", "while :; do :; done")
    began, used = time.monotonic(), node.cpu_seconds()
    figures = client.figures()
    share = (node.cpu_seconds() - used) / (time.monotonic() - began)
    return {**figures, "node_cpu_percent": 100 * share}


def idle_node(lab: Lab, mix: Mix) -> Figures:
    mix, address = mix.sized_for(lab), lab.address("shm")
    node = start_node(lab, address, mix)
    start_client(lab, address, mix).figures()
    seconds, used = 2 * lab.settings.seconds, node.cpu_seconds()
    time.sleep(seconds)
    return {"node_cpu_percent": 100 * (node.cpu_seconds() - used) / seconds}


def redis(lab: Lab, mix: Mix) -> Figures:
    address = start_peer(lab, "redis").addresses[0].replace("tcp:", "redis:")
    return start_client(lab, address, mix.sized_for(lab)).figures()


def memcached(lab: Lab, mix: Mix) -> Figures:
    # Without -R it would turn to other connections after every 20 requests.
    flags: list[Word] = ["-m", 2 * mix.memory // MIB, "-I", "2m", "-R", 4096]
    address = start_memcached(lab, *flags).addresses[0]
    return start_client(lab, address, mix.sized_for(lab)).figures()


def memcpy(lab: Lab, mix: Mix) -> Figures:
    return start_client(lab, "memcpy://", mix.sized_for(lab)).figures()


def cluster(lab: Lab, mix: Mix, mode: str) -> Figures:
    mix, hosts = mix.sized_for(lab), wire_up(lab, HOSTS)
    addresses = [f"tcp://{host.ip}:7500" for host in hosts]
    share = replace(mix, keys=mix.keys // 2)
    for host, address in zip(hosts, addresses, strict=True):
        start_node(lab, address, share, "--peers", ",".join(addresses), via=host.via)
    # Without the cache, so that the gain is that of placement alone.
    flags: list[Word] = ["--mode", mode, "--cache", 0, "--hosts", HOSTS]
    if not lab.settings.smoke:  # Long enough for starting and ending not to count.
        lab.settings = replace(lab.settings, seconds=max(2, lab.settings.seconds))
    clients = [
        start_client(lab, addresses[number], mix, *flags, "--host", number, via=host.via)
        for number, host in enumerate(hosts)
    ]
    for client in clients:
        client.await_log()
    began, before = time.monotonic(), sum(host.bytes_sent() for host in hosts)
    # So many threads on few cores do not start together, so their own rates do not add up.
    operations = sum(client.figures()["operations"] for client in clients)
    seconds = time.monotonic() - began
    sent = sum(host.bytes_sent() for host in hosts) - before
    return {"operations_per_s": operations / seconds, "network_bytes_each": sent / operations}


def in_mode(mode: str, transport: str, mix: Mix, spinners: int = 0) -> Trial:
    return trial(mode, nessie, transport, mix, "--mode", mode, spinners=spinners)


def peers(mix: Mix) -> list[Trial]:
    return [trial("Redis", redis, mix), trial("memcached", memcached, mix)]


def with_auto(
    name: str, metric: Metric, transport: str, mix: Mix, others: list[Trial], target: float | None
) -> list[Row]:
    """A row for the default mode, and one that holds it against the fixed modes."""
    ours = in_mode("auto", transport, mix)
    # Hybrid is the client for gets, and the server for puts.
    modes = FIXED_MODES if 0 < mix.gets < 100 else ("client", "server")
    fixed = [in_mode(mode, transport, mix) for mode in modes]
    return [
        Row(f"nessie/{transport}/{name}", metric, ours, others, target),
        Row(f"nessie/auto/{transport}/{name}", metric, ours, fixed, 0.9),
    ]


def single_node_rows() -> list[Row]:
    rows: list[Row] = []
    for verb, gets in (("get", 100), ("put", 0)):
        one = Mix(256, 1_000_000, gets)
        many, two = replace(one, batch=32), replace(one, threads=2)
        large = Mix(128 * KIB, 2048, gets)
        alone = replace(in_mode("auto", "shm", one), system="one thread")
        copy = [trial("memcpy" if gets else "memcpy+XXH3", memcpy, large)]
        rows += with_auto(f"256B/{verb}/batch", RATE, "shm", many, peers(many), 4 if gets else 2)
        rows += with_auto(f"256B/{verb}/single", RATE, "shm", one, peers(one), 50)
        rows += with_auto(f"256B/{verb}/threads", RATE, "shm", two, [alone], 1.8)
        rows += with_auto(f"128KiB/{verb}", BANDWIDTH, "shm", large, copy, 0.7)
        rows += with_auto(f"256B/{verb}/single", RATE, "tcp", one, peers(one), 1)
        rows += with_auto(f"256B/{verb}/batch", RATE, "tcp", many, peers(many), 2)
        rows += with_auto(f"128KiB/{verb}", BANDWIDTH, "tcp", large, peers(large), 1.5)
        rows.append(Row(f"nessie/cpu/{verb}", NODE_CPU, in_mode("auto", "shm", two)))
    large = Mix(128 * KIB, 2048, 0)
    from_heap = trial("auto", nessie, "tcp", large, "--heap")
    rows.append(Row("nessie/tcp/128KiB/put/heap", BANDWIDTH, from_heap, peers(large)))
    rows.append(
        Row("nessie/cpu/idle", NODE_CPU, trial("Nessie", idle_node, Mix(256, 1_000_000, 100)))
    )
    return rows


def paper_rows() -> list[Row]:
    mix = Mix(16 * KIB, 16384, 90)
    busy = {mode: in_mode(mode, "shm", mix, spinners=2) for mode in ("auto", *FIXED_MODES)}
    mix = Mix(128 * KIB, 1024, 50, threads=16)
    wired = {mode: trial(mode, cluster, mix, mode) for mode in ("auto", *FIXED_MODES)}
    return [
        Row("nessie/contended", RATE, busy["client"], [busy["server"]], 5),
        Row("nessie/auto/contended", RATE, busy["auto"], [busy[m] for m in FIXED_MODES], 0.9),
        Row("nessie/cluster/rate", RATE, wired["client"], [wired["server"]], 1.7),
        Row("nessie/cluster/traffic", TRAFFIC, wired["client"], [wired["server"]], 0.55),
        Row("nessie/auto/cluster", RATE, wired["auto"], [wired[m] for m in FIXED_MODES], 0.9),
    ]


def option_rows() -> list[Row]:
    """What each option gives: all of them, against all but one."""
    mix = Mix(16 * KIB, 16384, 90, batch=8, zipf=0.99)
    switches = {
        "filter-bits": ["--no-filter-bits"],
        "cache": ["--cache=0"],
        "multiple-reads": ["--no-multiple-reads"],
        "all": ["--no-filter-bits", "--cache=0", "--no-multiple-reads"],
    }
    return [
        Row(
            f"nessie/option/{name}/{measure}",
            metric,
            in_mode("client", "tcp", mix),
            [trial("without", nessie, "tcp", mix, "--mode", "client", *flags)],
        )
        for name, flags in switches.items()
        for measure, metric in (("rate", RATE), ("traffic", TRAFFIC))
    ]


def mix_rows() -> list[Row]:
    rows = []
    for size, gets, zipf in ((256, 50, 0.99), (256, 99, 0.99), (16 * KIB, 90, 0), (MIB, 50, 0)):
        mix = Mix(size, min(100_000, 256 * MIB // size), gets, max(1, 8 * KIB // size), zipf=zipf)
        name = f"{size_name(size)}/{gets}-gets/{'zipf' if zipf else 'uniform'}"
        for transport in ("shm", "tcp"):
            ours = in_mode("auto", transport, mix)
            rows.append(Row(f"nessie/mix/{transport}/{name}", RATE, ours, peers(mix)))
    return rows


def encrypted_rows() -> list[Row]:
    """Without the cache, so that every get crosses the network."""

    def gets(transport: str, mix: Mix) -> Trial:
        patient = ("--timeout=1m", "--hello-timeout=1m")  # The guest's first handshake is slow.
        return trial(f"{transport}://", nessie, transport, mix, "--cache=0", *patient)

    one = Mix(256, 100_000, 100)
    return [
        Row(f"nessie/rdma/encrypted/{name}", RATE, gets("srdma", mix), [gets("rdma", mix)])
        for name, mix in (("single", one), ("batch", replace(one, batch=32)))
    ]


def rows() -> list[Row]:
    return single_node_rows() + paper_rows() + option_rows() + mix_rows() + encrypted_rows()


def cluster_rows(transport: str) -> list[Row]:
    """A node and a client on two hosts. The presets have a node on every host."""
    found = []
    for verb, gets in (("get", 100), ("put", 0)):
        one = Mix(256, 1_000_000, gets)
        for name, metric, mix in (
            (f"256B/{verb}/single", RATE, one),
            (f"256B/{verb}/batch", RATE, replace(one, batch=32)),
            (f"128KiB/{verb}", BANDWIDTH, Mix(128 * KIB, 2048, gets)),
        ):
            found += with_auto(name, metric, transport, mix, peers(mix), None)
    return found

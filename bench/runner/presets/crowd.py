"""What 16 nodes and 1,000 clients cost, for docs/scale.md. All of it runs on this machine."""

import contextlib
import http.client
import re
import signal
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from runner.brokers import start_rbmq
from runner.lab import LOOPBACK, Figures, Lab, Process, TrialError, Word
from runner.model import KIB, MIB, Metric, Preset, Row, Trial, trial
from runner.tables.nessie import serve
from runner.tables.resilience import await_moment, start_etcd
from runner.tables.rocketnet import tls_flags

NODES, CLIENTS, REDUNDANT_NODES = 16, 1000, 2
# A process gets 65,530 mappings, and a shm:// client of 16 nodes takes 50.
CLIENTS_IN_A_PROCESS = 250
SEGMENT_BYTES, SEGMENTS = 500_000, 3


@dataclass(frozen=True)
class Size:
    nodes: int
    clients: int


def footprint(process: Process) -> Figures:
    folder = Path(f"/proc/{process.pid}")
    kib = dict(re.findall(r"(\w+):\s+(\d+) kB", (folder / "status").read_text()))
    return {
        "descriptors": len(list((folder / "fd").iterdir())),
        "mappings": len((folder / "maps").read_text().splitlines()),
        "private_bytes": KIB * (int(kib["RssAnon"]) + int(kib["VmPTE"])),
        "shared_bytes": KIB * int(kib["RssShmem"]),
    }


def survey(lab: Lab, **groups: tuple[list[Process], int]) -> Figures:
    """The footprint and idle CPU of each group's processes together, divided by its number."""
    percents = lab.cpu_percents(*(processes for processes, _ in groups.values()))
    figures: Figures = {}
    for (name, (processes, share)), percent in zip(groups.items(), percents, strict=True):
        parts = [footprint(process) for process in processes]
        figures |= {f"{name}_{key}": sum(part[key] for part in parts) / share for key in parts[0]}
        figures[f"{name}_idle_percent"] = percent / share
    return figures


def network_flags(lab: Lab, transport: str) -> list[Word]:
    return [*tls_flags(lab), "--tls-ca", lab.certificate()[0]] if transport == "tls" else []


def gather_crowd(lab: Lab, clients: int, *words: Word) -> Process:
    crowd = lab.start(lab.benchmark("crowd"), *words, "--clients", clients)
    crowd.await_log()
    return crowd


def dismiss(crowd: Process) -> Figures:
    crowd.send(signal.SIGTERM)
    return crowd.figures()


def nessie(lab: Lab, transport: str, size: Size, *flags: str, etcd: bool = False) -> Figures:
    addresses = [lab.address(transport) for _ in range(size.nodes)]
    flags += ("--no-shortcut",)
    store: list[Word] = ["--peers", ",".join(addresses)]
    if etcd:
        store = ["--etcd", start_etcd(lab)[1], "--scheme", "srs:3,2", "--lease", "10s"]
        store += ["--data-nodes", size.nodes - REDUNDANT_NODES]
        store += ["--redundant-nodes", REDUNDANT_NODES]
    nodes: list[Process] = []
    for address in addresses:
        nodes.append(serve(lab.here, lab, address, "--memory", "64M", *store, *flags))
        nodes[-1].await_log("listening on")
    crowds = [
        gather_crowd(
            lab, min(CLIENTS_IN_A_PROCESS, size.clients - first), "nessie", addresses[0], *flags
        )
        for first in range(0, size.clients, CLIENTS_IN_A_PROCESS)
    ]
    time.sleep(2 * min(1, lab.settings.seconds))  # Leases go back, and then nothing is left to do.
    homes = nodes[:-REDUNDANT_NODES] if etcd else nodes
    figures = survey(lab, server=(homes, len(homes)), client=(crowds, size.clients))
    gets = [dismiss(crowd) for crowd in crowds]
    return figures | {key: statistics.median(each[key] for each in gets) for key in gets[0]}


def rbmq(lab: Lab, transport: str, size: Size) -> Figures:
    flags = [*network_flags(lab, transport), "--idle-after", "60s"]
    broker = start_rbmq(lab, [transport], *flags)
    words: list[Word] = ["rbmq", broker.addresses[0], "--topics", size.nodes, *flags]
    crowd = gather_crowd(lab, size.clients, *words)
    figures = survey(lab, server=([broker.process], 1), client=([crowd], size.clients))
    return figures | dismiss(crowd)


def ask(link: http.client.HTTPConnection, method: str, path: str, body: bytes = b"") -> bytes:
    """The body of the reply, or nothing if that is an error."""
    try:
        link.request(method, path, body or None)
        reply = link.getresponse()
        return reply.read() * (reply.status < http.HTTPStatus.BAD_REQUEST)
    except (OSError, http.client.HTTPException) as error:
        raise TrialError(f"{method} {path}: {error}") from error


def streams(lab: Lab, transport: str, size: Size) -> Figures:
    """One node ingests as many streams as there are nodes, and the others are edges."""
    address, ports = lab.address(transport), [lab.free_port() for _ in range(size.nodes)]
    flags = network_flags(lab, transport)
    nodes: list[Process] = []
    for port in ports:
        role = ["edge", address] if nodes else ["ingest", "--listen", address]
        nodes.append(
            lab.start(lab.command("rocketstreams"), *role, "--http", f"{LOOPBACK}:{port}", *flags)
        )
        nodes[-1].await_log("listening on http")

    with contextlib.ExitStack() as stack:

        def connect(port: int) -> http.client.HTTPConnection:
            link = http.client.HTTPConnection(LOOPBACK, port, timeout=lab.settings.patience)
            return stack.enter_context(contextlib.closing(link))

        def watch(viewer: http.client.HTTPConnection, stream: int) -> None:
            path = f"/cam{stream}/{SEGMENTS - 1}.ts"
            await_moment(lab, path, lambda: ask(viewer, "GET", path) == segment)

        encoder, segment = connect(ports[0]), b"v" * SEGMENT_BYTES
        entries = "".join(f"#EXTINF:2,\n{number}.ts\n" for number in range(SEGMENTS))
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n{entries}".encode()
        for stream in range(size.nodes):
            for number in range(SEGMENTS):
                ask(encoder, "PUT", f"/cam{stream}/{number}.ts", segment)
            ask(encoder, "PUT", f"/cam{stream}/index.m3u8", playlist)
        for viewer in range(size.clients):
            watch(connect(ports[1 + viewer % (size.nodes - 1)]), viewer % size.nodes)
        return survey(lab, server=(nodes[:1], 1), edge=(nodes[1:], size.nodes - 1))


def footprint_metrics(group: str, unit: str, scale: int) -> list[Metric]:
    return [
        Metric(f"{group}_descriptors", "", 1, lower_is_better=True),
        Metric(f"{group}_mappings", "", 1, lower_is_better=True),
        Metric(f"{group}_private_bytes", unit, scale, lower_is_better=True),
        Metric(f"{group}_shared_bytes", unit, scale, lower_is_better=True),
        Metric(f"{group}_idle_percent", "% of a core", lower_is_better=True),
    ]


def crowd_rows(_transport: str, scale: float) -> list[Row]:
    size = Size(max(3 + REDUNDANT_NODES, round(NODES * scale)), max(2, round(CLIENTS * scale)))
    server, client = (
        footprint_metrics("server", "MiB", MIB),
        footprint_metrics("client", "KiB", KIB),
    )
    gets = [Metric("round_trips", "", 1, True), Metric("median_us", "us", 1, True)]
    store = server + client + gets
    broker = [*server, *client, Metric("reach_all_us", "ms", 1000, True)]
    video = server + footprint_metrics("edge", "MiB", MIB)
    systems: dict[str, tuple[Trial, list[Metric]]] = {
        "nessie/shm": (trial("Nessie", nessie, "shm", size), store),
        "nessie/tcp": (trial("Nessie", nessie, "tcp", size), store),
        "nessie/quiet": (trial("Nessie", nessie, "tcp", size, "--stall-after", "60s"), store),
        "nessie/etcd": (trial("Nessie", nessie, "tcp", size, etcd=True), store),
    }
    for transport in ("shm", "tcp", "tls"):
        systems[f"rbmq/{transport}"] = (trial("RBMQ", rbmq, transport, size), broker)
    for transport in ("shm", "tcp"):
        systems[f"streams/{transport}"] = (trial("RocketStreams", streams, transport, size), video)
    return [
        Row(f"crowd/{name}/{metric.figure.replace('_', '-')}", metric, run)
        for name, (run, metrics) in systems.items()
        for metric in metrics
    ]


def presets() -> list[Preset]:
    title = "Ours: what 16 nodes and 1,000 clients cost"
    return [Preset("crowd", title, crowd_rows, seconds=3, warm_up=0.3, portable=False)]

"""How Nessie grows, what a key costs it and what it evicts, beside Redis and Valkey."""

import contextlib
import re
import signal
import time
from pathlib import Path

from runner.lab import Figures, Lab, Process, Word
from runner.model import KIB, MIB, Metric, Row, size_name, trial
from runner.redis_peers import both, start_server

RATE = Metric("puts_per_s", "k/s", 1e3)
PAUSE = Metric("longest_get_ms", "ms", lower_is_better=True)
BYTES = Metric("bytes_each", "B/key", lower_is_better=True)
HITS = Metric("hit_percent", "%")
STORED = Metric("stored_percent", "% of the keys")

GROWN_KEYS = 20_000_000
CACHED_KEYS = 1_000_000
# A key of 16 bytes and a value of 256 take a cell of 312 bytes and its side word.
KEYS_PER_BLOCK, BLOCK = 204, 64 * KIB
# A node gives back what it has committed ahead once that has been unused for some seconds.
SETTLING_SECONDS = 4
PATIENCE = 900


def scaled(lab: Lab, keys: int) -> int:
    return 4096 if lab.settings.smoke else keys


def start_node(lab: Lab, transport: str, *flags: Word) -> tuple[Process, str]:
    address = lab.address(transport)
    node = lab.start(lab.command("nessie"), "serve", "--listen", address, "--no-shortcut", *flags)
    node.stop_signal = signal.SIGKILL
    node.await_log("listening on")
    return node, address


def start_peer(lab: Lab, program: str) -> tuple[Process, str]:
    server, port = start_server(lab, program)
    return server, f"redis://127.0.0.1:{port}"


def footprint(server: Process) -> int:
    """Its private pages and those of its memory files, each once however often it is mapped."""
    folder = Path(f"/proc/{server.pid}")
    private = re.findall(r"RssAnon:\s*(\d+) kB", (folder / "status").read_text())
    files = {}
    for link in (folder / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if str(link.readlink()).startswith("/memfd:"):
                files[link.stat().st_ino] = 512 * link.stat().st_blocks
    return KIB * int(private[0]) + sum(files.values())


def fill(lab: Lab, address: str, keys: int, size: int) -> Figures:
    client = lab.start(lab.benchmark("memory"), "grow", address, "--keys", keys, "--size", size)
    return client.figures(PATIENCE)


def growing(lab: Lab, transport: str, sized_ahead: bool) -> Figures:
    keys = scaled(lab, GROWN_KEYS)
    sizes: list[Word] = ["--keys", keys, "--memory", 96 * keys + 32 * MIB] if sized_ahead else []
    return fill(lab, start_node(lab, transport, *sizes)[1], keys, 16)


def weigh(lab: Lab, server: Process, address: str, keys: int, size: int) -> Figures:
    keys, before = scaled(lab, keys), footprint(server)
    fill(lab, address, keys, size)
    time.sleep(0 if lab.settings.smoke else SETTLING_SECONDS)
    return {"bytes_each": max(footprint(server) - before, 1) / keys}


def nessie_bytes(lab: Lab, keys: int, size: int) -> Figures:
    return weigh(lab, *start_node(lab, "shm"), keys, size)


def peer_bytes(lab: Lab, program: str, keys: int, size: int) -> Figures:
    return weigh(lab, *start_peer(lab, program), keys, size)


def cached_keys(lab: Lab) -> int:
    return 40_000 if lab.settings.smoke else CACHED_KEYS


def request(lab: Lab, address: str, scan: bool) -> Figures:
    requests = 20_000 if lab.settings.smoke else 10 * CACHED_KEYS
    flags: list[Word] = ["--keys", cached_keys(lab), "--requests", requests]
    flags += ["--scan"] if scan else []
    return lab.start(lab.benchmark("memory"), "hits", address, *flags).figures(PATIENCE)


def nessie_hits(lab: Lab, scan: bool) -> Figures:
    memory = cached_keys(lab) // 10 // KEYS_PER_BLOCK * BLOCK
    return request(lab, start_node(lab, "shm", "--evict", "--memory", memory)[1], scan)


def peer_hits(lab: Lab, program: str, scan: bool) -> Figures:
    return request(lab, start_peer(lab, program)[1], scan)


def rows() -> list[Row]:
    table = []
    for transport in ("shm", "tcp"):
        ours = trial("Nessie", growing, transport, sized_ahead=False)
        ahead = trial("Nessie, sized ahead", growing, transport, sized_ahead=True)
        table.append(Row(f"memory/growing/{transport}/rate", RATE, ours, [ahead], 0.8))
        table.append(Row(f"memory/growing/{transport}/longest-get", PAUSE, ours, [ahead]))
    for keys, size in ((5_000_000, 16), (2_000_000, 256)):
        ours, peers = trial("Nessie", nessie_bytes, keys, size), both(peer_bytes, keys, size)
        table.append(Row(f"memory/resident/{size_name(size)}", BYTES, ours, peers, 1.0))
    for name, scan in (("zipf", False), ("zipf-and-scan", True)):
        ours, peers = trial("Nessie", nessie_hits, scan), both(peer_hits, scan)
        table.append(Row(f"memory/eviction/{name}/hits", HITS, ours, peers, 1.0))
        table.append(Row(f"memory/eviction/{name}/stored", STORED, ours, peers))
    return table

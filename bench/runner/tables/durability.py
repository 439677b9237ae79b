"""Nessie with a data directory beside Redis and Valkey, with the same sync on the same disk."""

import signal
import time
from dataclasses import replace

from runner.lab import Figures, Lab, Process, Word
from runner.model import MIB, Metric, Row, trial
from runner.redis_peers import both, start_server
from runner.tables.nessie import RATE, Mix, start_client
from runner.tables.redis import RATE as REQUEST_RATE
from runner.tables.redis import SECRET, Load, measure

START_TIME = Metric("start_s", "s", lower_is_better=True)
APPENDFSYNC = {"always": "always", "1s": "everysec"}
# Loading takes longer than a trial usually may.
PATIENCE_S = 600


def start_durable(lab: Lab, *flags: Word) -> Process:
    node = lab.start(lab.command("nessie"), "serve", "--data-dir", lab.scratch / "data", *flags)
    node.await_log("listening on", PATIENCE_S)
    return node


def logging(sync: str) -> list[Word]:
    return ["--appendonly", "yes", "--appendfsync", APPENDFSYNC[sync]]


def nessie_sets(lab: Lab, load: Load, sync: str) -> Figures:
    secret = lab.here.write("own-secret", SECRET)
    node = start_durable(lab, "--sync", sync, "--resp", "127.0.0.1:0", "--secret-file", secret)
    return measure(lab, node, node.await_log(r"Redis port listening on \S+:(\d+)"), load, "set")


def peer_sets(lab: Lab, program: str, load: Load, sync: str) -> Figures:
    server, port = start_server(lab, program, *logging(sync), password=lab.password_of(SECRET))
    server.stop_signal = signal.SIGKILL  # It would first finish rewriting its log.
    return measure(lab, server, str(port), load, "set")


def nessie_puts(lab: Lab, transport: str, mix: Mix) -> Figures:
    address = lab.address(transport)
    start_durable(lab, "--listen", address, "--no-shortcut")
    return start_client(lab, address, mix.sized_for(lab)).figures()


def peer_puts(lab: Lab, program: str, mix: Mix) -> Figures:
    server, port = start_server(lab, program, *logging("always"))
    server.stop_signal = signal.SIGKILL
    return start_client(lab, f"redis://127.0.0.1:{port}", mix.sized_for(lab)).figures()


def gets(lab: Lab, transport: str, mix: Mix, in_snapshot: bool) -> Figures:
    """A write every 50 ms gives the node a reason to begin each snapshot as the last one ends."""
    mix, address = mix.sized_for(lab), lab.address(transport)
    flags: list[Word] = ["--listen", address, "--no-shortcut", "--memory", mix.memory]
    if in_snapshot:
        flags += ["--data-dir", lab.scratch / "data", "--snapshot-every", "1ms"]
    node = lab.start(lab.command("nessie"), "serve", *flags, "--log-level", "debug")
    node.await_log("listening on")
    one_key: list[Word] = ["--keys", 1, "--key-size", 20, "--gets", 0, "--rate", 20]
    lab.start(lab.command("nessie-bench"), address, *one_key, "--duration", f"{PATIENCE_S}s")
    figures = start_client(lab, address, mix).figures(PATIENCE_S)
    if in_snapshot:
        node.await_log(r"wrote \S+snapshot")
    return figures


def fill(lab: Lab, address: str, mix: Mix) -> None:
    start_client(lab, address, mix).figures(PATIENCE_S)


def read_back(lab: Lab, address: str, mix: Mix) -> None:
    """Fails if any key that it draws is absent or wrong."""
    shape: list[Word] = ["--keys", mix.keys, "--size", mix.size, "--gets", 100, "--batch", 32]
    lab.start(lab.command("nessie-bench"), address, *shape, *lab.timing).figures()


def nessie_start(lab: Lab, mix: Mix) -> Figures:
    mix, address = mix.sized_for(lab), lab.address("shm")
    flags: list[Word] = ["--listen", address, "--memory", mix.memory + 64 * MIB]
    # Both sides start from a snapshot, which is what the peers load fastest.
    node = start_durable(lab, *flags, "--sync", "snapshot", "--snapshot-every", "1h")
    fill(lab, address, mix)
    node.send(signal.SIGTERM)
    node.output(PATIENCE_S)
    began = time.monotonic()
    start_durable(lab, *flags)
    seconds = time.monotonic() - began
    read_back(lab, address, mix)
    return {"start_s": seconds}


def peer_start(lab: Lab, program: str, mix: Mix) -> Figures:
    mix = mix.sized_for(lab)
    server, port = start_server(lab, program, "--save", "86400", "1", "--rdbcompression", "no")
    fill(lab, f"redis://127.0.0.1:{port}", mix)
    server.send(signal.SIGTERM)
    server.output(PATIENCE_S)
    lab.settings = replace(lab.settings, patience=PATIENCE_S)
    began = time.monotonic()
    _, port = start_server(lab, program)
    seconds = time.monotonic() - began
    read_back(lab, f"redis://127.0.0.1:{port}", mix)
    return {"start_s": seconds}


def rows() -> list[Row]:
    table = []
    for sync, rough_rate, target in (("always", 80_000, 1.2), ("1s", 160_000, 1.1)):
        load = Load(256, 1, 50_000, rough_rate)
        ours, peers = trial("Nessie", nessie_sets, load, sync), both(peer_sets, load, sync)
        table.append(Row(f"durability/redis/set/sync-{sync}", REQUEST_RATE, ours, peers, target))

    for clients in (1, 16):
        puts = Mix(256, 100_000, gets=0, batch=32, threads=clients)
        for transport, target in (("tcp", 2.0), ("shm", 3.0)):
            ours, peers = trial("Nessie", nessie_puts, transport, puts), both(peer_puts, puts)
            name = f"durability/puts/{transport}/batch-32/clients-{clients}"
            table.append(Row(name, RATE, ours, peers, target))

    reads = Mix(256, 500_000, gets=100, batch=32)
    for transport in ("tcp", "shm"):
        ours = trial("during snapshots", gets, transport, reads, True)
        without = trial("no data directory", gets, transport, reads, False)
        table.append(Row(f"durability/gets/{transport}/in-snapshot", RATE, ours, [without], 0.9))

    large = Mix(64, 10_000_000, gets=100, batch=32)
    ours, peers = trial("Nessie", nessie_start, large), both(peer_start, large)
    table.append(Row("durability/start/10M-keys", START_TIME, ours, peers, 0.5))
    return table

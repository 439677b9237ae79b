"""Nessie's Redis port beside Redis, under redis-benchmark."""

import csv
import secrets
from dataclasses import dataclass

from runner.brokers import start_redis
from runner.lab import Figures, Lab, Process, Word
from runner.model import Metric, Row, size_name, trial

RATE = Metric("requests_per_s", "k/s", 1e3)
SERVER_CPU = Metric("server_cpu_us", "us/request", lower_is_better=True)

# redis-benchmark takes a password only on its command line, which other users of this machine can
# see. So this table's servers, which listen on loopback, have one that opens nothing else.
SECRET = secrets.token_hex(32)


@dataclass(frozen=True)
class Load:
    size: int
    pipeline: int
    keys: int
    rough_rate: int  # redis-benchmark runs for a number of requests, and not for a time.


def benchmark(lab: Lab, port: str, load: Load, test: str, requests: int, pipeline: int) -> float:
    """Runs it with its usual 50 connections, and returns the requests a second."""
    flags: list[Word] = ["-t", test, "-n", requests, "-P", pipeline, "-d", load.size]
    keys = 16 if lab.settings.smoke else load.keys
    flags += ["-a", lab.password_of(SECRET)]
    client = lab.start(lab.peer("redis-benchmark"), "-p", port, "-r", keys, "--csv", *flags)
    return float(list(csv.DictReader(client.output().splitlines()))[-1]["rps"])


def measure(lab: Lab, server: Process, port: str, load: Load, test: str) -> Figures:
    # Keys are drawn at random, so five times their number leaves under 1% absent.
    filling = 200 if lab.settings.smoke else 5 * load.keys
    benchmark(lab, port, load, "set", filling, 32 if load.size < 1024 else 1)
    in_flight = 50 * load.pipeline
    requests = in_flight * max(2, round(load.rough_rate * lab.settings.seconds / in_flight))
    used = server.cpu_seconds()
    rate = benchmark(lab, port, load, test, requests, load.pipeline)
    return {"requests_per_s": rate, "server_cpu_us": 1e6 * (server.cpu_seconds() - used) / requests}


def nessie(lab: Lab, load: Load, test: str) -> Figures:
    flags = ["--resp", "127.0.0.1:0", "--secret-file", lab.here.write("own-secret", SECRET)]
    server = lab.start(lab.command("nessie"), "serve", *flags)
    return measure(lab, server, server.await_log(r"Redis port listening on \S+:(\d+)"), load, test)


def redis(lab: Lab, load: Load, test: str) -> Figures:
    port = lab.free_port()
    server = start_redis(lab, lab.here, port, password=lab.password_of(SECRET))
    server.await_log("Ready to accept connections")
    return measure(lab, server, str(port), load, test)


def rows() -> list[Row]:
    table = []
    for load, target in (
        (Load(256, 1, 50_000, 200_000), 1.0),
        (Load(256, 32, 50_000, 1_500_000), 1.2),
        (Load(128 << 10, 1, 500, 30_000), 1.2),
    ):
        for test in ("set", "get"):
            name = f"redis/{test}/{size_name(load.size)}/pipeline-{load.pipeline}"
            ours, peers = trial("Nessie", nessie, load, test), [trial("Redis", redis, load, test)]
            table.append(Row(f"{name}/rate", RATE, ours, peers, target))
            table.append(Row(f"{name}/cpu", SERVER_CPU, ours, peers, 1.0))
    return table

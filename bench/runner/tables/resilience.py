"""Nessie's schemes beside `none` and replicated Redis, and how soon a lost node is made good.

Each store has three data nodes and two redundant ones. All of it runs on this machine.
"""

import base64
import json
import re
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from runner.brokers import start_redis
from runner.lab import LOOPBACK, Figures, Lab, Process, TrialError, Word
from runner.model import BANDWIDTH, KIB, Metric, Row, Trial, trial
from runner.tables.nessie import RATE, Mix, start_client, start_node
from runner.web import fetch

DATA_NODES, REDUNDANT_NODES, LEASE_S = 3, 2, 2
PROTECTED = ("rep:3", "srs:3,2")
PER_CPU = Metric("operations_per_cpu_s", "k/CPU s", 1e3)
AFTER_EXPIRY = Metric("after_expiry_s", "s", lower_is_better=True)
AFTER_KILL = Metric("after_kill_s", "s", lower_is_better=True)
RESTORED = Metric("restored_bytes_per_s", "GB/s", 1e9)


def await_moment(lab: Lab, what: str, happened: Callable[[], bool], every: float = 0.01) -> float:
    deadline = time.monotonic() + lab.settings.patience
    while not happened():
        if time.monotonic() > deadline:
            raise TrialError(f"gave up waiting for {what}")
        time.sleep(every)
    return time.monotonic()


def start_etcd(lab: Lab, *flags: Word) -> tuple[Process, str]:
    """Also returns its URL."""
    url, peer = (f"http://{LOOPBACK}:{lab.free_port()}" for _ in range(2))
    etcd = lab.start(
        lab.peer("etcd"),
        *("--listen-client-urls", url, "--advertise-client-urls", url),
        *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
        *("--initial-cluster", f"default={peer}"),
        *("--heartbeat-interval", 50, "--election-timeout", 250),
        *flags,
    )
    etcd.await_log("ready to serve client requests")
    return etcd, url


class Store:
    """Its nodes take the roles in order. `scheme` is the default."""

    def __init__(
        self, lab: Lab, transport: str, scheme: str, mix: Mix, *flags: Word, spares: int = 0
    ) -> None:
        self.lab = lab
        self.etcd, self.url = start_etcd(lab)
        flags += ("--etcd", self.url, "--scheme", scheme, "--lease", f"{LEASE_S}s", "--no-shortcut")
        flags += ("--data-nodes", DATA_NODES, "--redundant-nodes", REDUNDANT_NODES)
        count = DATA_NODES + REDUNDANT_NODES + spares
        self.addresses = [lab.address(transport) for _ in range(count)]
        share = replace(mix, keys=mix.keys // 2)
        self.nodes = [start_node(lab, at, share, *flags, on=lab.here) for at in self.addresses]
        self.began = time.monotonic()

    def client(self, mix: Mix, *flags: Word) -> Process:
        return start_client(self.lab, self.addresses[-1], mix, *flags, on=self.lab.here)

    def load(self, mix: Mix) -> None:
        """Returns once a spare has been there long enough to act."""
        words: list[Word] = ["--load", "--keys", mix.keys, "--size", mix.size, "--duration", "1ms"]
        self.lab.start(self.lab.command("nessie-bench"), self.addresses[-1], *words).figures()
        time.sleep(max(0, self.began + LEASE_S - time.monotonic()))

    def ask_etcd(self, method: str, body: object) -> Any:
        return json.loads(fetch(f"{self.url}/v3/{method}", json.dumps(body).encode()))

    def lease_of(self, node: int) -> str:
        def encoded(text: str) -> str:
            return base64.b64encode(text.encode()).decode()

        members = "/nessie/nessie/members"
        span = {"key": encoded(members + "/"), "range_end": encoded(members + "0")}
        for pair in self.ask_etcd("kv/range", span)["kvs"]:
            if json.loads(base64.b64decode(pair["value"]))["address"] == self.addresses[node]:
                return str(pair["lease"])
        raise TrialError(f"etcd has no member at {self.addresses[node]}")


def healthy(lab: Lab, transport: str, scheme: str, mix: Mix, *flags: str) -> Figures:
    """`flags` are the nodes'. The CPU time is theirs and etcd's."""
    mix = mix.sized_for(lab)
    store = Store(lab, transport, scheme, mix, *flags)
    client = store.client(mix, "--cache", 0)
    client.await_log()
    [percent] = lab.cpu_percents([store.etcd, *store.nodes])
    figures = client.figures()
    return {**figures, "operations_per_cpu_s": figures["operations_per_s"] * 100 / percent}


def replicated_redis(lab: Lab, mix: Mix) -> Figures:
    """One WAIT for both replicas follows each batch of SETs."""
    ports = [lab.free_port() for _ in range(3)]
    for port in ports:
        flags: list[Word] = ["--repl-diskless-sync-delay", 0, "--dbfilename", f"{port}.rdb"]
        if port != ports[0]:
            flags += ["--replicaof", LOOPBACK, ports[0]]
        server = start_redis(lab, lab.here, port, *flags)
        server.await_log("Ready to accept" if port == ports[0] else "Finished with success")
    address = f"redis://{LOOPBACK}:{ports[0]}"
    return start_client(lab, address, mix.sized_for(lab), "--replicas", 2, on=lab.here).figures()


def failover(lab: Lab, scheme: str, mix: Mix) -> Figures:
    """Until a new client has read and written keys of every home."""
    mix = mix.sized_for(lab)
    store = Store(lab, "tcp", scheme, mix, spares=1)
    store.load(mix)
    lease = {"ID": store.lease_of(0)}
    store.nodes[0].send(signal.SIGKILL)
    killed = time.monotonic()
    # etcd rounds what is left down to seconds, and acts up to half a second after the expiry.
    expiry = 1 + await_moment(
        lab, "the lease", lambda: int(store.ask_etcd("lease/timetolive", lease).get("TTL", 0)) < 1
    )
    words: list[Word] = ["--keys", mix.keys, "--size", mix.size, "--gets", 50, "--batch", 64]
    words += ["--warm-up", 0, "--duration", "1us", "--timeout", "30s"]
    lab.start(lab.command("nessie-bench"), store.addresses[-1], *words).figures()
    served = time.monotonic()
    return {"after_expiry_s": served - expiry, "after_kill_s": served - killed}


def repair(lab: Lab, scheme: str, mix: Mix) -> Figures:
    """From the spare's taking the role until it has every value. A code fetches K bytes for one."""
    mix = mix.sized_for(lab)
    store = Store(lab, "tcp", scheme, mix, "--metrics", f"{LOOPBACK}:0", spares=1)
    store.load(mix)
    url = store.nodes[-1].await_log(r"metrics at (http://[^/\s]+)") + "/metrics"
    restored = 0.0

    def repaired() -> bool:
        nonlocal restored
        pattern = rf'^nessie_scheme_(\w+){{scheme="{scheme}"}} (\S+)$'
        page = fetch(url).decode()
        found = {name: float(value) for name, value in re.findall(pattern, page, re.M)}
        restored = found.get("restored_bytes_total", 0)
        return restored > 0 and found["unrestored_bytes"] == 0

    store.nodes[0].send(signal.SIGKILL)
    store.nodes[-1].await_log("role data 0")
    began = time.monotonic()
    rate = 1 / (await_moment(lab, "the repair", repaired) - began) * restored
    fetched = rate * (DATA_NODES if scheme.startswith("srs") else 1)
    return {"restored_bytes_per_s": rate, "bytes_per_s": fetched}


def under(scheme: str, transport: str, mix: Mix, *flags: str) -> Trial:
    return trial(scheme, healthy, transport, scheme, mix, *flags)


def rows() -> list[Row]:
    gets = Mix(KIB, 30_000, 100, batch=32)
    puts = Mix(KIB, 30_000, 0, batch=96)
    large = Mix(128 * KIB, 6144, 100, batch=8)
    thrifty = ("--wait", "sleep")  # Or a node's spinning would count as work.
    table = []
    for scheme, target in zip(PROTECTED, (0.3, 0.23), strict=True):
        name = f"resilience/{scheme[:3]}"
        for transport in ("shm", "tcp"):
            ours, plain = (under(each, transport, gets) for each in (scheme, "none"))
            table.append(Row(f"{name}/get/{transport}", RATE, ours, [plain], 0.95))
        ours, plain = (under(each, "tcp", puts, *thrifty) for each in (scheme, "none"))
        lost = trial(scheme, failover, scheme, Mix(64, 1_000_000, 50))
        mended = trial(scheme, repair, scheme, large)
        reads = replace(under("none", "tcp", large), system="gets of the same values")
        table += [
            Row(f"{name}/put/cpu", PER_CPU, ours, [plain], target),
            Row(f"{name}/failover/expiry", AFTER_EXPIRY, lost),
            Row(f"{name}/failover/kill", AFTER_KILL, lost),
            Row(f"{name}/repair/fetched", BANDWIDTH, mended, [reads], 0.5),
            Row(f"{name}/repair/restored", RESTORED, mended),
        ]
    for name, mix in (("batch", puts), ("single", replace(puts, batch=1))):
        redis = trial("Redis", replicated_redis, mix)
        table.append(
            Row(f"resilience/rep/put/{name}", RATE, under("rep:3", "tcp", mix), [redis], 1.5)
        )
    return table

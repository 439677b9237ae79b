"""RocketStreams beside the same pipeline over Redis, and its edge beside nginx."""

import contextlib
import os
import re
import time
from dataclasses import dataclass

from runner.brokers import start_peer
from runner.lab import LOOPBACK, Figures, Lab, Process, TrialError, Word
from runner.model import BANDWIDTH, MEDIAN_LATENCY, Metric, Row, trial
from runner.tables.messaging import KEEP_MEMORY
from runner.web import fetch

NAME = "RocketStreams"
SEGMENT_BYTES, KEPT, STREAMS = 500_000, 5, 16
RING_SEGMENTS = 2 * KEPT + 2  # An upper bound: those listed, those just unlisted, and the next.
CPU_RATE = 0.25e9  # Bytes a second, which both systems sustain.
SETTLE_S = 0.05  # How far behind an edge may end a run that it has kept up with.

EDGE_CPU = Metric("edge_cpu_s_per_gb", "ms/GB", 1e-3, lower_is_better=True)
TOTAL_CPU = Metric("total_cpu_s_per_gb", "ms/GB", 1e-3, lower_is_better=True)

NGINX = """{user}
daemon off;
worker_processes auto;
pid "{folder}/pid";
events {{ worker_connections 4096; }}
http {{
  sendfile on;
  tcp_nopush on;
  access_log off;
  keepalive_requests 1000000;
  {temporary}
  server {{ listen {host}:{port}; root "{folder}"; }}
}}
"""
EACH_IN_TURN = """local turn = 0
function request()
  turn = turn + 1
  return wrk.format("GET", "/c" .. turn % {streams} .. "/s0.ts")
end
"""


@dataclass(frozen=True)
class Edge:
    process: Process
    url: str
    metrics: str

    def received(self) -> float:
        page = fetch(self.metrics).decode()
        return float(re.findall(r"^rocketstreams_received_bytes_total (\S+)", page, re.M)[0])


class Pipeline:
    """An ingest node, or a Redis server in its place, and its edges."""

    def __init__(self, lab: Lab, system: str, transport: str, edges: int, *flags: Word) -> None:
        self.lab = lab
        anywhere = f"{LOOPBACK}:0"
        if system == "redis":
            broker = start_peer(lab, "redis")
            self.hub, self.url = broker.process, broker.addresses[0]
            words: list[Word] = [lab.benchmark("streams"), "redis-edge", self.url]
            words += ["--streams", STREAMS, *flags]
            ready = r"ready: (\S+)"
        else:
            program, address = lab.command("rocketstreams"), lab.address(transport)
            self.hub = lab.start(
                program, "ingest", "--http", anywhere, "--listen", address, "--segments", KEPT
            )
            self.url = self.hub.await_log(r"listening on (http\S+)")
            words = [program, "edge", address, "--http", anywhere, *flags]
            ready = r"listening on (http\S+)"
        started = [lab.start(*words, "--metrics", anywhere, env=KEEP_MEMORY) for _ in range(edges)]
        self.edges = [
            Edge(each, each.await_log(ready), each.await_log(r"metrics at (\S+)"))
            for each in started
        ]
        for each in started if system != "redis" else ():
            each.await_log("following")

    def start_producers(self, rate: float, seconds: float) -> Process:
        """A rate of 0 is as fast as they are taken."""
        interval = STREAMS * SEGMENT_BYTES / rate if rate else 0
        flags: list[Word] = ["--streams", STREAMS, "--threads", 2, "--warm-up", 0]
        flags += ["--interval", f"{interval:.6f}s", "--duration", f"{seconds:.6f}s"]
        program = self.lab.benchmark("streams")
        return self.lab.start(program, "produce", self.url, *flags, env=KEEP_MEMORY)

    def run(self, rate: float, seconds: float) -> tuple[Figures, bool]:
        """The producers' figures, and whether every edge got every byte in time."""
        before = self.settled()
        made = self.start_producers(rate, seconds).figures()
        time.sleep(SETTLE_S)
        gains = [edge.received() - had for edge, had in zip(self.edges, before, strict=True)]
        return made, min(gains) == made["bytes"]

    def settled(self) -> list[float]:
        """What each edge has received, once the last run's backlog has drained."""
        counts: list[float] = []
        while counts != (counts := [edge.received() for edge in self.edges]):
            time.sleep(0.01)
        return counts

    def warm_up(self, rate: float = CPU_RATE) -> None:
        """Goes twice round every ring, however slow the first touch of its pages is."""
        wanted = 2 * RING_SEGMENTS * STREAMS * SEGMENT_BYTES
        sent = 0.0
        while sent < wanted:
            sent += self.run(rate, wanted / 2 / CPU_RATE)[0]["bytes"]


def cpu(lab: Lab, system: str, transport: str, *flags: Word) -> Figures:
    pipeline = Pipeline(lab, system, transport, 1, *flags)
    edge = pipeline.edges[0]
    pipeline.warm_up()
    had = pipeline.settled()[0]
    hub_before, edge_before = pipeline.hub.cpu_seconds(), edge.process.cpu_seconds()
    pipeline.start_producers(CPU_RATE, lab.settings.seconds).output()
    time.sleep(SETTLE_S)
    hub_s, edge_s = (
        pipeline.hub.cpu_seconds() - hub_before,
        edge.process.cpu_seconds() - edge_before,
    )
    gigabytes = (edge.received() - had) / 1e9
    if gigabytes == 0:
        raise TrialError("the edge received nothing")
    return {
        EDGE_CPU.figure: edge_s / gigabytes,
        TOTAL_CPU.figure: (hub_s + edge_s) / gigabytes,
    }


def sustained(lab: Lab, system: str) -> Figures:
    """Flat out if the edges keep up with that, and otherwise by bisection."""
    pipeline = Pipeline(lab, system, "tcp", 4)
    # Segments are kept for a time, so rings grow to suit the highest rate that they have met.
    for rate in (CPU_RATE,) if lab.settings.smoke else (CPU_RATE, 0, 0):
        pipeline.warm_up(rate)
    made, kept_up = pipeline.run(0, lab.settings.seconds)
    low, high = 0.0, made["bytes_per_s"]
    best = high if kept_up else 0.0
    for _ in range(0 if kept_up or lab.settings.smoke else 5):
        rate = (low + high) / 2
        made, kept_up = pipeline.run(rate, lab.settings.seconds)
        low, high = (rate, high) if kept_up else (low, rate)
        best = max(best, made["bytes_per_s"]) if kept_up else best
    return {"bytes_per_s": high if lab.settings.smoke else best}


def start_nginx(lab: Lab, segments: list[bytes]) -> str:
    """Just written, its files are in the page cache."""
    for stream, segment in enumerate(segments):
        (lab.scratch / f"c{stream}").mkdir()
        (lab.scratch / f"c{stream}" / "s0.ts").write_bytes(segment)
    port = lab.free_port()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = NGINX.format(
        user="user root;" if os.geteuid() == 0 else "",
        folder=lab.scratch,
        temporary=" ".join(f'{kind}_temp_path "{lab.scratch}/t";' for kind in kinds),
        host=LOOPBACK,
        port=port,
    )
    path = lab.here.write("nginx.conf", config)
    lab.start(lab.peer("nginx"), "-e", "stderr", "-p", lab.scratch, "-c", path).await_port(port)
    return f"http://{LOOPBACK}:{port}"


def fetch_when_served(url: str) -> bytes:
    """On a busy host an edge may pause for a while before it has every stream."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        with contextlib.suppress(TrialError):
            return fetch(url)
        time.sleep(0.01)
    return fetch(url)


def delivery(lab: Lab, system: str, *flags: Word) -> Figures:
    pipeline = Pipeline(lab, "rocketstreams", "shm", 1, *flags)
    pipeline.run(0, 0)
    url = pipeline.edges[0].url
    segments = [fetch_when_served(f"{url}/c{stream}/s0.ts") for stream in range(STREAMS)]
    if system == "nginx":
        url = start_nginx(lab, segments)
    script = lab.here.write("turns.lua", EACH_IN_TURN.format(streams=STREAMS))
    seconds = max(1, round(lab.settings.seconds))
    text = lab.start(lab.peer("wrk"), "-t2", "-c32", f"-d{seconds}s", "-s", script, url).output()
    rate = re.search(r"Requests/sec: *([\d.]+)", text)
    if not rate or "Non-2xx" in text or "Socket errors" in text:
        raise TrialError(f"wrk was not served: {text!r}")
    return {"bytes_per_s": float(rate[1]) * SEGMENT_BYTES}


def lag(lab: Lab, transport: str) -> Figures:
    pipeline = Pipeline(lab, "rocketstreams", transport, 1)
    flags: list[Word] = ["--edge", pipeline.edges[0].url, "--interval", "5ms", *lab.timing]
    return lab.start(lab.benchmark("streams"), "lag", pipeline.url, *flags).figures()


def viewers(lab: Lab) -> Figures:
    """Each checks every byte. The streams run at eight times their speed."""
    pipeline = Pipeline(lab, "rocketstreams", "tcp", 1)
    interval, seconds = 0.25, max(lab.settings.seconds, 0.5)
    pipeline.start_producers(STREAMS * SEGMENT_BYTES / interval, seconds + 60).await_log()
    flags: list[Word] = ["--streams", STREAMS, "--viewers", 16 if lab.settings.smoke else 400]
    flags += [
        "--interval",
        f"{interval}s",
        "--warm-up",
        f"{interval}s",
        "--duration",
        f"{seconds}s",
    ]
    seen = lab.start(lab.benchmark("streams"), "view", pipeline.edges[0].url, *flags).figures()
    if seen["wrong"] > 0:
        raise TrialError(f"viewers got wrong bytes: {seen}")
    return seen


def cpu_rows(suffix: str, *peer_flags: Word) -> list[Row]:
    redis = [trial("Redis", cpu, "redis", "tcp", *peer_flags)]
    tcp, shm = (trial(NAME, cpu, "rocketstreams", way) for way in ("tcp", "shm"))
    return [
        Row(f"streams/tcp/edge-cpu{suffix}", EDGE_CPU, tcp, redis, 0.46),
        Row(f"streams/shm/total-cpu{suffix}", TOTAL_CPU, shm, redis, 0.4),
    ]


def rows() -> list[Row]:
    nginx = [trial("nginx", delivery, "nginx")]
    watched = trial(NAME, viewers)
    fan_out = trial(NAME, sustained, "rocketstreams"), [trial("Redis", sustained, "redis")]
    uncached = trial(NAME, delivery, "edge", "--cache=0")
    return [
        *cpu_rows(""),
        *cpu_rows("-as-published", "--as-published"),
        Row("streams/tcp/ingest-4-edges", BANDWIDTH, *fan_out, 1.5),
        Row("streams/delivery", BANDWIDTH, trial(NAME, delivery, "edge"), nginx, 0.9),
        Row("streams/delivery-no-cache", BANDWIDTH, uncached, nginx),
        Row("streams/tcp/lag", MEDIAN_LATENCY, trial(NAME, lag, "tcp")),
        Row("streams/shm/lag", MEDIAN_LATENCY, trial(NAME, lag, "shm")),
        Row("streams/viewers/rate", BANDWIDTH, watched),
        Row("streams/viewers/errors", Metric("errors", "errors", lower_is_better=True), watched),
    ]

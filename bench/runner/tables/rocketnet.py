"""RocketNet beside UCX, a bare socket, OpenSSL and, over RDMA, perftest."""

import csv
import functools
import re
from collections.abc import Callable
from dataclasses import replace

from runner.lab import Figures, Host, Lab, Process, TrialError, Word
from runner.model import BANDWIDTH, MEDIAN_LATENCY, MESSAGE_RATE, Metric, Row, Trial, trial

SMALL, LARGE, RDMA_LARGE = 32, 512 << 10, 64 << 10
RDMA_DEPTH = 16
ONE_WAY = Metric("median_us", "us", scale=2, lower_is_better=True)

UCX_TRANSPORTS = {"shm": "posix,sysv,cma,self", "tcp": "tcp"}


def tls_flags(lab: Lab) -> list[Word]:
    certificate, key = lab.certificate()
    return ["--tls-cert", certificate, "--tls-key", key]


def rocketnet(
    lab: Lab,
    transport: str,
    test: str,
    size: int,
    depth: int = 4,
    every_byte: bool = False,
    certificate: bool = True,
) -> Figures:
    """UCX and perftest check nothing, so of a large message only the stamps are checked."""
    flags: list[Word] = ["--size", size, "--depth", depth]
    flags += ["--check-every-byte", "yes" if every_byte or size == SMALL else "no"]
    if transport == "tls" and certificate:
        flags += [*tls_flags(lab), "--tls-ca", lab.certificate()[0]]
    program = lab.benchmark("rocketnet")
    # UCX's server spins. perftest's sleeps, since the device does the work.
    waiting = ["--wait", "sleep" if transport == "rdma" else "busy"]
    server = lab.server.start(
        program, "serve", lab.server.address(transport), *flags, *waiting, core=0
    )
    flags += ["--wait", "busy"]
    client = lab.client().start(program, test, server.await_log(), *flags, *lab.timing, core=1)
    client.output()
    server.output()
    return (server if test in ("send-stream", "imm-stream") else client).figures()


def bare_socket(lab: Lab) -> Figures:
    program = lab.benchmark("socket")
    server = lab.server.start(program, "echo", lab.server.address("tcp"), core=0)
    return lab.client().start(program, "ping", server.await_log(), *lab.timing, core=1).figures()


def bare_openssl(lab: Lab) -> Figures:
    program = lab.benchmark("openssl")
    flags: list[Word] = ["--size", LARGE, "--check-every-byte", "yes"]
    address = lab.server.address("tcp")
    server = lab.server.start(program, "receive", address, *flags, *tls_flags(lab), core=0)
    lab.client().start(program, "send", server.await_log(), *flags, *lab.timing, core=1).output()
    return server.figures()


def openssl_speed(lab: Lab) -> Figures:
    """One core encrypting whole records in memory, with the cipher of a pre-shared key."""
    flags: list[Word] = ["-mr", "-elapsed", "-seconds", 1, "-bytes", 16384, "-evp", "aes-128-gcm"]
    text = lab.client().start(lab.peer("openssl"), "speed", *flags, core=1).output()
    found = re.search(r"^\+F:.*:([0-9.]+)$", text, re.MULTILINE)
    if not found:
        raise TrialError(f"cannot read the output of openssl speed: {text!r}")
    return {"bytes_per_s": float(found[1])}


def lesser_of_tcp_and_cipher(lab: Lab) -> Figures:
    both = (openssl_speed(lab), rocketnet(lab, "tcp", "imm-stream", LARGE))
    return {"bytes_per_s": min(figures["bytes_per_s"] for figures in both)}


_rates: dict[str, float] = {}


def for_long_enough(lab: Lab, name: str, run: Callable[[int], Figures], first: int) -> Figures:
    """For peers that count iterations and not time: the last run's rate sets the next's count."""
    if name not in _rates:
        _rates[name] = run(first)["messages_per_s"]
    figures = run(max(20, round(_rates[name] * lab.settings.seconds)))
    _rates[name] = figures["messages_per_s"]
    return figures


def run_ucx(lab: Lab, transport: str, test: str, size: int, count: int) -> Figures:
    def start(host: Host, core: int, *words: Word) -> Process:
        env = {"UCX_TLS": UCX_TRANSPORTS[transport], "UCX_NET_DEVICES": host.interface}
        env["UCX_LOG_LEVEL"] = "error"
        return host.start(lab.peer("ucx_perftest"), *words, env=env, core=core)

    port = lab.server.free_port()
    start(lab.server, 0, "-p", port).await_port(port)
    flags: list[Word] = ["-p", port, "-t", test, "-s", size, "-n", count, "-w", count // 10]
    text = start(lab.client(), 1, lab.server.ip, *flags, "-f", "-v").output()
    try:
        names, values = list(csv.reader(text.splitlines()))[-2:]
        found = dict(zip(names, map(float, values), strict=True))
        rate, one_way = found["overall_mr"], float(values[1])
    except (ValueError, KeyError):
        raise TrialError(f"cannot read ucx_perftest's output: {text!r}") from None
    # It counts each way of a round trip.
    rate /= 2 if test.endswith("_lat") else 1
    return {"messages_per_s": rate, "bytes_per_s": rate * size, "median_us": 2 * one_way}


def ucx(lab: Lab, transport: str, test: str, size: int) -> Figures:
    run = functools.partial(run_ucx, lab, transport, test, size)
    return for_long_enough(lab, f"{transport} {test} {size}", run, 20_000 if size == SMALL else 200)


def perftest_results(process: Process, size: int) -> list[float]:
    text = process.output()
    line = re.search(rf"^ *{size} +\d+ .*", text, re.MULTILINE)
    if not line:
        raise TrialError(f"cannot read perftest's output: {text!r}")
    return [float(word) for word in line[0].split()]


def run_perftest(lab: Lab, program: str, size: int, count: int) -> Figures:
    """With rdma_cm, which finds the device and the GID from the address, as RocketNet does."""
    count += -count % RDMA_DEPTH
    flags: list[Word] = ["-R", "-F", "-p", lab.server.free_port(), "-s", size, "-n", count]
    if program.endswith("_bw"):  # One doorbell and one completion for each batch, as ours has.
        flags += ["-t", RDMA_DEPTH, "-l", RDMA_DEPTH, "-Q", RDMA_DEPTH, "--noPeak"]
    path = lab.peer(program)
    lab.server.start("stdbuf", "-oL", path, *flags, core=0).await_log("Waiting for client")
    found = perftest_results(lab.client().start(path, *flags, lab.server.rdma_ip, core=1), size)
    if program.endswith("_bw"):
        speed = found[3] * (1 << 20)
        return {"bytes_per_s": speed, "messages_per_s": speed / size}
    return {"median_us": found[4], "messages_per_s": 1e6 / found[4]}


def perftest(lab: Lab, program: str, size: int) -> Figures:
    return for_long_enough(lab, program, functools.partial(run_perftest, lab, program, size), 100)


def ours(transport: str, test: str, size: int, depth: int = 4, every_byte: bool = False) -> Trial:
    return trial("RocketNet", rocketnet, transport, test, size, depth, every_byte)


def of_ucx(transport: str, test: str, size: int) -> list[Trial]:
    return [trial(f"UCX {test}", ucx, transport, test, size)]


def shm_rows() -> list[Row]:
    def row(name: str, metric: Metric, our: Trial, test: str, size: int, goal: int | None) -> Row:
        return Row(f"rocketnet/shm/{name}", metric, our, of_ucx("shm", test, size), goal)

    checked = ours("shm", "imm-stream", LARGE, every_byte=True)
    return [
        row("latency", ONE_WAY, ours("shm", "send-ping", SMALL), "tag_lat", SMALL, 1),
        row("rate", MESSAGE_RATE, ours("shm", "send-stream", SMALL), "tag_bw", SMALL, 3),
        row("bandwidth", BANDWIDTH, ours("shm", "imm-stream", LARGE), "tag_bw", LARGE, 1),
        row("bandwidth-all-read", BANDWIDTH, checked, "tag_bw", LARGE, None),
        row("put-latency", ONE_WAY, ours("shm", "write-ping", SMALL), "ucp_put_lat", SMALL, None),
        row(
            "put-rate", MESSAGE_RATE, ours("shm", "write-stream", SMALL), "ucp_put_bw", SMALL, None
        ),
        row(
            "put-bandwidth",
            BANDWIDTH,
            ours("shm", "write-stream", LARGE),
            "ucp_put_bw",
            LARGE,
            None,
        ),
    ]


def tcp_rows() -> list[Row]:
    ping, bare = ours("tcp", "send-ping", SMALL), [trial("bare socket", bare_socket)]
    small, large = ours("tcp", "send-stream", SMALL), ours("tcp", "imm-stream", LARGE)
    return [
        Row("rocketnet/tcp/round-trip", MEDIAN_LATENCY, ping, bare, 1.15),
        Row("rocketnet/tcp/latency", ONE_WAY, ping, of_ucx("tcp", "tag_lat", SMALL)),
        Row("rocketnet/tcp/rate", MESSAGE_RATE, small, of_ucx("tcp", "tag_bw", SMALL), 10),
        Row("rocketnet/tcp/bandwidth", BANDWIDTH, large, of_ucx("tcp", "tag_bw", LARGE), 0.9),
    ]


def tls_rows() -> list[Row]:
    large = ours("tls", "imm-stream", LARGE, every_byte=True)
    keyed = trial("RocketNet", rocketnet, "tls", "imm-stream", LARGE, certificate=False)
    plain = replace(ours("tcp", "imm-stream", LARGE), system="tcp://")
    cipher = trial("openssl speed", openssl_speed)
    lesser = trial("the lesser", lesser_of_tcp_and_cipher)
    return [
        Row("rocketnet/tls/bandwidth", BANDWIDTH, large, [trial("OpenSSL", bare_openssl)], 0.8),
        Row("rocketnet/tls/secret/tcp", BANDWIDTH, keyed, [plain]),
        Row("rocketnet/tls/secret/cipher", BANDWIDTH, keyed, [cipher]),
        Row("rocketnet/tls/secret/lesser", BANDWIDTH, keyed, [lesser], 0.7),
    ]


def rdma_rows() -> list[Row]:
    write = ours("rdma", "write-stream", RDMA_LARGE, RDMA_DEPTH)
    write_bw = trial("ib_write_bw", perftest, "ib_write_bw", RDMA_LARGE)
    read = ours("rdma", "read-ping", SMALL)
    read_lat = trial("ib_read_lat", perftest, "ib_read_lat", SMALL)
    speed = Metric("bytes_per_s", "MB/s", 1e6)
    return [
        Row("rocketnet/rdma/write-bandwidth", speed, write, [write_bw], 0.85),
        Row("rocketnet/rdma/read-latency", MEDIAN_LATENCY, read, [read_lat], 1.15),
    ]


def rows() -> list[Row]:
    return shm_rows() + tcp_rows() + tls_rows() + rdma_rows()


def cluster_rows(transport: str) -> list[Row]:
    return rdma_rows() if transport == "rdma" else tcp_rows() + tls_rows()

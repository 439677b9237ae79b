"""RocketBufs beside ZeroMQ, and RBMQ beside NATS and Redis."""

from runner.brokers import start_peer, start_rbmq
from runner.lab import Figures, Lab, Word
from runner.model import (
    BANDWIDTH,
    KIB,
    MEDIAN_LATENCY,
    MESSAGE_RATE,
    MIB,
    Metric,
    Row,
    size_name,
    trial,
)

SMALL, MEDIUM, LARGE = 32, 8 * KIB, 512 * KIB

# Bytes in flight, by message size: near the best that a sweep found for each peer.
WINDOWS = {
    "nats": {SMALL: 4 * MIB, MEDIUM: 1 * MIB, LARGE: 2 * MIB},
    "redis": {SMALL: 4 * MIB, MEDIUM: 4 * MIB, LARGE: 4 * MIB},
    "zeromq": {SMALL: 64 * KIB, LARGE: 2 * MIB},
    "rocketbufs": {SMALL: 1 * MIB, LARGE: 2 * MIB},
}

BROKERLESS = ("rocketbufs", "zeromq")

RBMQ_TARGETS: dict[str, dict[int, float]] = {
    "tcp": {SMALL: 5, MEDIUM: 2, LARGE: 1.5},
    "shm": {SMALL: 10, MEDIUM: 6, LARGE: 5},
}

# By default glibc gives large blocks back to the kernel as they are freed. The peers' clients
# allocate one for each message, and would spend their time faulting it in again.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 * MIB), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


def start_broker(lab: Lab, system: str, transport: str) -> str:
    """Returns its address."""
    if system == "rbmq":
        return start_rbmq(lab, [transport]).addresses[0]
    return start_peer(lab, system).addresses[0]


def stream(
    lab: Lab, system: str, address: str, size: int, subscribers: int, *extra: Word
) -> Figures:
    """The figures of the slowest subscriber."""
    program = lab.benchmark(system)
    flags: list[Word] = [address, "--size", size, "--subscribers", subscribers, *extra]
    if system in WINDOWS:
        flags += ["--window", WINDOWS[system][size]]
    # Without a broker the subscriber listens, so it takes the server's place.
    hosts = [
        lab.client(n + 1) if system not in BROKERLESS else lab.server for n in range(subscribers)
    ]
    receivers = [host.start(program, "sub", *flags, env=KEEP_MEMORY) for host in hosts]
    for receiver in receivers:
        receiver.await_log()
    lab.client().start(program, "pub", *flags, *lab.timing, env=KEEP_MEMORY).output()
    return min((each.figures() for each in receivers), key=lambda found: found["messages_per_s"])


def direct(lab: Lab, system: str, transport: str, size: int, *extra: Word) -> Figures:
    return stream(lab, system, lab.server.address(transport), size, 1, *extra)


def brokered(lab: Lab, system: str, transport: str, size: int, subscribers: int) -> Figures:
    return stream(lab, system, start_broker(lab, system, transport), size, subscribers)


def round_trip(lab: Lab, system: str, transport: str) -> Figures:
    program, address = lab.benchmark(system), start_broker(lab, system, transport)
    echo = lab.client(1).start(program, "echo", address)
    echo.await_log()
    figures = lab.client().start(program, "ping", address, *lab.timing).figures()
    echo.output()
    return figures


def metric_for(size: int) -> Metric:
    return MESSAGE_RATE if size == SMALL else BANDWIDTH


def rocketbufs_rows(size: int, target: float) -> list[Row]:
    name, metric = size_name(size), metric_for(size)
    ours = trial("RocketBufs", direct, "rocketbufs", "tcp", size)
    local = trial("RocketBufs", direct, "rocketbufs", "shm", size)
    zeromq = trial("ZeroMQ", direct, "zeromq", "tcp", size)
    unchecked = trial("overwrite mode", direct, "rocketbufs", "tcp", size, "--overwrite")
    return [
        Row(f"rocketbufs/tcp/{name}", metric, ours, [zeromq], target),
        Row(f"rocketbufs/tcp/{name}-flow-control", metric, ours, [unchecked], 0.95),
        Row(f"rocketbufs/shm/{name}", metric, local),
    ]


def rbmq_row(transport: str, size: int, subscribers: int) -> Row:
    return Row(
        f"rbmq/{transport}/{size_name(size)}/1to{subscribers}",
        metric_for(size),
        trial("RBMQ", brokered, "rbmq", transport, size, subscribers),
        [trial(s, brokered, s.lower(), "tcp", size, subscribers) for s in ("NATS", "Redis")],
        RBMQ_TARGETS.get(transport, {}).get(size),
    )


def through_redis_port(lab: Lab, size: int, subscribers: int) -> Figures:
    """The same hiredis clients as Redis gets, with the same window."""
    port = f"{lab.server.ip}:{lab.server.free_port()}"
    start_rbmq(lab, ["tcp"], "--resp", port).process.await_log("Redis port listening")
    return stream(lab, "redis", f"tcp://{port}", size, subscribers)


def redis_port_row(size: int) -> Row:
    ours = trial("RBMQ", through_redis_port, size, 4)
    redis = trial("Redis", brokered, "redis", "tcp", size, 4)
    return Row(f"rbmq/resp/{size_name(size)}/1to4", metric_for(size), ours, [redis], 1.2)


def round_trip_row(transport: str) -> Row:
    ours = trial("RBMQ", round_trip, "rbmq", transport)
    peers = [trial(system, round_trip, system.lower(), "tcp") for system in ("NATS", "Redis")]
    return Row(f"rbmq/{transport}/round-trip", MEDIAN_LATENCY, ours, peers, 1)


def rows() -> list[Row]:
    found = rocketbufs_rows(SMALL, 3) + rocketbufs_rows(LARGE, 1.5)
    # Both transports together, so that each runs next to the peers that they share.
    for size in (SMALL, MEDIUM, LARGE):
        found += [rbmq_row(transport, size, n) for n in (1, 4) for transport in RBMQ_TARGETS]
    found += [redis_port_row(size) for size in (SMALL, MEDIUM)]
    return found + [round_trip_row(transport) for transport in RBMQ_TARGETS]


def cluster_rows(transport: str) -> list[Row]:
    found = [
        Row(
            f"rocketbufs/{transport}/{size_name(size)}",
            metric_for(size),
            trial("RocketBufs", direct, "rocketbufs", transport, size),
            [trial("ZeroMQ", direct, "zeromq", "tcp", size)],
        )
        for size in (SMALL, LARGE)
    ]
    found += [rbmq_row(transport, size, n) for size in (SMALL, MEDIUM, LARGE) for n in (1, 4)]
    return [*found, round_trip_row(transport)]

"""What a table is made of: trials that give figures, and rows that compare them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Concatenate, ParamSpec

from runner.lab import Figures, Lab

Arguments = ParamSpec("Arguments")

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True)
class Trial:
    """One run of one system. Rows that name the same trial share its runs."""

    system: str
    key: str
    run: Callable[[Lab], Figures]


def trial(
    system: str,
    function: Callable[Concatenate[Lab, Arguments], Figures],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Trial:
    """The trial that calls `function(lab, *args, **kwargs)`, whose arguments' reprs identify it."""
    key = f"{function.__module__}.{function.__qualname__}{args}{kwargs or ''}"
    return Trial(system, key, lambda lab: function(lab, *args, **kwargs))


@dataclass(frozen=True)
class Metric:
    """One of a trial's figures, and how to show it: divided by `scale`, in `unit`."""

    figure: str
    unit: str
    scale: float = 1
    lower_is_better: bool = False


MESSAGE_RATE = Metric("messages_per_s", "M/s", 1e6)
BANDWIDTH = Metric("bytes_per_s", "GB/s", 1e9)
MEDIAN_LATENCY = Metric("median_us", "us", lower_is_better=True)


@dataclass(frozen=True)
class Published:
    """What a publication's text states for a row, and where."""

    values: str
    source: str


@dataclass(frozen=True)
class Row:
    """Compares our median with the best of the peers' medians.

    The ratio is ours over theirs. `target` is its least value or, where lower is better, its
    greatest. `limit` bounds our own median in the same way, in the metric's unit, whatever the
    peers do. A row with neither only informs. A row with a part "rdma" in its name runs where
    there is a device: in the Soft-RoCE guest, unless this host has one.
    """

    name: str
    metric: Metric
    ours: Trial
    peers: Sequence[Trial] = ()
    target: float | None = None
    published: Published | None = None
    limit: float | None = None

    @property
    def trials(self) -> list[Trial]:
        return [self.ours, *self.peers]

    @property
    def needs_rdma(self) -> bool:
        return "rdma" in self.name.split("/")


@dataclass(frozen=True)
class Preset:
    """A published experiment. `rows` is given a transport and a scale, which is 1 as published.

    `seconds` and `warm_up` are the published times. One that is not `portable` runs only here.
    """

    name: str
    title: str
    rows: Callable[[str, float], list[Row]]
    seconds: float = 120
    warm_up: float = 30
    portable: bool = True


def size_name(size: int) -> str:
    """As in "32B" and "512KiB"."""
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit}{name}"
    return f"{size}B"

"""Libception's published experiments: paced viewers of videos, on the simulated disk."""

import random
from dataclasses import dataclass
from pathlib import Path

from runner.lab import Figures, Lab, Word
from runner.model import KIB, MIB, Preset, Published, Row, Trial, size_name, trial
from runner.slowdisk import Disk, disk_with
from runner.tables.libception import DEFAULT, THROUGHPUT, System, serve

LONGEST_SEARCH_S = 24 * 3600
LEAST_SCALE = 0.01  # Fewer viewers would be served in time at any rate of arrival.

# Today's counterparts of CFQ, deadline and NOOP, and one that is new.
SCHEDULERS = ("bfq", "mq-deadline", "none", "kyber")


@dataclass(frozen=True)
class Videos:
    scale: float

    @property
    def count(self) -> int:
        return max(4, round(20_000 * self.scale))

    @property
    def flags(self) -> list[Word]:
        return ["--varied", "--count", self.count, "--size=13M"]

    def on_disk(self, lab: Lab, number: int) -> Disk:
        """They fill about a third of it, spread by padding that takes no real space."""

        def fill(lab: Lab, folder: Path) -> None:
            words: list[Word] = [lab.benchmark("video"), "make", folder, *self.flags, "--gap=25M"]
            lab.start(*words).output(LONGEST_SEARCH_S)

        return disk_with(lab, f"videos-{self.count}-{number}", fill, f"{40 * self.count + 256}M")

    def deal(self, lab: Lab, disks: list[Disk]) -> Path:
        """A folder of links, which gives each video to one of the disks at random."""
        lab.scratch.chmod(0o755)  # For the server's workers.
        (folder := lab.scratch / "videos").mkdir(0o755)
        numbers = random.Random(1).sample(range(self.count), self.count)
        for turn, name in enumerate(f"{number}.bin" for number in numbers):
            (folder / name).symlink_to(disks[turn % len(disks)].files / name)
        return folder


def viewers(
    lab: Lab, videos: Videos, system: System, server: str, scheduler: str, disk_count: int
) -> Figures:
    """A smaller scale quickens the pace up to 40 times, and the timeout up to ten times."""
    if not lab.settings.smoke:
        videos = Videos(max(videos.scale, LEAST_SCALE))
    disks = [videos.on_disk(lab, number) for number in range(disk_count)]
    for disk in disks:
        disk.run("set", f"scheduler={scheduler}")
        disk.make_cold(system.read_ahead_kb)
    folder, scale = videos.deal(lab, disks), videos.scale
    words: list[Word] = [serve(lab, system, server, folder), *videos.flags, "--folder", folder]
    words += [f"--interval={round(max(250, 10_000 * scale))}ms"]
    words += [f"--timeout={round(max(1000, 10_000 * scale))}ms"]
    words += ["--viewers", max(2, round(14_400 * scale)), "--first-rate", 400 * disk_count]
    words += ["--tries=1"] * lab.settings.smoke
    return lab.start(lab.benchmark("video"), "paced", *words).figures(LONGEST_SEARCH_S)


def shim(mode: str = "both", window: int = 2 * MIB) -> System:
    name = "Libception" if mode == "both" else mode
    return System(name, flags=(f"--mode={mode}", f"--window={window}"))


def of(
    scale: float,
    system: System,
    server: str = "nginx",
    scheduler: str = "mq-deadline",
    disks: int = 1,
) -> Trial:
    return trial(system.name, viewers, Videos(scale), system, server, scheduler, disks)


def row(name: str, ours: Trial, peer: Trial, values: str | None, where: str) -> Row:
    published = Published(values, f"Cassell 2019, {where}") if values else None
    return Row(name, THROUGHPUT, ours, [peer], published=published)


def by_mode(_: str, scale: float) -> list[Row]:
    cases = (
        ("serialize", shim("serialize"), "below the default", "3.4.4"),
        ("prefetch", shim("prefetch"), "both together are about 25% above this", "3.4.4"),
        ("both", shim(), "49.06, and 25.11 by default", "Table 3.2"),
        ("tuned-kernel", System("tuned kernel", 2048), "58.29", "Table 3.2"),
    )
    return [
        row(f"libception-mode/{name}", of(scale, system), of(scale, DEFAULT), values, where)
        for name, system, values, where in cases
    ]


def by_window(_: str, scale: float) -> list[Row]:
    stated = {
        ("prefetch", 2 * MIB): "no gain below this size",
        ("both", MIB): "a clear gain from this size",
        ("both", 2 * MIB): "the peak, from 2 to 4 MB",
    }
    return [
        row(
            f"libception-window/{mode}/{size_name(window)}",
            of(scale, shim(mode, window)),
            of(scale, DEFAULT),
            stated.get((mode, window)),
            "3.4.4",
        )
        for mode in ("prefetch", "both")
        for window in (512 * KIB, MIB, 2 * MIB, 3 * MIB, 4 * MIB, 8 * MIB)
    ]


def by_scheduler(_: str, scale: float) -> list[Row]:
    by_cfq = {"nginx": "49.06, and 25.11 by default", "apache": "49.26, and 25.18 by default"}
    by_others = ("nearly 50 with each scheduler tried", "3.4.3")
    return [
        row(
            f"libception-scheduler/{server}/{scheduler}",
            of(scale, shim(), server, scheduler),
            of(scale, DEFAULT, server, scheduler),
            *((f"{values}, with CFQ", "Table 3.2") if scheduler == "bfq" else by_others),
        )
        for server, values in by_cfq.items()
        for scheduler in SCHEDULERS
    ]


def two_disks(_: str, scale: float) -> list[Row]:
    ours, default = (of(scale, system, disks=2) for system in (shim(), DEFAULT))
    return [row("libception-disks/2", ours, default, "134, and 65 by default (FreeBSD)", "3.4.8")]


def presets() -> list[Preset]:
    return [
        Preset(f"libception-{name}", f"Failure-free throughput {title}", rows, portable=False)
        for name, title, rows in (
            ("mode", "by mode", by_mode),
            ("window", "by prefetch window", by_window),
            ("scheduler", "by I/O scheduler and server", by_scheduler),
            ("disks", "from two disks", two_disks),
        )
    ]

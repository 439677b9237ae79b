"""Libception beside the kernel's readahead, as it comes and as tuned, on the simulated disk."""

import os
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runner.lab import LOOPBACK, Figures, Lab, TrialError, Word
from runner.model import MIB, Metric, Row, Trial, trial
from runner.slowdisk import DEFAULT_READ_AHEAD_KB, TOOLS, Disk, disk_with

LONG_RUN_S = 1200

THROUGHPUT = Metric("bytes_per_s", "MB/s (simulated disk)", 1e6)
SMALL_P99 = Metric("small_p99_us", "s (simulated disk)", 1e6, lower_is_better=True)
REQUEST_RATE = Metric("requests_per_s", "k/s", 1e3)
READ_RATE = Metric("reads_per_s", "M/s", 1e6)


@dataclass(frozen=True)
class System:
    """The kernel with some readahead, and the shim with some flags unless they are None."""

    name: str
    read_ahead_kb: int = DEFAULT_READ_AHEAD_KB
    flags: tuple[str, ...] | None = None

    def prefix(self, lab: Lab) -> list[Word]:
        if self.flags is None:
            return []
        # Naming the default mode gets a private Reception, whatever else runs on this host.
        return [lab.command("libception"), "run", "--mode=both", *self.flags, "--"]


SHIM = System("Libception", flags=())
DEFAULT = System("default")
TUNED = [System(f"ra {kb}", kb) for kb in (2048, 4096, 8192)]


def serve(lab: Lab, system: System, server: str, files: Path, core: int | None = None) -> str:
    lab.peer("nginx" if server.startswith("nginx") else "apache2")  # Or the row is skipped.
    port = lab.free_port()
    script = TOOLS / "libception" / "web-server"
    words = [*system.prefix(lab), script, server, files, f"{LOOPBACK}:{port}", lab.scratch]
    lab.start(*words, core=core).await_port(port)
    return f"http://{LOOPBACK}:{port}"


def clip_flags(lab: Lab) -> list[Word]:
    return ["--count", 3, "--size", "2M"] if lab.settings.smoke else ["--count", 100]


def video_flags(lab: Lab) -> list[Word]:
    return ["--varied", *(clip_flags(lab) if lab.settings.smoke else ["--count=200", "--size=13M"])]


def make_clips(lab: Lab, folder: Path) -> None:
    lab.start(lab.benchmark("video"), "make", folder, *clip_flags(lab), "--gap=46M").output(
        LONG_RUN_S
    )


def make_videos(lab: Lab, folder: Path) -> None:
    lab.start(lab.benchmark("video"), "make", folder, *video_flags(lab), "--gap=25M").output(
        LONG_RUN_S
    )


def make_pairs(lab: Lab, folder: Path) -> None:
    """Two equal large files, and four equal trees with the sizes of a kernel's files, all apart."""
    smoke = lab.settings.smoke
    for name in ("a", "b", "tree0", "tree1", "tree2", "tree3"):
        dice = random.Random(1)
        if name.startswith("tree"):
            for number in range(5 if smoke else 300):
                path = folder / name / f"{number // 15:02}" / f"{number:03}.c"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(dice.randbytes(round(dice.lognormvariate(8.5, 1.3))))
        else:
            (folder / name).write_bytes(dice.randbytes(MIB) * (2 if smoke else 256))
        with (folder / f"{name}.padding").open("wb") as padding:
            os.posix_fallocate(padding.fileno(), 0, MIB if smoke else 1100 * MIB)
        lab.start("sync", "--file-system", folder).output(LONG_RUN_S)


def with_counters(disk: Disk, figures: Figures) -> Figures:
    return figures | {f"disk_{name}": value for name, value in disk.counters().items()}


def ranges(lab: Lab, system: System, server: str, *flags: str) -> Figures:
    disk = disk_with(lab, "clips", make_clips)
    disk.make_cold(system.read_ahead_kb)
    words: list[Word] = [serve(lab, system, server, disk.files), *clip_flags(lab), *flags]
    if (
        system == DEFAULT
        or "--mode=observe" in (system.flags or ())
        or "--mode=serialize" in (system.flags or ())
    ):
        words.append("--time-limit=10s")  # They read too little ahead to gain by being cut short.
    if lab.settings.smoke:
        words += ["--clients=2", "--small-pause=0"]
    return with_counters(
        disk, lab.start(lab.benchmark("video"), "ranges", *words).figures(LONG_RUN_S)
    )


def paced(lab: Lab, system: System, server: str) -> Figures:
    """At 40 times the paper's pace. The disk is no faster, so the timeout is cut only tenfold."""
    disk = disk_with(lab, "videos", make_videos)
    disk.make_cold(system.read_ahead_kb)
    words: list[Word] = [serve(lab, system, server, disk.files), *video_flags(lab)]
    words += ["--folder", disk.files, "--interval=250ms", "--timeout=1s", "--viewers=200"]
    words += ["--first-rate", 220 if system == DEFAULT else 1100, "--precision=4"]
    if lab.settings.smoke:
        words += ["--viewers=2", "--timeout=100ms", "--tries=1"]
    return lab.start(lab.benchmark("video"), "paced", *words).figures(LONG_RUN_S)


def diff(lab: Lab, system: System, *pairs: tuple[str, str]) -> Figures:
    disk = disk_with(lab, "pairs", make_pairs)
    places = [disk.files / name for pair in pairs for name in pair]
    size = sum(f.stat().st_size for p in places for f in (p, *p.rglob("*")) if f.is_file())
    disk.make_cold(system.read_ahead_kb)
    script = 'while [ "$1" ]; do diff -r "$1" "$2" || echo differ & shift 2; done; wait'
    started = time.monotonic()
    if lab.start(*system.prefix(lab), "sh", "-c", script, "sh", *places).output(LONG_RUN_S):
        raise TrialError("diff found a difference between equal files")
    return with_counters(disk, {"bytes_per_s": size / (time.monotonic() - started)})


def no_seeks(lab: Lab, system: System) -> Figures:
    """The same disk without its delays, and saying that it does not rotate."""
    disk = disk_with(lab, "clips", make_clips)
    disk.make_cold(system.read_ahead_kb, seeks=False)
    url = serve(lab, system, "nginx", disk.files)
    clients = f"--clients={2 if lab.settings.smoke else 50}"
    return lab.start(lab.benchmark("video"), "ranges", url, *clip_flags(lab), clients).figures()


def cached_clip(lab: Lab) -> Path:
    disk = disk_with(lab, "clips", make_clips)
    disk.run("set", f"read_ahead_kb={DEFAULT_READ_AHEAD_KB}", "rotational=1")
    (disk.files / "0.bin").read_bytes()
    return disk.files / "0.bin"


def cached_nginx(lab: Lab, system: System, size: int) -> Figures:
    wrk = lab.peer("wrk")
    clip = cached_clip(lab)
    url = f"{serve(lab, system, 'nginx', clip.parent, core=0)}/{clip.name}"
    # wrk counts in whole seconds, but reports when it is interrupted.
    limit: list[Word] = ["timeout", "--preserve-status", "-sINT", max(0.2, lab.settings.seconds)]
    load: list[Word] = [wrk, "-t1", "-c32", "-d1h", f"-HRange: bytes=0-{size - 1}", url]
    text = lab.start(*limit, *load, core=1).output()
    rate = re.search(r"Requests/sec: *([\d.]+)", text)
    if not rate or "Non-2xx" in text:
        raise TrialError(f"wrk was not served: {text!r}")
    return {"requests_per_s": float(rate[1])}


def cached_reads(lab: Lab, system: System, how: str) -> Figures:
    words: list[Word] = [lab.benchmark("read_loop"), cached_clip(lab), how, lab.settings.seconds]
    return lab.start(*system.prefix(lab), *words, core=1).figures()


Maker = Callable[[System], Trial]


def beside_both(name: str, make: Maker, default: float | None, tuned: float | None) -> list[Row]:
    ours = make(SHIM)
    return [
        Row(f"libception/{name}/default", THROUGHPUT, ours, [make(DEFAULT)], default),
        Row(f"libception/{name}/tuned", THROUGHPUT, ours, [make(each) for each in TUNED], tuned),
    ]


def of_ranges(server: str, *flags: str) -> Maker:
    return lambda system: trial(system.name, ranges, system, server, *flags)


EARLY = ("--clients=100", "--leave-at=10M")


def server_rows(server: str) -> list[Row]:
    return [
        *beside_both(f"whole/{server}", of_ranges(server), 4.5, 0.95),
        *beside_both(f"early/{server}", of_ranges(server, *EARLY), None, 1),
        *beside_both(
            f"scattered/{server}", of_ranges(server, *EARLY, "--leave-randomly"), None, None
        ),
    ]


def small_rows(server: str) -> list[Row]:
    mixed, name = of_ranges(server, "--small-clients=8"), f"libception/small/{server}"
    return [
        Row(f"{name}/p99/default", SMALL_P99, mixed(SHIM), [mixed(DEFAULT)]),
        Row(f"{name}/p99/tuned", SMALL_P99, mixed(SHIM), [mixed(each) for each in TUNED]),
        Row(f"{name}/streams-keep", THROUGHPUT, mixed(SHIM), [of_ranges(server)(SHIM)], 0.9),
    ]


def harm_rows() -> list[Row]:
    def row(name: str, metric: Metric, make: Maker, target: float) -> Row:
        return Row(f"libception/{name}", metric, make(SHIM), [make(DEFAULT)], target)

    def nginx(size: int) -> Maker:
        return lambda system: trial(system.name, cached_nginx, system, size)

    def loop(how: str) -> Maker:
        return lambda system: trial(system.name, cached_reads, system, how)

    return [
        row("cached/nginx/16KiB", REQUEST_RATE, nginx(16 << 10), 0.97),
        row("cached/nginx/512KiB", REQUEST_RATE, nginx(512 << 10), 0.97),
        *(row(f"cached/{how}", READ_RATE, loop(how), 0.85) for how in ("read", "pread", "random")),
        row("no-seeks", THROUGHPUT, lambda system: trial(system.name, no_seeks, system), 0.97),
    ]


def setting_rows() -> list[Row]:
    modes = [f"mode={mode}" for mode in ("serialize", "prefetch", "observe")]
    windows = [f"window={size}" for size in ("512K", "1M", "2M", "4M", "8M", "16M")]
    return [
        Row(
            f"libception/settings/{load}/{flag}",
            THROUGHPUT,
            make(System(flag, flags=(f"--{flag}",))),
        )
        for load, make in (("whole", of_ranges("apache")), ("early", of_ranges("apache", *EARLY)))
        for flag in modes + windows
    ]


def rows() -> list[Row]:
    trees = (("tree0", "tree1"), ("tree2", "tree3"))
    return [
        *server_rows("nginx"),
        *server_rows("apache"),
        *beside_both("paced/nginx", lambda s: trial(s.name, paced, s, "nginx"), 2.5, 1),
        *small_rows("apache"),
        *small_rows("nginx-threads"),
        *beside_both("diff/files", lambda s: trial(s.name, diff, s, ("a", "b")), 3.5, None),
        *beside_both("diff/trees", lambda s: trial(s.name, diff, s, *trees), 2, None),
        *harm_rows(),
        *setting_rows(),
    ]

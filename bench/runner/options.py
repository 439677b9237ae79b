"""The runner's command line, and the plan that follows from it."""

import argparse
import os
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from runner import hostlist
from runner.cluster import Reach
from runner.hostlist import Entry
from runner.lab import Settings
from runner.model import Preset, Row
from runner.namespaces import MOST_NAMESPACES
from runner.presets import all_presets
from runner.tables import all_cluster_rows, all_rows

SMOKE_SCALE = 0.0001

EXAMPLES = """\
The exit status is 3 if a trial failed or a host was lost, and 0 if a target was only missed.

examples:
  tools/dev bench --list
  tools/dev bench rocketnet/tcp --repeats 9
  tools/dev bench --hosts 'node[1-4]' --transport rdma
  salloc -N 15 --exclusive tools/dev bench --slurm --figure nessie-size
  tools/dev bench --figure rbmq-latency --scale 0.01
  tools/dev bench --compare before.json build/bench.json
  tools/dev bench --micro --benchmark_filter=code      (Google Benchmark, and its flags)
"""


class UsageError(ValueError):
    pass


@dataclass(frozen=True)
class Plan:
    rows: list[Row]
    presets: list[Preset]
    scale: float
    repeats: int
    settings: Settings
    reach: Reach


def tidy(text: str) -> str:
    return text.strip().lower()


def add_host_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("hosts (default: this machine)").add_argument
    add("--hosts", action="append", metavar="LIST", help="[USER@]NAME[=ADDRESS],... or node[1-4]")
    add("--hosts-file", type=Path, metavar="FILE", help="the same, one to a line")
    add("--ssh", default="ssh", metavar="COMMAND", help="such as 'ssh -p 2222'")
    add("--slurm", action="store_true", help="use srun, on the nodes of this allocation")
    add("--namespaces", type=int, metavar="N", help="make N hosts here, with 1 Gb/s links (root)")
    add("--transport", type=tidy, choices=("tcp", "rdma"), help="the suite's (default tcp)")
    add("--interface", default="", metavar="NAME", help="measure on this network, such as ib0")
    add("--host-folder", metavar="FOLDER", help="where programs go on each (default its /tmp)")
    add("--host-timeout", type=float, default=30, metavar="S", help="silence that ends a run (30)")


def make_parser() -> argparse.ArgumentParser:
    figures = "".join(f"  {each.name:22}{each.title}\n" for each in all_presets())
    parser = argparse.ArgumentParser(
        prog="tools/dev bench",
        description="Measure the suite beside its peers, and compare the medians.",
        epilog=f"figures (an ID may be a glob):\n{figures}\n{EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a name, its leading parts or a glob (default all)")
    add("--skip", action="append", default=[], metavar="ROW", help="leave these rows out")
    add("--without", action="append", default=[], metavar="PEER", help="leave this peer out")
    add("--alone", action="store_true", help="leave every peer out")
    add("--list", action="store_true", help="print the rows' names, and run nothing")
    add("--figure", action="append", metavar="ID", help="repeat a published experiment; see below")
    add("--scale", type=float, metavar="F", help="of a figure's data, rates and times (default 1)")
    add("--repeats", type=int, metavar="N", help="runs of each trial (default 6)")
    add("--seconds", type=float, metavar="S", help="measured time in each run (default 0.5)")
    add("--warm-up", type=float, metavar="S", help="time before that (default a fifth of it)")
    add("--smoke", action="store_true", help="only show that every trial works: one brief run")
    add("--runs", action="store_true", help="show each run beside its median")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--output", type=Path, metavar="STEM", help="of the .json and .html (default BUILD/bench)")
    add("--compare", nargs=2, type=Path, metavar="JSON", help="compare two runs, and run nothing")
    add("--verbose", action="store_true", help="print each command as it starts")
    add("--build", type=Path, default=Path("build"), help="the build folder")
    add("--inside-guest", action="store_true", help=argparse.SUPPRESS)
    add_host_flags(parser)
    return parser


def matches(name: str, pattern: str) -> bool:
    name, pattern = name.lower(), tidy(pattern).rstrip("/")
    return fnmatchcase(name, pattern) or fnmatchcase(name, pattern + "/*")


def has_hosts(args: argparse.Namespace) -> bool:
    return bool(args.hosts or args.hosts_file or args.slurm or args.namespaces is not None)


def choose_presets(args: argparse.Namespace) -> list[Preset]:
    wanted = [name for text in args.figure or () for name in text.split(",") if name.strip()]
    known = all_presets()
    if args.figure and not wanted:
        raise UsageError("--figure takes an ID; see --help")
    chosen: dict[str, Preset] = {}
    for pattern in wanted:
        found = [preset for preset in known if matches(preset.name, pattern)]
        if not found:
            names = ", ".join(preset.name for preset in known)
            raise UsageError(f"there is no figure {pattern!r}; there are {names}")
        usable = [preset for preset in found if preset.portable or not has_hosts(args)]
        if not usable:
            raise UsageError(f"{found[0].name} runs on this machine only; give it no hosts")
        chosen |= {preset.name: preset for preset in usable}
    if args.scale is not None and not chosen:
        raise UsageError("--scale applies only to a --figure")
    return list(chosen.values())


def choose_rows(args: argparse.Namespace, presets: list[Preset], scale: float) -> list[Row]:
    transport = args.transport or "tcp"
    if presets:
        rows = [row for preset in presets for row in preset.rows(transport, scale)]
    elif has_hosts(args) or args.transport:
        # The targets were set for loopback.
        rows = [replace(row, target=None) for row in all_cluster_rows(transport)]
    else:
        rows = all_rows()
    for pattern in args.rows:
        if not any(matches(row.name, pattern) for row in rows):
            raise UsageError(f"no row matches {pattern!r}; see --list, with the same flags")
    peers = {peer.system for row in rows for peer in row.peers}
    unwanted = {tidy(name) for text in args.without for name in text.split(",")}
    if unknown := unwanted - set(map(tidy, peers)):
        raise UsageError(f"there is no peer {min(unknown)!r}; there are {', '.join(sorted(peers))}")
    if args.alone:
        unwanted = set(map(tidy, peers))
    rows = [
        replace(
            row,
            peers=[peer for peer in row.peers if tidy(peer.system) not in unwanted],
            target=None if args.smoke or unwanted else row.target,
            limit=None if args.smoke else row.limit,
        )
        for row in rows
        if any(matches(row.name, pattern) for pattern in args.rows or ["*"])
        and not any(matches(row.name, pattern) for pattern in args.skip)
    ]
    if not rows:
        raise UsageError("--skip leaves no row")
    return rows


def choose_times(
    args: argparse.Namespace, presets: list[Preset], scale: float
) -> tuple[float, float]:
    """The measured seconds, and the warm-up's share of them."""
    seconds, share = 0.5, 0.2
    if presets:
        seconds = max(seconds, scale * max(preset.seconds for preset in presets))
        share = max(preset.warm_up / preset.seconds for preset in presets)
    seconds = args.seconds if args.seconds is not None else 0.05 if args.smoke else seconds
    if not 0.001 <= seconds <= 3600 or not 0 <= (args.warm_up or 0) <= 3600:
        raise UsageError("--seconds is from 0.001 to 3600, and --warm-up from 0 to 3600")
    return seconds, share if args.warm_up is None else args.warm_up / seconds


def make_plan(args: argparse.Namespace) -> Plan:
    presets = choose_presets(args)
    scale = args.scale if args.scale is not None else SMOKE_SCALE if args.smoke else 1
    repeats = args.repeats if args.repeats is not None else 1 if args.smoke else 6
    if not 1 <= repeats <= 1000 or not 0 < scale <= 1:
        raise UsageError("--repeats is from 1 to 1000, and --scale above 0 and at most 1")
    if not 2 <= args.host_timeout <= 3600:
        raise UsageError("--host-timeout is from 2 to 3600 seconds")
    seconds, share = choose_times(args, presets, scale)
    settings = Settings(
        build=args.build.resolve(),
        seconds=seconds,
        smoke=args.smoke,
        rdma_host=os.environ.get("RDMA_VM_ADDR") or os.environ.get("ROCKET_TEST_RDMA_HOST"),
        patience=(120 if args.inside_guest else 30) + (5 + share) * seconds,
        verbose=args.verbose,
        warm_up_share=share,
        in_guest="RDMA_VM_ADDR" in os.environ,
        repeats=repeats,
    )
    reach = Reach(args.transport or "tcp", args.interface, args.host_folder, args.host_timeout)
    return Plan(choose_rows(args, presets, scale), presets, scale, repeats, settings, reach)


def listed_hosts(args: argparse.Namespace) -> list[Entry]:
    if args.namespaces is not None:
        if args.hosts or args.hosts_file or args.slurm or args.transport == "rdma":
            raise UsageError("--namespaces makes its own hosts, and they have no RDMA")
        if not 1 <= args.namespaces <= MOST_NAMESPACES:
            raise UsageError(f"--namespaces is from 1 to {MOST_NAMESPACES}")
    if args.hosts and args.hosts_file:
        raise UsageError("give --hosts or --hosts-file, not both")
    hosts = hostlist.parse(",".join(args.hosts)) if args.hosts else None
    hosts = hostlist.read(args.hosts_file) if args.hosts_file else hosts
    if args.slurm:
        return hostlist.under_slurm(hosts)
    if not has_hosts(args) and (args.interface or args.host_folder):
        raise UsageError("--interface and --host-folder need hosts")
    return hostlist.over_ssh(hosts or {}, args.ssh)


def row_flags(args: argparse.Namespace, plan: Plan) -> list[str]:
    """Those that give the plan's rows again, in the guest."""
    flags = [f"--figure={preset.name}" for preset in plan.presets]
    flags += [f"--scale={plan.scale}"] * bool(plan.presets)
    flags += [f"--transport={args.transport}"] * bool(args.transport)
    flags += ["--alone"] * args.alone
    return flags + [f"--without={peer}" for peer in args.without]

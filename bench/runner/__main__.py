"""The runner's command line."""

import argparse
import os
import signal
import sys
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from runner import report, sampling
from runner.lab import Settings
from runner.model import Row
from runner.tables import all_rows

EXIT_FAILED = 3

EXAMPLES = """\
The exit status is 3 if a trial failed, and 0 otherwise, even if a target was missed.

examples:
  tools/dev bench --list
  tools/dev bench rocketnet/tcp --repeats 9
  tools/dev bench 'rbmq/*/32B' --runs --verbose
"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/dev bench",
        description="Measure the suite beside its peers, and compare the medians.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a name, its leading parts or a glob (default all)")
    add("--skip", action="append", default=[], metavar="ROW", help="leave these rows out")
    add("--list", action="store_true", help="print the rows' names, and run nothing")
    add("--repeats", type=int, metavar="N", help="runs of each trial (default 5)")
    add("--seconds", type=float, metavar="S", help="measured time in each run (default 0.5)")
    add("--smoke", action="store_true", help="only show that every trial works: one brief run")
    add("--runs", action="store_true", help="show each run beside its median")
    add("--json", action="store_true", help="print JSON, which also goes to BUILD/bench.json")
    add("--verbose", action="store_true", help="print each command as it starts")
    add("--build", type=Path, default=Path("build"), help="the build folder")
    add("--inside-guest", action="store_true", help=argparse.SUPPRESS)
    return parser


def matches(row: Row, pattern: str) -> bool:
    name, pattern = row.name.lower(), pattern.strip().lower().rstrip("/")
    return fnmatchcase(name, pattern) or fnmatchcase(name, pattern + "/*")


def choose_rows(parser: argparse.ArgumentParser, wanted: list[str], skip: list[str]) -> list[Row]:
    rows = all_rows()
    for pattern in wanted:
        if not any(matches(row, pattern) for row in rows):
            parser.error(f"no row matches {pattern!r}; see --list")
    rows = [row for row in rows if any(matches(row, pattern) for pattern in wanted or ["*"])]
    rows = [row for row in rows if not any(matches(row, pattern) for pattern in skip)]
    if not rows:
        parser.error("--skip leaves no row")
    return rows


def main() -> int:
    parser = make_parser()
    args = parser.parse_intermixed_args()
    rows = choose_rows(parser, args.rows, args.skip)
    repeats, seconds = (1, 0.05) if args.smoke else (5, 0.5)
    repeats = repeats if args.repeats is None else args.repeats
    seconds = seconds if args.seconds is None else args.seconds
    if repeats < 1 or not 0.001 <= seconds <= 3600:
        parser.error("--repeats must be at least 1, and --seconds from 0.001 to 3600")
    if args.list:
        print("\n".join(row.name for row in rows))
        return 0
    settings = Settings(
        build=args.build.resolve(),
        seconds=seconds,
        smoke=args.smoke,
        rdma_host=os.environ.get("RDMA_VM_ADDR") or os.environ.get("ROCKET_TEST_RDMA_HOST"),
        patience=(120 if args.inside_guest else 30) + 5 * seconds,
        verbose=args.verbose,
    )

    for_guest = [row for row in rows if row.needs_rdma and not settings.rdma_host]
    results = sampling.sample([row for row in rows if row not in for_guest], settings, repeats)
    if args.inside_guest:
        print(sampling.encode(results))
        return 0
    results |= sampling.sample_in_guest(for_guest, settings, repeats)

    if args.smoke:
        rows = [replace(row, target=None) for row in rows]
    outcomes = [report.judge(row, results) for row in rows]
    document = report.as_json(outcomes, seconds)
    (settings.build / "bench.json").write_text(document + "\n")
    print(document if args.json else report.as_text(outcomes, args.runs), flush=True)
    caveat = "; a smoke run is too brief to judge speed" if args.smoke else ""
    print(report.summary(outcomes) + caveat, file=sys.stderr)
    return EXIT_FAILED if any(outcome.verdict == "failed" for outcome in outcomes) else 0


if __name__ == "__main__":
    # As an exception, so that the running trial's processes are stopped.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    sys.exit(main())

"""Turns samples into an outcome for each row, and keeps a run's outcomes as JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from runner import intervals
from runner.intervals import Interval
from runner.model import Published, Row
from runner.sampling import Results, Samples

FORMAT = 1
ABOUT = {"commit", "hosts", "presets", "scale", "seconds", "versions", "warm_up"}


@dataclass(frozen=True)
class Side:
    system: str
    median: float
    interval: Interval | None
    runs: list[float]


def side_of(system: str, runs: list[float]) -> Side:
    return Side(system, median(runs), intervals.of_median(runs), runs)


@dataclass
class Outcome:
    row: str
    unit: str
    lower_is_better: bool
    target: float | None
    in_guest: bool
    published: Published | None = None
    verdict: str = ""  # "met", "missed", "failed", "skipped", or nothing if there is no target.
    ratio: float | None = None
    ratio_interval: Interval | None = None
    ours: Side | None = None
    peers: list[Side] = field(default_factory=list)  # The best first.
    error: str = ""
    limit: float | None = None

    @property
    def label(self) -> str:
        return self.row + (" (Soft-RoCE guest)" if self.in_guest else "")


@dataclass(frozen=True)
class Run:
    """`about` is how, where and from what the run was made."""

    about: dict[str, Any]
    outcomes: list[Outcome]


def judge(row: Row, results: Results) -> Outcome:
    metric = row.metric
    samples = [results.get(trial.key, Samples()) for trial in row.trials]
    outcome = Outcome(
        row.name, metric.unit, metric.lower_is_better, row.target, samples[0].in_guest
    )
    outcome.published, outcome.limit = row.published, row.limit
    if broken := [each for each in samples if each.error]:
        worst = min(broken, key=lambda each: each.unavailable)
        outcome.verdict = "skipped" if worst.unavailable else "failed"
        outcome.error = worst.error
        return outcome
    if not all(each.runs for each in samples):
        outcome.verdict, outcome.error = "skipped", "the run ended before it came to this row"
        return outcome

    if any(metric.figure not in figures for each in samples for figures in each.runs):
        outcome.verdict, outcome.error = "failed", f"a run gave no {metric.figure}; see --seconds"
        return outcome

    ours, *peers = (
        side_of(trial.system, [figures[metric.figure] / metric.scale for figures in each.runs])
        for trial, each in zip(row.trials, samples, strict=True)
    )
    outcome.ours = ours
    outcome.peers = sorted(peers, key=lambda side: side.median, reverse=not metric.lower_is_better)

    def verdict(value: float, bound: float) -> str:
        return "met" if (value <= bound if metric.lower_is_better else value >= bound) else "missed"

    if outcome.peers and outcome.peers[0].median:
        ratio = outcome.ratio = ours.median / outcome.peers[0].median
        outcome.ratio_interval = intervals.of_ratio(ours.runs, outcome.peers[0].runs)
        if row.target is not None:
            outcome.verdict = verdict(ratio, row.target)
    if row.limit is not None:
        outcome.verdict = verdict(ours.median, row.limit)
    return outcome


def as_json(run: Run) -> str:
    rows = [asdict(outcome) for outcome in run.outcomes]
    return json.dumps({"format": FORMAT, **run.about, "rows": rows}, indent=2)


def load(path: Path) -> Run:
    """Raises ValueError, with a message for the user."""

    def side(fields: dict[str, Any]) -> Side:
        return side_of(str(fields["system"]), [float(run) for run in fields["runs"]])

    def outcome(fields: dict[str, Any]) -> Outcome:
        found = Outcome(**fields)
        found.row, found.unit = str(found.row), str(found.unit)
        found.ratio = None if found.ratio is None else float(found.ratio)
        found.ours = side(fields["ours"]) if fields["ours"] else None
        found.peers = [side(peer) for peer in fields["peers"]]
        found.published = Published(**fields["published"]) if fields["published"] else None
        return found

    try:
        about = json.loads(path.read_bytes())
        if about.pop("format") == FORMAT and about.keys() >= ABOUT:
            return Run(about, [outcome(fields) for fields in about.pop("rows")])
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise ValueError(f"{path} is not the JSON of a run of this version; give a saved bench.json")

"""Turns samples into a verdict for each row, and those into text or JSON."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from statistics import median

from runner.model import Row
from runner.sampling import Samples


@dataclass(frozen=True)
class Side:
    system: str
    median: float
    runs: list[float]


@dataclass
class Outcome:
    row: str
    unit: str
    lower_is_better: bool
    target: float | None
    in_guest: bool
    verdict: str = ""  # "met", "missed", "failed", "skipped", or nothing if there is no target.
    ratio: float | None = None
    ours: Side | None = None
    peers: list[Side] = field(default_factory=list)  # The best first.
    error: str = ""


def judge(row: Row, results: dict[str, Samples]) -> Outcome:
    metric = row.metric
    samples = [results[trial.key] for trial in row.trials]
    outcome = Outcome(
        row.name, metric.unit, metric.lower_is_better, row.target, samples[0].in_guest
    )
    if broken := [each for each in samples if each.error]:
        worst = min(broken, key=lambda each: each.unavailable)
        outcome.verdict = "skipped" if worst.unavailable else "failed"
        outcome.error = worst.error
        return outcome

    sides = []
    for trial, each in zip(row.trials, samples, strict=True):
        runs = [figures[metric.figure] / metric.scale for figures in each.runs]
        sides.append(Side(trial.system, median(runs), runs))
    outcome.ours = sides[0]
    outcome.peers = sorted(sides[1:], key=lambda s: s.median, reverse=not metric.lower_is_better)
    if outcome.peers and outcome.peers[0].median:
        ratio = outcome.ratio = sides[0].median / outcome.peers[0].median
        if row.target is not None:
            met = ratio <= row.target if metric.lower_is_better else ratio >= row.target
            outcome.verdict = "met" if met else "missed"
    return outcome


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def cells(outcome: Outcome, with_runs: bool) -> list[str]:
    def show(side: Side) -> str:
        runs = f" [{' '.join(map(number, side.runs))}]" if with_runs else ""
        return number(side.median) + runs

    bound = "<=" if outcome.lower_is_better else ">="
    return [
        outcome.row + (" (Soft-RoCE guest)" if outcome.in_guest else ""),
        outcome.unit,
        show(outcome.ours) if outcome.ours else "",
        ", ".join(f"{show(peer)} {peer.system}" for peer in outcome.peers),
        "" if outcome.ratio is None else number(outcome.ratio),
        "" if outcome.target is None else f"{bound} {outcome.target:g}",
        outcome.verdict,
    ]


def as_text(outcomes: list[Outcome], with_runs: bool) -> str:
    """A Markdown table, aligned for a terminal."""
    lines = [["Row", "Unit", "Ours", "Peers", "Ratio", "Target", "Verdict"]]
    lines += [cells(outcome, with_runs) for outcome in outcomes]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def summary(outcomes: list[Outcome]) -> str:
    verdicts = [outcome.verdict for outcome in outcomes]
    return ", ".join(f"{verdicts.count(v)} {v}" for v in ("met", "missed", "failed", "skipped"))


def as_json(outcomes: list[Outcome], seconds: float) -> str:
    host = {"kernel": platform.release(), "cores": len(os.sched_getaffinity(0))}
    rows = [asdict(outcome) for outcome in outcomes]
    return json.dumps({"host": host, "seconds": seconds, "rows": rows}, indent=2)

"""A run's outcomes as tables of text."""

from collections import Counter
from typing import Any

from runner.intervals import Interval
from runner.results import Outcome, Run, Side

Table = list[list[str]]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def with_interval(value: float | None, interval: Interval | None) -> str:
    if value is None:
        return ""
    return number(value) + (f" ({number(interval[0])}-{number(interval[1])})" if interval else "")


def table_of(outcomes: list[Outcome], with_runs: bool = False) -> Table:
    def show(side: Side) -> str:
        runs = f" [{' '.join(map(number, side.runs))}]" if with_runs else ""
        return with_interval(side.median, side.interval) + runs

    def cells(outcome: Outcome) -> list[str]:
        bound, published = "<=" if outcome.lower_is_better else ">=", outcome.published
        target = "" if outcome.target is None else f"{bound} {outcome.target:g}"
        if outcome.limit is not None:
            target = f"{bound} {outcome.limit:g} {outcome.unit}"
        return [
            outcome.label,
            outcome.unit,
            show(outcome.ours) if outcome.ours else "",
            ", ".join(f"{show(peer)} {peer.system}" for peer in outcome.peers),
            with_interval(outcome.ratio, outcome.ratio_interval),
            target,
            outcome.verdict,
            f"{published.values} [{published.source}]" if published else "",
        ]

    head = ["Row", "Unit", "Ours", "Peers", "Ratio", "Target", "Verdict", "Published"]
    return [head, *map(cells, outcomes)]


def without_empty_columns(table: Table) -> Table:
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(line) for line in zip(*columns, strict=True)]


def as_text(table: Table) -> str:
    """Markdown, aligned for a terminal."""
    lines = without_empty_columns(table)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def summary(outcomes: list[Outcome]) -> str:
    verdicts = [outcome.verdict for outcome in outcomes]
    return ", ".join(f"{verdicts.count(v)} {v}" for v in ("met", "missed", "failed", "skipped"))


def hardware(hosts: list[dict[str, Any]]) -> str:
    kinds = Counter(
        f"{len(host['cores'])} cores of {host['cpu']}, {host['memory_bytes'] / 2**30:.0f} GiB, "
        f"{host['system']}, Linux {host['kernel']}"
        for host in hosts
    )
    text = "; ".join(f"{count} x ({kind})" for kind, count in kinds.items())
    machines = len({host["boot"] for host in hosts})
    return text + (f"; these hosts share {machines} machine(s)" if machines < len(hosts) else "")


def conditions(run: Run) -> dict[str, str]:
    """Whatever, besides the code, could make two runs differ."""
    about = run.about
    return {
        "hardware": hardware(about["hosts"]),
        "timing": f"{about['seconds']:g} s after {about['warm_up']:g} s of warm-up",
        **({"scale": f"{about['scale']:g} of the published size"} if about["presets"] else {}),
        **about["versions"],
    }

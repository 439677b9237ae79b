"""What the workers of a fault run were told, and the check of it against the log that remains.

A worker runs until SIGTERM, and has a file. For each record that was acknowledged to it or read by
it, it writes a line `PARTITION OFFSET LABEL`. A label is the value's first word: the name of the
producer's file, a colon, and a number that counts from 1. An acknowledgement of a repeated batch
may have the offset -1.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class Entry(NamedTuple):
    partition: int
    offset: int
    label: str

    @staticmethod
    def parse(line: str) -> "Entry":
        partition, offset, label = line.split()
        return Entry(int(partition), int(offset), label)


@dataclass
class History:
    log: list[Entry]  # As a new consumer read it, after all else.
    acknowledged: list[Entry]
    # Consumers with no group, who must have read each record once and in order.
    consumers: dict[str, list[Entry]] = field(default_factory=dict)
    # All the members of each group together, who must have read each record at least once.
    groups: dict[str, list[Entry]] = field(default_factory=dict)


def out_of_sequence(entries: list[Entry]) -> Iterator[Entry]:
    expected: Counter[int] = Counter()
    for entry in entries:
        if entry.offset != expected[entry.partition]:
            yield entry
        expected[entry.partition] = entry.offset + 1


def reordered(log: list[Entry]) -> Iterator[Entry]:
    newest: Counter[tuple[int, str]] = Counter()
    for entry in log:
        producer, number = entry.label.split(":")
        if int(number) < newest[entry.partition, producer]:
            yield entry
        newest[entry.partition, producer] = int(number)


def violations(history: History) -> dict[str, list[Entry]]:
    """The entries that break each rule. It is empty if all is well."""
    log, stored = history.log, set(history.log)
    copies = Counter(entry.label for entry in log)
    present = [entry for entry in history.acknowledged if copies[entry.label]]
    found = {
        "lost": [entry for entry in history.acknowledged if not copies[entry.label]],
        "moved": [entry for entry in present if entry.offset >= 0 and entry not in stored],
        "doubled": [entry for entry in log if copies[entry.label] > 1],
        "reordered": list(reordered(log)),
        "after a gap": list(out_of_sequence(log)),
    }
    for name, read in (history.consumers | history.groups).items():
        found[f"read by {name}, and then gone"] = [entry for entry in read if entry not in stored]
        found[f"never read by {name}"] = sorted(stored - set(read))
    for name, read in history.consumers.items():
        found[f"read out of order by {name}"] = list(out_of_sequence(read))
    return {rule: entries for rule, entries in found.items() if entries}

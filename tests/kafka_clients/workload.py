"""Producers, consumers and groups of both kinds, at work on one topic."""

import contextlib
import signal
import sys
from collections.abc import Iterable
from pathlib import Path

from fixtures import NATIVE_CLIENT
from history import Entry, History
from runner.lab import Lab, TrialError, Word
from runner.log_servers import HERE, PLAIN, Place, Rbmq, await_value

TOPIC, PARTITIONS = "faults", 3
PATIENCE_S = 120


class Worker:
    def __init__(self, lab: Lab, name: str, *command: Word) -> None:
        self.name, self._file, self._taken = name, lab.scratch / name, 0
        self._file.write_bytes(b"")
        self._entries: list[Entry] = []
        self._process = lab.start(*command, TOPIC, self._file)
        self._process.stop_signal = signal.SIGKILL

    def entries(self) -> list[Entry]:
        """All so far."""
        if complaint := self._process.complaint():
            raise AssertionError(complaint)
        with self._file.open("rb") as file:
            file.seek(self._taken)
            lines = file.read().rpartition(b"\n")[0].splitlines()
        self._taken += sum(len(line) + 1 for line in lines)
        self._entries += (Entry.parse(line.decode()) for line in lines)
        return self._entries

    def finish(self) -> None:
        self._process.send(signal.SIGTERM)
        self._process.output(PATIENCE_S)


def entries_of(workers: Iterable[Worker]) -> list[Entry]:
    return [entry for worker in workers for entry in worker.entries()]


class Workload:
    def __init__(self, lab: Lab, servers: Rbmq, place: Place = HERE) -> None:
        self._lab, self._servers, self._place = lab, servers, place
        servers.topic("create", TOPIC, "--partitions", PARTITIONS, "--replicas", servers.count)
        servers.leaders(TOPIC)
        self.producers = [self._kafka("produce", "kafka"), self._native("produce", "native")]
        self.consumer = self._native("consume", "consumer")
        self.groups = {
            "the consumer group": [self._kafka("group", f"member{n}") for n in range(2)],
            "the queue group": [self._native("queue", f"worker{n}") for n in range(2)],
        }
        self.readers = {"the native consumer": [self.consumer], **self.groups}

    def _kafka(self, role: str, name: str) -> Worker:
        program: list[Word] = [
            sys.executable,
            "-B",
            Path(__file__).with_name("confluent_worker.py"),
        ]
        return Worker(self._lab, name, *self._place.via, *program, role, self._servers.bootstrap)

    def _native(self, role: str, name: str) -> Worker:
        program = [*self._place.via, *PLAIN, NATIVE_CLIENT]
        return Worker(self._lab, name, *program, role, self._servers.addresses[0])

    @staticmethod
    def _await_news(name: str, workers: list[Worker], marks: dict[Worker, int]) -> None:
        def partitions() -> set[int]:
            return {entry.partition for each in workers for entry in each.entries()[marks[each] :]}

        await_value(lambda: len(partitions()) == PARTITIONS, f"progress by {name}", PATIENCE_S)

    def await_progress(self, readers_too: bool = True) -> None:
        """Waits until each has had news of every partition."""
        teams = {f"the {each.name} producer": [each] for each in self.producers}
        teams |= self.readers if readers_too else {}
        marks = {each: len(each.entries()) for team in teams.values() for each in team}
        for name, team in teams.items():
            self._await_news(name, team, marks)

    def stop_producing(self) -> None:
        for producer in self.producers:
            producer.finish()

    def stop_reading(self) -> None:
        """Gives the readers time to catch up. What they still lack, the history shows."""
        wanted = {entry.label for entry in entries_of(self.producers)}
        for name, team in self.readers.items():

            def caught_up(team: list[Worker] = team) -> bool:
                return wanted <= {entry.label for entry in entries_of(team)}

            with contextlib.suppress(TrialError):
                await_value(caught_up, name, PATIENCE_S)
            for worker in team:
                worker.finish()

    def history(self) -> History:
        """Reads the log anew."""
        total = sum(each["end_offset"] for each in self._servers.partitions(TOPIC))
        last = self._kafka("consume", "last")
        with contextlib.suppress(TrialError):
            await_value(lambda: len(last.entries()) >= total, "the whole log", PATIENCE_S)
        last.finish()
        groups = {name: entries_of(members) for name, members in self.groups.items()}
        consumers = {"the native consumer": self.consumer.entries()}
        return History(last.entries(), entries_of(self.producers), consumers, groups)

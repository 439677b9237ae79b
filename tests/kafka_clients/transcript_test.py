"""The script must leave the same transcript on RBMQ as on Apache Kafka.

The transcripts stay in build/kafka-clients/transcripts. Kafka's are recorded on every run, unless
ROCKET_TEST_KEEP_TRANSCRIPTS is set and they are there.
"""

import contextlib
import difflib
import functools
import os
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from fixtures import FOLDER, clients, new_lab, start_kafka, start_rbmq
from script import SCENES, play
from stage import Stage

Scene = Callable[[Stage], None]


def file_of(cluster: str, scene: Scene) -> Path:
    (folder := FOLDER / "transcripts" / cluster).mkdir(parents=True, exist_ok=True)
    return folder / f"{scene.__name__}.txt"


def record(cluster: str, scene: Scene, bootstrap: str) -> str:
    file = file_of(cluster, scene)
    file.unlink(missing_ok=True)
    file.write_text(transcript := play(scene, clients(), bootstrap), encoding="utf-8")
    return transcript


@functools.cache
def kafkas_transcripts() -> dict[Scene, str | Exception]:
    """All at once, so that Kafka's broker need not stay."""
    found: dict[Scene, str | Exception] = {}
    if os.environ.get("ROCKET_TEST_KEEP_TRANSCRIPTS"):
        files = {scene: file_of("kafka", scene) for scene in SCENES}
        found |= {scene: file.read_text("utf-8") for scene, file in files.items() if file.exists()}
    if missing := [scene for scene in SCENES if scene not in found]:
        with new_lab("kafka") as lab:
            bootstrap = start_kafka(lab, 1).bootstrap
            for scene in missing:
                try:
                    found[scene] = record("kafka", scene, bootstrap)
                except Exception as error:
                    found[scene] = error
    return found


class OneBroker(unittest.TestCase):
    count = 1
    bootstrap: ClassVar[str]

    @classmethod
    def setUpClass(cls) -> None:
        kafkas_transcripts()
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        lab = stack.enter_context(new_lab(f"rbmq-{cls.count}"))
        cls.bootstrap = start_rbmq(lab, cls.count).bootstrap

    def compare(self, scene: Scene) -> None:
        theirs = kafkas_transcripts()[scene]
        if isinstance(theirs, Exception):
            raise AssertionError("the scene failed on Apache Kafka") from theirs
        ours = record(f"rbmq-{self.count}", scene, self.bootstrap)
        self.assertTrue(ours)
        lines = difflib.unified_diff(theirs.splitlines(), ours.splitlines(), "Kafka", "RBMQ", n=1)
        if ours != theirs:
            self.fail("the transcripts differ:\n" + "\n".join(line.rstrip() for line in lines))


for each in SCENES:
    setattr(OneBroker, f"test_{each.__name__}", lambda self, scene=each: self.compare(scene))


class ThreeBrokers(OneBroker):
    count = 3

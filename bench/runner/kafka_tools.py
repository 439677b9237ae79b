"""Java with Kafka's jars, and Kafka's command-line tools in one long-lived JVM."""

import os
import socket
from pathlib import Path

from runner.lab import Lab, TrialError, UnavailableError, Word
from runner.provenance import ROOT

TOOLS = {
    "kafka-console-consumer": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "kafka-consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "kafka-consumer-perf-test": "org.apache.kafka.tools.ConsumerPerformance",
    "kafka-producer-perf-test": "org.apache.kafka.tools.ProducerPerformance",
    "kafka-storage": "kafka.tools.StorageTool",
    "kafka-topics": "org.apache.kafka.tools.TopicCommand",
}

# Those of Kafka's start scripts, and the region size that its manual recommends.
MEASURED_JVM = """-server -Xms1g -Xmx1g -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:MaxInlineLevel=15
-XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent
-XX:G1HeapRegionSize=16m""".split()
# Where nothing is measured, the optimising compiler would only take processor time.
FRUGAL_JVM = ["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


def java(lab: Lab, *classes: Path) -> list[Word]:
    """The command, up to the main class."""
    jars = lab.settings.build / "kafka" / "lib"
    if not jars.is_dir():
        raise UnavailableError(f"Kafka's jars are not in {jars}; tools/dev installs them")
    return [
        lab.peer("java"),
        *(FRUGAL_JVM if lab.settings.smoke else MEASURED_JVM),
        "-XX:-UsePerfData",
        "-Duser.language=en",  # For decimal points.
        f"-Djava.io.tmpdir={lab.scratch}",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        os.pathsep.join(map(str, [*classes, jars / "*"])),
    ]


class KafkaTools:
    """Runs one tool at a time."""

    def __init__(self, lab: Lab) -> None:
        self._path = str(lab.scratch / "tools")
        source = ROOT / "bench" / "log" / "KafkaTools.java"
        lab.start(*java(lab), source, self._path).await_log(timeout=120)

    def attempt(self, tool: str, *words: Word, timeout: float = 180) -> tuple[int, str]:
        """Returns its exit status and standard output."""
        try:
            with socket.socket(socket.AF_UNIX) as link:
                link.settimeout(timeout)
                link.connect(self._path)
                link.sendall("".join(f"{word}\0" for word in (TOOLS[tool], *words)).encode())
                link.shutdown(socket.SHUT_WR)
                with link.makefile(encoding="utf-8", errors="replace") as reply:
                    output, _, status = reply.read().rpartition("\n")
            return int(status), output
        except (OSError, ValueError) as error:
            raise TrialError(f"{tool} did not finish: {error}") from None

    def run(self, tool: str, *words: Word, timeout: float = 180) -> str:
        status, output = self.attempt(tool, *words, timeout=timeout)
        if status != 0:
            raise TrialError(f"{tool} ended with status {status}: {output[-2000:]}")
        return output


def kafka_tools(lab: Lab) -> KafkaTools:
    """One serves the whole run."""
    return lab.keep("Kafka's tools", KafkaTools)

"""The clients and the clusters that the tests of this folder share."""

import atexit
import contextlib
import functools
import os
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clients import PATIENCE_S, Client, Confluent, Driver, JavaDriver, Kcat, Reader
from runner.cluster import Cluster, Reach, open_cluster
from runner.kafka_tools import KafkaTools, java, kafka_tools
from runner.lab import Lab, Settings, Word, open_lab
from runner.log_servers import HERE, PLAIN, Kafka, Rbmq
from runner.provenance import ROOT

BUILD = Path(os.environ.get("ROCKET_BUILD_DIR", ROOT / "build")).resolve()
FOLDER = BUILD / "kafka-clients"
NATIVE_CLIENT = BUILD / "tests" / "native_client"
SETTINGS = Settings(BUILD, 1, True, None, 2 * PATIENCE_S, False)

until_exit = contextlib.ExitStack()
atexit.register(until_exit.close)
# As Ctrl-C does, these end the tests by an exception, so that no broker is left running.
for ending in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(ending, signal.default_int_handler)


@functools.cache
def machine() -> Cluster:
    return until_exit.enter_context(open_cluster([], Reach()))


@contextlib.contextmanager
def new_lab(name: str) -> Iterator[Lab]:
    """What its processes printed is left in FOLDER/logs/`name`.log."""
    with open_lab(SETTINGS, machine()) as lab:
        try:
            yield lab
        finally:
            (FOLDER / "logs").mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # After an interruption, they are gone.
                text = "".join(process.transcript() for process in lab.processes)
                (FOLDER / "logs" / f"{name}.log").write_text(text, encoding="utf-8")


@dataclass(frozen=True)
class Clients:
    confluent: Client
    java: Client
    franz: Client
    native: Client
    kcat: Kcat
    tools: KafkaTools

    @property
    def libraries(self) -> list[Client]:
        return [self.confluent, self.java, self.franz]

    @property
    def readers(self) -> list[Reader]:
        return [*self.libraries, self.kcat]


@contextlib.contextmanager
def open_clients(lab: Lab) -> Iterator[Clients]:
    (FOLDER / "logs").mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((FOLDER / "logs" / "clients.log").open("wb")).fileno()
        drivers = [
            JavaDriver("Java", [*java(lab, FOLDER / "classes"), "Driver"], log),
            Driver("franz-go", [FOLDER / "franz"], log),
            Driver("native", [*PLAIN, NATIVE_CLIENT, "drive"], log),
        ]
        for driver in drivers:
            stack.callback(driver.close)
        yield Clients(Confluent(), drivers[0], drivers[1], drivers[2], Kcat(), kafka_tools(lab))


@functools.cache
def clients() -> Clients:
    """They are slow to start, so they last until the end."""
    return until_exit.enter_context(open_clients(until_exit.enter_context(new_lab("tools"))))


def start_rbmq(lab: Lab, count: int) -> Rbmq:
    # A lease that lapsed on a busy machine would move leaders, and with them change the errors.
    servers = Rbmq(lab, [HERE] * count, "--lease", "30s")
    servers.start()
    return servers


def start_kafka(lab: Lab, count: int) -> Kafka:
    servers = Kafka(lab, count, {"log.cleaner.dedupe.buffer.size": 2 << 20})
    servers.start()
    return servers


def run(*words: Word, stdin: str = "") -> str:
    """Runs a command to its end, and returns its standard output."""
    command = list(map(str, [*PLAIN, *words]))
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_S, check=False
    )
    if done.returncode != 0:
        raise AssertionError(f"{command} ended with status {done.returncode}: {done.stderr}")
    return done.stdout

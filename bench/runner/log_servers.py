"""Clusters that keep a log, on this machine: RBMQ's, Apache Kafka's and NATS JetStream's."""

import abc
import base64
import json
import re
import shutil
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from runner.kafka_tools import java, kafka_tools
from runner.lab import LOOPBACK, Lab, Process, TrialError, UnavailableError, Word

Found = TypeVar("Found")

PATIENCE_S = 180
# The peers have no password here, which would slow them. etcd would call itself through a proxy.
PLAIN: tuple[Word, ...] = ("env", "-u", "ROCKET_SECRET_FILE", "no_proxy=*", "NO_PROXY=*")


def await_value(look: Callable[[], Found | None], what: str, seconds: float = 90) -> Found:
    """Repeats `look` until it gives something true. It may raise `TrialError` meanwhile."""
    deadline, pause, cause = time.monotonic() + seconds, 0.01, ""
    while time.monotonic() < deadline:
        try:
            if found := look():
                return found
        except TrialError as error:
            cause = f": {error}"
        time.sleep(pause := min(2 * pause, 0.2))
    raise TrialError(f"waited {seconds:g} s in vain for {what}{cause}")


@dataclass(frozen=True)
class Place:
    """Where a process runs. `via` starts a command there."""

    ip: str = LOOPBACK
    via: tuple[Word, ...] = ()


HERE = Place()


def start_etcd(lab: Lab, place: Place = HERE) -> tuple[Process, str]:
    """Returns it and its URL."""
    url, peer = (f"http://{place.ip}:{lab.free_port()}" for _ in range(2))
    process = lab.start(
        *place.via,
        *PLAIN,
        lab.peer("etcd"),
        f"--data-dir={lab.scratch}/etcd",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        "--heartbeat-interval=50",
        "--election-timeout=250",
    )
    process.await_log("ready to serve client requests", PATIENCE_S)
    return process, url


class LogServers(abc.ABC):
    """Brokers that keep their addresses and folders when they are started again.

    A topic has a replica on every one of them.
    """

    bootstrap: str  # Their addresses in Kafka's protocol or NATS's, with commas between them.

    def __init__(self, lab: Lab, count: int) -> None:
        self.lab, self.count = lab, count
        self.brokers: dict[int, Process] = {}

    def folder(self, index: int) -> Path:
        return self.lab.scratch / f"broker{index}"

    def start(self, *indexes: int) -> None:
        """Starts those, or else all, and waits until they serve."""
        for index in indexes or range(self.count):
            self.launch(index)
        for index in indexes or range(self.count):
            self.await_serving(index)

    def launch(self, index: int) -> None:
        self.brokers[index] = self.lab.start(*self.command(index))
        self.brokers[index].stop_signal = signal.SIGKILL  # Its data is about to be deleted.

    def kill(self, index: int) -> None:
        self.brokers[index].stop()

    def remove(self) -> None:
        """Ends the brokers, and deletes their data."""
        for index in self.brokers:
            self.kill(index)
            shutil.rmtree(self.folder(index), ignore_errors=True)

    def client_address(self, index: int) -> str:
        """What the system's own client is given, to start at that broker if it matters."""
        return self.bootstrap

    def cpu_seconds(self) -> float:
        return sum(broker.cpu_seconds() for broker in self.brokers.values())

    def forget_peak_memory(self) -> None:
        Path(f"/proc/{self.brokers[0].pid}/clear_refs").write_text("5")

    def peak_resident_bytes(self) -> int:
        """Of the first broker."""
        status = Path(f"/proc/{self.brokers[0].pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    @abc.abstractmethod
    def command(self, index: int) -> list[Word]: ...

    @abc.abstractmethod
    def await_serving(self, index: int) -> None: ...

    @abc.abstractmethod
    def create_topic(self, name: str) -> None:
        """With one partition."""

    @abc.abstractmethod
    def leader(self, topic: str) -> int:
        """Waits until every replica is in sync, and returns the leader's index."""


class Rbmq(LogServers):
    def __init__(
        self,
        lab: Lab,
        places: Sequence[Place],
        *flags: Word,
        etcd: str = "",
        caller: Place = HERE,
        kafka_scheme: str = "",
    ) -> None:
        """Several brokers get an etcd, unless they are given one. `caller` runs their clients."""
        super().__init__(lab, len(places))
        self._places, self._caller, self._kafka_scheme = places, caller, kafka_scheme
        self._flags = list(flags)
        if self.count > 1:
            self._flags += ["--etcd", etcd or start_etcd(lab)[1]]
        self.addresses = [f"tcp://{place.ip}:{lab.free_port()}" for place in places]
        self.kafka_addresses = [f"{place.ip}:{lab.free_port()}" for place in places]
        self.redis_ports = [lab.free_port() for _ in places]
        self.bootstrap = ",".join(self.kafka_addresses)

    def command(self, index: int) -> list[Word]:
        place = self._places[index]
        return [
            *place.via,
            *PLAIN,
            *(self.lab.command("rbmq"), "broker", "--listen", self.addresses[index]),
            *("--data-dir", self.folder(index)),
            *("--kafka", self._kafka_scheme + self.kafka_addresses[index]),
            *("--resp", f"{place.ip}:{self.redis_ports[index]}"),
            *self._flags,
        ]

    def await_serving(self, index: int) -> None:
        self.brokers[index].await_log("Kafka port listening", PATIENCE_S)

    def client_address(self, index: int) -> str:
        return self.addresses[index]

    def topic(self, action: str, *words: Word, via: int = 0) -> str:
        """Runs `rbmq topic`."""
        program = [*self._caller.via, *PLAIN, self.lab.command("rbmq")]
        return self.lab.start(*program, "topic", action, self.addresses[via], *words).output()

    def create_topic(self, name: str) -> None:
        self.topic("create", name, "--replicas", self.count)

    def partitions(self, topic: str) -> list[Any]:
        """As `describe` gives them once all replicas are in sync, with each leader's `index`."""

        def look() -> list[Any]:
            cluster = json.loads(self.topic("describe", topic, "--json"))
            addresses = {broker["id"]: broker["kafka_address"] for broker in cluster["brokers"]}
            partitions: list[Any] = cluster["topics"][0]["partitions"]
            for each in partitions:
                known = each["leader"] is not None and each["end_offset"] is not None
                if not known or len(each["in_sync"]) < len(each["replicas"]):
                    raise TrialError(json.dumps(each))
                each["index"] = self.kafka_addresses.index(addresses[each["leader"]])
            return partitions

        return await_value(look, f"every replica of {topic} to be in sync")

    def leaders(self, topic: str) -> list[int]:
        return [each["index"] for each in self.partitions(topic)]

    def leader(self, topic: str) -> int:
        return self.leaders(topic)[0]


class Kafka(LogServers):
    """The first broker is also the only controller, as RBMQ has one etcd."""

    def __init__(self, lab: Lab, count: int, settings: Mapping[str, Word]) -> None:
        super().__init__(lab, count)
        self._tools = kafka_tools(lab)
        self._ports = [lab.free_port() for _ in range(count)]
        self.bootstrap = ",".join(f"{LOOPBACK}:{port}" for port in self._ports)
        controller = f"{LOOPBACK}:{lab.free_port()}"
        cluster_id = base64.urlsafe_b64encode(b"rocket benchmark").decode().rstrip("=")
        self._files = []
        for index, port in enumerate(self._ports):
            listener = f"PLAINTEXT://{LOOPBACK}:{port}"
            own: dict[str, Word] = {
                "node.id": index + 1,
                "process.roles": "broker" if index else "broker,controller",
                "listeners": listener if index else f"{listener},CONTROLLER://{controller}",
                "advertised.listeners": listener,
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": f"1@{controller}",
                "log.dirs": self.folder(index),
                "default.replication.factor": count,
                "min.insync.replicas": count // 2 + 1,
                "offsets.topic.replication.factor": count,
                "offsets.topic.num.partitions": 3,
                "group.initial.rebalance.delay.ms": 0,
                "log.initial.task.delay.ms": 0,
            }
            text = "".join(f"{name}={value}\n" for name, value in (own | dict(settings)).items())
            self._files.append(lab.here.write(f"kafka{index}.properties", text))
            self._tools.run("kafka-storage", "format", "-t", cluster_id, "-c", self._files[-1])

    def command(self, index: int) -> list[Word]:
        announce = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
        return [*java(self.lab), announce, "kafka.Kafka", self._files[index]]

    def await_serving(self, index: int) -> None:
        self.brokers[index].await_log("Kafka Server started", PATIENCE_S)

    def _topics(self, topic: str, *words: Word) -> str:
        flags = ["--bootstrap-server", self.bootstrap, "--topic", topic]
        return self._tools.run("kafka-topics", *flags, *words)

    def create_topic(self, name: str, *settings: str) -> None:
        """The controller's broker is its last choice of leader, so it is never the one killed."""
        replicas = ":".join(str(number) for number in range(self.count, 0, -1))
        flags = [word for setting in settings for word in ("--config", setting)]
        self._topics(name, "--create", "--replica-assignment", replicas, *flags)

    def delete_topic(self, name: str) -> None:
        self._topics(name, "--delete")
        await_value(lambda: not any(self.lab.scratch.glob(f"*/{name}-0*")), "Kafka to delete files")

    def leader(self, topic: str) -> int:
        def look() -> re.Match[str] | None:
            in_sync = ",".join([r"\d+"] * self.count)
            return re.search(rf"Leader: (\d+).*Isr: {in_sync}", self._topics(topic, "--describe"))

        return int(await_value(look, f"every replica of {topic} to be in sync")[1]) - 1


class JetStream(LogServers):
    """A topic is a stream in files, with one subject of the same name."""

    def __init__(self, lab: Lab, count: int, syncs_each_write: bool) -> None:
        super().__init__(lab, count)
        self._program = lab.settings.build / "jetstream" / "nats-server"
        if not self._program.exists():
            self._program = lab.peer("nats-server")
        version = list(map(int, re.findall(r"\d+", lab.start(self._program, "--version").output())))
        if syncs_each_write and version < [2, 10]:
            raise UnavailableError("nats-server syncs each write only from version 2.10")
        self._buffers_writes = count == 1 and not syncs_each_write and version >= [2, 12]
        self._ports = [lab.free_port() for _ in range(count)]
        self.bootstrap = ",".join(f"nats://{LOOPBACK}:{port}" for port in self._ports)
        routes = [f"{LOOPBACK}:{lab.free_port()}" for _ in range(count)]
        self._files = []
        for index, port in enumerate(self._ports):
            store: dict[str, Word] = {"store_dir": str(self.folder(index))}
            if syncs_each_write:
                store["sync_interval"] = "always"
            config: dict[str, object] = {
                "server_name": f"broker{index}",
                "listen": f"{LOOPBACK}:{port}",
                "jetstream": store,
            }
            if count > 1:
                urls = [f"nats://{route}" for route in routes]
                config["cluster"] = {"name": "bench", "listen": routes[index], "routes": urls}
            self._files.append(lab.here.write(f"nats{index}.conf", json.dumps(config, indent=1)))

    def command(self, index: int) -> list[Word]:
        return [self._program, "--config", self._files[index]]

    def await_serving(self, index: int) -> None:
        self.brokers[index].await_log("Server is ready", PATIENCE_S)

    def client_address(self, index: int) -> str:
        urls = self.bootstrap.split(",")
        return ",".join(urls[index:] + urls[:index])

    def _ask(self, subject: str, body: str = "") -> Any:
        request = f'CONNECT {{"verbose":false}}\r\nSUB reply 1\r\nPUB $JS.API.{subject} reply '
        try:
            with socket.create_connection((LOOPBACK, self._ports[0]), timeout=2) as link:
                link.sendall(f"{request}{len(body)}\r\n{body}\r\n".encode())
                with link.makefile() as lines:
                    reply = json.loads(next(line for line in lines if line.startswith("{")))
        except (OSError, StopIteration) as error:
            raise TrialError(f"JetStream did not answer {subject}: {error}") from None
        if "error" in reply:
            raise TrialError(f"JetStream refused {subject}: {reply['error']}")
        return reply

    def create_topic(self, name: str) -> None:
        stream = {"name": name, "storage": "file", "num_replicas": self.count}
        if self._buffers_writes:
            stream["persist_mode"] = "async"
        body = json.dumps(stream)
        await_value(lambda: self._ask(f"STREAM.CREATE.{name}", body), "JetStream to start")

    def leader(self, topic: str) -> int:
        def look() -> str | None:
            cluster = self._ask(f"STREAM.INFO.{topic}").get("cluster", {"leader": "broker0"})
            current = sum(replica["current"] for replica in cluster.get("replicas", ()))
            return str(cluster.get("leader", "")) if current == self.count - 1 else None

        return int(await_value(look, f"every replica of {topic} to be in sync")[-1])

"""The servers that a run starts let in nobody who lacks its secret."""

import contextlib
import socket
import unittest
from collections.abc import Callable
from pathlib import Path

from rig import BUILD, PATIENCE_S

from runner.brokers import Broker, start_memcached, start_peer, start_rbmq
from runner.cluster import Reach, open_cluster
from runner.lab import Lab, Settings, UnavailableError, open_lab
from runner.tables import messaging, nessie, resilience


class Servers(unittest.TestCase):
    def setUp(self) -> None:
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        settings = Settings(BUILD, 0.01, True, None, PATIENCE_S, False)
        self.lab = stack.enter_context(
            open_lab(settings, stack.enter_context(open_cluster([], Reach())))
        )

    def expect_refusal(self, start: Callable[[Lab], Broker], request: bytes, word: bytes) -> None:
        try:
            server = start(self.lab)
        except UnavailableError as error:
            self.skipTest(str(error))
        host, _, port = server.addresses[0].partition("://")[2].rpartition(":")
        with socket.create_connection((host, int(port)), PATIENCE_S) as stranger:
            stranger.sendall(request)
            lines = stranger.makefile("rb")
            answer = next(line for line in lines if not line.startswith(b"INFO"))
        self.assertIn(word, answer)
        command_line = Path(f"/proc/{server.process.pid}/cmdline").read_text()
        self.assertNotIn(self.lab.here.secret, command_line)
        self.assertNotIn(self.lab.here.password, command_line)

    def test_redis(self) -> None:
        self.expect_refusal(lambda lab: start_peer(lab, "redis"), b"GET k\r\n", b"NOAUTH")

    def test_nats(self) -> None:
        request = b"CONNECT {}\r\nPING\r\n"
        self.expect_refusal(lambda lab: start_peer(lab, "nats"), request, b"Authorization")

    def test_memcached(self) -> None:
        self.expect_refusal(start_memcached, b"get k\r\n", b"unauthenticated")

    def test_the_benchmarks_clients_get_in(self) -> None:
        mix = nessie.Mix(size=64, keys=16, gets=50)
        trials: dict[str, Callable[[Lab], object]] = {
            "Redis's channels": lambda lab: messaging.round_trip(lab, "redis", "tcp"),
            "NATS": lambda lab: messaging.round_trip(lab, "nats", "tcp"),
            "Redis's keys": lambda lab: nessie.redis(lab, mix),
            "Redis's replicas": lambda lab: resilience.replicated_redis(lab, mix),
            "memcached": lambda lab: nessie.memcached(lab, mix),
        }
        for name, trial in trials.items():
            with self.subTest(name):
                try:
                    self.assertTrue(trial(self.lab))
                except UnavailableError as error:
                    self.skipTest(str(error))

    def test_the_suites_own(self) -> None:
        def start(lab: Lab) -> Broker:
            process = start_rbmq(lab, ["tcp"], "--resp", "127.0.0.1:0").process
            return Broker(process, ["tcp://" + process.await_log(r"Redis port listening on (\S+)")])

        self.expect_refusal(start, b"PUBLISH t m\r\n", b"NOAUTH")

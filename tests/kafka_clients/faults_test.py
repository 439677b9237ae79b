"""Three brokers are killed, stopped and cut off, while clients of both kinds go on working.

Each broker, etcd and the clients have a network namespace. ROCKET_TEST_FAULT_SECONDS (20) is how
long new faults begin, and ROCKET_TEST_SEED repeats their choice, though not their timing.
"""

import contextlib
import os
import random
import re
import shutil
import signal
import sys
import time
import unittest
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fixtures import new_lab, start_rbmq
from history import Entry, History, violations
from runner.lab import Lab, Process, TrialError, UnavailableError
from runner.log_servers import Place, Rbmq, start_etcd
from runner.namespaces import Namespace, wire_up
from workload import PARTITIONS, TOPIC, Workload

SECONDS = float(os.environ.get("ROCKET_TEST_FAULT_SECONDS", 20))
SEED = int(os.environ.get("ROCKET_TEST_SEED", random.randrange(1 << 30)))
ALL = (0, 1, 2)

# Harms the brokers with those indexes, for as long as its context lasts.
Harm = Callable[[Sequence[int]], contextlib.AbstractContextManager[None]]


@contextlib.contextmanager
def stopped(processes: Sequence[Process]) -> Iterator[None]:
    for process in processes:
        process.send(signal.SIGSTOP)
    yield
    for process in processes:
        process.send(signal.SIGCONT)


class Site:
    """The cluster, and the ways to harm some of its brokers for a while."""

    def __init__(self, lab: Lab) -> None:
        *self.hosts, self.etcd_host, self.client_host = wire_up(lab, len(ALL) + 2)
        *places, etcd, self.clients = (
            Place(host.ip, host.via) for host in (*self.hosts, self.etcd_host, self.client_host)
        )
        self.etcd, url = start_etcd(lab, etcd)
        self.servers = Rbmq(lab, places, "--insecure", etcd=url, caller=self.clients)
        self.servers.start()

    @contextlib.contextmanager
    def kill(self, victims: Sequence[int]) -> Iterator[None]:
        self.check_alive()
        for index in victims:
            self.servers.brokers[index].send(signal.SIGKILL)
        for index in victims:
            self.servers.kill(index)
        yield
        self.servers.start(*victims)

    @contextlib.contextmanager
    def restart(self, victims: Sequence[int]) -> Iterator[None]:
        for index in victims:
            self.servers.brokers[index].send(signal.SIGTERM)
            try:
                self.servers.brokers[index].output()
            except TrialError as error:
                # On a busy machine it may fail to hand over in time, but it must not crash or hang.
                if not re.search(r"ended with status \d", str(error)):
                    raise
                print(f"\n{error}", file=sys.stderr)
            self.servers.kill(index)
        yield
        self.servers.start(*victims)

    def stop(self, victims: Sequence[int]) -> contextlib.AbstractContextManager[None]:
        return stopped([self.servers.brokers[index] for index in victims])

    def stop_etcd(self, _: Sequence[int]) -> contextlib.AbstractContextManager[None]:
        return stopped([self.etcd])

    @contextlib.contextmanager
    def cut(self, others: Sequence[Namespace], victims: Sequence[int]) -> Iterator[None]:
        """Packets are dropped as they arrive, so that no sender is told."""
        rules: dict[Namespace, set[str]] = {}
        for victim in (self.hosts[index] for index in victims):
            for other in set(others) - {victim}:
                rules.setdefault(victim, set()).add(other.ip)
                rules.setdefault(other, set()).add(victim.ip)
        for host, sources in rules.items():
            chain = f"type filter hook input priority 0; ip saddr {{ {', '.join(sources)} }} drop;"
            host.run(f"nft 'table ip cut {{ chain arrivals {{ {chain} }}; }}'")
        yield
        for host in rules:
            host.run("nft delete table ip cut")

    def check_alive(self) -> None:
        for broker in self.servers.brokers.values():
            if complaint := broker.complaint():
                raise AssertionError(complaint)


@dataclass(frozen=True)
class Fault:
    name: str
    apply: Harm
    whom: str
    # Whether the other two must go on without its victim.
    is_survived: bool


def choose_faults(site: Site, dice: random.Random) -> Iterator[Fault]:
    """Even a brief run has the first three. Then every kind comes once before any comes again."""
    everyone = [*site.hosts, site.etcd_host, site.client_host]
    kinds: dict[str, tuple[Harm, bool]] = {
        "kill": (site.kill, True),
        "stop": (site.stop, True),
        "restart": (site.restart, True),
        "cut off": (partial(site.cut, everyone), True),
        "cut from etcd": (partial(site.cut, [site.etcd_host]), True),
        "cut from peers and etcd": (partial(site.cut, [*site.hosts, site.etcd_host]), True),
        "cut from peers": (partial(site.cut, site.hosts), False),
        "cut from clients": (partial(site.cut, [site.client_host]), False),
    }
    faults = {
        (name, whom): Fault(name, apply, whom, is_survived and whom in ("a leader", "a follower"))
        for name, (apply, is_survived) in kinds.items()
        for whom in ("a leader", "a follower", "two", "all")
    }
    yield from (faults["kill", "a leader"], faults["cut off", "a leader"], faults["kill", "all"])
    deck = [*faults.values(), Fault("stop etcd for", site.stop_etcd, "all", False)]
    while True:
        yield from dice.sample(deck, len(deck))


def inflict(fault: Fault, site: Site, workload: Workload, dice: random.Random) -> None:
    leader = site.servers.leaders(TOPIC)[dice.randrange(PARTITIONS)]
    follower = dice.choice([index for index in ALL if index != leader])
    choices = {"a leader": [leader], "a follower": [follower], "two": [leader, follower]}
    victims = choices.get(fault.whom, ALL)
    # Some end before a lease does, and some after.
    seconds, awaits_failover = dice.uniform(0.3, 4), fault.is_survived and dice.random() < 0.7
    print(f"{time.strftime('%T')} {fault.name} {fault.whom} {victims}", end="", file=sys.stderr)
    began = time.monotonic()
    with fault.apply(victims):
        time.sleep(seconds)
        if awaits_failover:
            workload.await_progress()
    ended = time.monotonic()
    # A fault may also strike while the clients are still recovering from the last.
    workload.await_progress(readers_too=dice.random() < 0.5)
    until = "until all had resumed, " if awaits_failover else ""
    times = f"{ended - began:.1f} s, and progress {time.monotonic() - ended:.1f} s after"
    print(f": {until}{times}", file=sys.stderr)
    site.check_alive()


def in_brief(found: dict[str, list[Entry]]) -> dict[str, str]:
    return {rule: f"{len(entries)}, from {entries[:3]}" for rule, entries in found.items()}


class Faults(unittest.TestCase):
    maxDiff = None

    def test_no_acknowledged_record_is_lost_doubled_or_reordered(self) -> None:
        with new_lab("faults") as lab:
            try:
                lab.peer("nft")
                site = Site(lab)
            except UnavailableError as error:
                self.skipTest(str(error))
            print(f"\nROCKET_TEST_SEED={SEED}", file=sys.stderr)
            workload, dice = Workload(lab, site.servers, site.clients), random.Random(SEED)
            workload.await_progress()
            deadline = time.monotonic() + SECONDS
            for number, fault in enumerate(choose_faults(site, dice)):
                if number >= 3 and time.monotonic() > deadline:
                    break
                inflict(fault, site, workload, dice)
            workload.await_progress()
            workload.stop_producing()
            workload.stop_reading()
            history = workload.history()
            print(f"{len(history.acknowledged)} records were acknowledged", file=sys.stderr)
            self.assertEqual(in_brief(violations(history)), {})


class Checker(unittest.TestCase):
    def test_it_notices_a_broker_whose_folder_went_back_in_time(self) -> None:
        with new_lab("checker") as lab:
            servers = start_rbmq(lab, 1)
            workload, folder, copy = Workload(lab, servers), servers.folder(0), lab.scratch / "copy"
            workload.await_progress()
            servers.kill(0)
            shutil.copytree(folder, copy)
            servers.start()
            workload.await_progress(readers_too=False)
            workload.stop_producing()
            workload.stop_reading()
            self.assertEqual(in_brief(violations(workload.history())), {})
            servers.kill(0)
            shutil.rmtree(folder)
            copy.rename(folder)
            servers.start()
            gone = {f"read by {name}, and then gone" for name in workload.readers}
            self.assertEqual(set(violations(workload.history())), {"lost", *gone})

    def test_each_rule_can_be_broken(self) -> None:
        def log_of(*numbers: int) -> list[Entry]:
            return [Entry(0, offset, f"p:{number}") for offset, number in enumerate(numbers)]

        log = log_of(1, 2, 3)
        sound = History(log, log, {"c": log}, {"g": log + log[1:]})
        cases = {
            "lost": replace(sound, acknowledged=log_of(1, 2, 3, 4)),
            "moved": replace(sound, acknowledged=[Entry(0, 2, "p:2")]),
            "doubled": History(log_of(1, 2, 2), []),
            "reordered": History(log_of(1, 3, 2), []),
            "after a gap": History(log[::2], []),
            "read by g, and then gone": replace(sound, groups={"g": log_of(1, 2, 3, 4)}),
            "never read by g": replace(sound, groups={"g": log[::2]}),
            "read out of order by c": replace(sound, consumers={"c": log + log[1:]}),
        }
        self.assertEqual(violations(sound), {})
        for rule, history in cases.items():
            self.assertEqual(list(violations(history)), [rule])

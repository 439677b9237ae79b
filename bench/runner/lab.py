"""The hosts, processes, ports and scratch files of one trial. No process or file outlives it."""

import contextlib
import functools
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from runner.cluster import LOOPBACK as LOOPBACK
from runner.cluster import Cluster, Site
from runner.link import HostError
from runner.machine import GRACE_S

Figures = dict[str, float]
Word = str | int | float | Path
Found = TypeVar("Found")


class TrialError(Exception):
    """A trial gave no figures. Its rows are reported as failed, and the others still run."""


class UnavailableError(TrialError):
    """A host lacks something that a trial needs. Its rows are reported as skipped."""


@dataclass(frozen=True)
class Settings:
    build: Path
    seconds: float
    smoke: bool
    rdma_host: str | None
    patience: float
    verbose: bool
    warm_up_share: float = 0.2
    in_guest: bool = False
    repeats: int = 1

    @property
    def warm_up(self) -> float:
        return self.seconds * self.warm_up_share


class Process:
    def __init__(self, site: Site, child: int, command: str, patience: float) -> None:
        self._machine, self._child = site.machine, child
        self._command, self._patience = command, patience
        self.stop_signal = signal.SIGTERM
        self._was_stopped = False

    @functools.cached_property
    def pid(self) -> int:
        """On its own host."""
        return self._machine.pid(self._child)

    def await_log(self, pattern: str = r"ready: (\S+)", timeout: float | None = None) -> str:
        """Waits for a match in either output, and returns its last group, or else all of it."""
        found = self._await(lambda: re.search(pattern, self._log()), f"print {pattern!r}", timeout)
        return found[found.lastindex or 0]

    def await_port(self, port: int) -> None:
        """Waits for a TCP listener without connecting, since some accept only one caller."""
        self._await(
            lambda: self._machine.listens(self._child, port), f"listen on port {port}", None
        )

    def output(self, timeout: float | None = None) -> str:
        """Waits for a successful exit, and returns the standard output."""
        status = self._wait(timeout or self._patience)
        if status is None:
            raise self._failure("did not finish in time")
        if status != 0:
            raise self._failure(f"ended with status {status}")
        return self._machine.outputs(self._child)[0]

    def figures(self, timeout: float | None = None) -> Figures:
        """Waits for a successful exit, and returns the JSON object on the last line of output."""
        try:
            last = self.output(timeout).splitlines()[-1]
            return {name: float(value) for name, value in json.loads(last).items()}
        except (IndexError, ValueError, AttributeError, TypeError):
            raise self._failure("printed no figures") from None

    def cpu_seconds(self) -> float:
        """What it and its running children have used so far."""
        return self._machine.cpu_seconds(self._child)

    def send(self, number: signal.Signals) -> None:
        """Signals it and its children."""
        self._machine.send(self._child, int(number))

    def stop(self) -> None:
        self._was_stopped = True
        self.send(self.stop_signal)
        self._wait(GRACE_S)
        self._machine.end(self._child)

    def complaint(self) -> str:
        """Why it has failed, if it has."""
        status = 0 if self._was_stopped else self._wait(0)
        return str(self._failure(f"ended with status {status}")) if status else ""

    def transcript(self) -> str:
        """Its command, and all that it has printed."""
        return f"+ {self._command}\n{self._log()}"

    def _wait(self, seconds: float) -> int | None:
        """In slices, since a host that is silent for long counts as lost."""
        deadline = time.monotonic() + seconds
        while True:
            left = deadline - time.monotonic()
            status = self._machine.wait(self._child, min(left, 0.5))
            if status is not None or left <= 0.5:
                return status

    def _await(self, look: Callable[[], Found | None], what: str, timeout: float | None) -> Found:
        began = time.monotonic()
        while True:
            waited = time.monotonic() - began
            hopeless = self._wait(0) is not None or waited > (timeout or self._patience)
            if found := look():
                return found
            if hopeless:
                raise self._failure(f"did not {what}")
            time.sleep(0.005 if waited < 5 else 0.05)

    def _log(self) -> str:
        """Whole lines only, so that a pattern never matches half an address."""
        return "".join(text[: text.rfind("\n") + 1] for text in self._machine.outputs(self._child))

    def _failure(self, what: str) -> TrialError:
        return TrialError(
            "\n    ".join([f"{self._command} {what}", *self._log().splitlines()[-8:]])
        )


class Host:
    """A place for a trial's processes: a host of the list or, without one, this machine."""

    _names = itertools.count()

    def __init__(self, lab: "Lab", site: Site) -> None:
        self._lab, self._site = lab, site
        self.remote = site is not lab.cluster.here
        self.name, self.ip, self.facts = site.name, site.ip, site.facts
        self.cores = len(site.facts["cores"])
        self._scratch = ""

    @property
    def scratch(self) -> str:
        """An empty folder there, and each process's working folder."""
        if not self._scratch:
            self._scratch = self._site.machine.make_folder(
                self._site.folder if self.remote else None
            )
        return self._scratch

    @property
    def interface(self) -> str:
        found = self._site.facts["interfaces"].items()
        return next((str(name) for name, each in found if each["ip"] == self.ip), "all")

    @property
    def secret(self) -> str:
        """The run's. It may go into a file from `write`, but never onto a command line."""
        return self._site.secret

    @property
    def password(self) -> str:
        """What the benchmarks' clients send to every server that asks. The same rule holds."""
        return self._lab.password_of(self.secret)

    @property
    def rdma_ip(self) -> str:
        return self.ip if self.remote else str(self._lab.settings.rdma_host)

    def has(self, program: str) -> bool:
        return self._site.machine.has_program(program)

    def free_port(self) -> int:
        return self._site.machine.free_port(self.ip)

    def address(self, transport: str) -> str:
        """A fresh address there for "shm", "tcp", "tls", "rdma" or "srdma"."""
        if transport == "shm":
            return f"shm://bench-{os.getpid()}-{next(self._names)}"
        host = self.rdma_ip if transport.endswith("rdma") else self.ip
        return f"{transport}://{host}:{self.free_port()}"

    def write(self, name: str, text: str) -> str:
        """Makes a file in `scratch` that only this user can read, and returns its path."""
        self._site.write(path := f"{self.scratch}/{name}", text.encode())
        return path

    def start(
        self,
        *words: Word,
        env: Mapping[str, str] | None = None,
        core: int | None = None,
    ) -> Process:
        """Starts a process, which ends with the trial at the latest. `core` pins it.

        A `Path` names a file of this machine, and is copied there. A program that is named by a
        string is the host's own. ROCKET_SECRET_FILE names the run's secret.
        """
        site, settings = self._site, self._lab.settings
        command, variables = [self._spell(word) for word in words], dict(env or {})
        if self.remote and any(isinstance(word, Path) for word in words):
            variables["LD_LIBRARY_PATH"] = f"{site.folder}/lib"
        variables.setdefault("ROCKET_SECRET_FILE", site.secret_file)
        if core is not None:
            if core >= self.cores:
                raise UnavailableError(f"it needs {core + 1} cores on {self.name}")
            command = ["taskset", "-c", str(site.facts["cores"][core]), *command]
        place = f"on {self.name}: " if self.remote else ""
        if settings.verbose:
            assignments = [f"{name}={value}" for name, value in variables.items()]
            os.write(2, f"+ {place}{shlex.join(assignments + command)}\n".encode())
        try:
            child = site.machine.start(command, variables, self.scratch)
        except OSError as error:
            raise TrialError(f"{place}cannot run {command[0]}: {error.strerror}") from error
        self._lab.processes.append(
            Process(site, child, place + shlex.join(command), settings.patience)
        )
        return self._lab.processes[-1]

    def clear(self) -> None:
        if self._scratch:
            self._site.machine.remove_folder(self._scratch)

    def _spell(self, word: Word) -> str:
        if not (self.remote and isinstance(word, Path)):
            return str(word)
        if not word.is_file():
            raise TrialError(f"cannot copy {word} to {self.name}: there is no such file")
        return f"{self._site.folder}/{self._lab.cluster.copy(word)}"


class Lab:
    """What a trial is given. `start`, `address`, `free_port` and `scratch` mean this machine."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self.settings, self.cluster = settings, cluster
        self.processes: list[Process] = []
        self.here = Host(self, cluster.here)
        self.hosts = [self.here if s is cluster.here else Host(self, s) for s in cluster.sites]
        self.server = self.hosts[0]
        self.scratch = Path(self.here.scratch)

    def client(self, number: int = 0) -> Host:
        """The hosts other than the server's, in turn."""
        others = self.hosts[1:] or self.hosts
        return others[number % len(others)]

    @property
    def timing(self) -> list[Word]:
        """The flags of `rocket::bench::Timing`."""
        warm_up, seconds = self.settings.warm_up, self.settings.seconds
        return ["--warm-up", f"{round(warm_up * 1e6)}us", "--duration", f"{round(seconds * 1e6)}us"]

    def benchmark(self, name: str) -> Path:
        """The program that `rocket_benchmark(name ...)` builds."""
        return self.settings.build / "bench" / f"bench_{name}"

    def command(self, name: str) -> Path:
        """One of the suite's commands."""
        return self.settings.build / "bin" / name

    def peer(self, name: str) -> Path:
        """A program that is installed on this machine."""
        found = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
        if not found:
            raise UnavailableError(f"{name} is not installed")
        return Path(found)

    def free_port(self) -> int:
        return self.here.free_port()

    def address(self, transport: str) -> str:
        return self.here.address(transport)

    def start(
        self, *words: Word, env: Mapping[str, str] | None = None, core: int | None = None
    ) -> Process:
        return self.here.start(*words, env=env, core=core)

    def certificate(self) -> tuple[Path, Path]:
        """A self-signed certificate for loopback and every host's address, and its key."""
        certificate, key = self.scratch / "certificate.pem", self.scratch / "key.pem"
        if not certificate.exists():
            names = ",".join({f"IP:{host.ip}" for host in (self.here, *self.hosts)})
            flags: list[Word] = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
            flags += ["-subj", "/CN=bench", "-addext", f"subjectAltName={names}"]
            self.start(
                "openssl", "req", "-x509", *flags, "-out", certificate, "-keyout", key
            ).output()
        return certificate, key

    def password_of(self, secret: str) -> str:
        """What the suite's Redis and HTTP ports take from a holder of `secret`."""

        def derive(lab: Lab) -> str:
            file = lab.here.write("secret", secret)
            command = lab.start(lab.command("rocketnet"), "password", "--secret-file", file)
            return command.output().strip()

        return self.keep(f"the password of {secret}", derive)

    def cpu_percents(self, *groups: Sequence[Process]) -> list[float]:
        """Of one core, for each group together. Call it as their warm-up begins."""

        def read() -> list[tuple[float, float]]:
            return [(each.cpu_seconds(), time.monotonic()) for group in groups for each in group]

        time.sleep(self.settings.warm_up)
        before = read()
        time.sleep(0.8 * self.settings.seconds)  # So that all are still at work.
        shares = ((b[0] - a[0]) / (b[1] - a[1]) for a, b in zip(before, read(), strict=True))
        return [100 * sum(itertools.islice(shares, len(group))) for group in groups]

    def keep(self, name: str, start: Callable[["Lab"], Found]) -> Found:
        """For what is slow to start: calls `start` once, with a lab that lasts the whole run."""
        if name not in self.cluster.kept:
            with contextlib.ExitStack() as stack:
                lab = stack.enter_context(open_lab(self.settings, self.cluster))
                self.cluster.kept[name] = start(lab)
                self.cluster.at_exit.callback(stack.pop_all().close)
        return cast(Found, self.cluster.kept[name])


@contextlib.contextmanager
def open_lab(settings: Settings, cluster: Cluster) -> Iterator[Lab]:
    lab = Lab(settings, cluster)
    try:
        yield lab
    except TrialError as error:
        # The process that was waited for often fails only because another one has.
        complaints = [str(error), *(process.complaint() for process in lab.processes)]
        raise type(error)("\n  ".join(filter(None, dict.fromkeys(complaints)))) from None
    finally:
        steps = [process.stop for process in reversed(lab.processes)]
        for step in steps + [host.clear for host in {lab.here, *lab.hosts}]:
            with contextlib.suppress(HostError):  # A lost host cleans up by itself.
                step()

"""The hosts of a run: reaching them, choosing their addresses, and copying programs to them."""

import contextlib
import re
import secrets
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from runner.hostlist import Entry
from runner.link import HostError, Link
from runner.machine import Machine, pack

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

LOOPBACK = "127.0.0.1"
PIECE_BYTES = 1 << 20

# These must match a host's loader and its RDMA drivers, so a host that has them uses its own.
HOSTS_OWN = re.compile(
    r"lib(c|m|dl|rt|pthread|resolv|util|ibverbs|rdmacm|ibumad|mlx\d|efa|nl-.*)\.so"
)


@dataclass(frozen=True)
class Reach:
    """How to use the hosts."""

    transport: str = "tcp"
    interface: str = ""
    folder: str | None = None
    silence_s: float = 30


@dataclass
class Site:
    """A host, for the length of a run. `folder` holds its secret and what was copied to it."""

    name: str
    machine: Machine
    facts: dict[str, Any]
    folder: str
    secret: str = field(repr=False)
    ip: str = LOOPBACK

    @property
    def secret_file(self) -> str:
        return f"{self.folder}/secret"

    def write(self, path: str, data: bytes, mode: int = 0o600) -> None:
        for at in range(0, len(data) or 1, PIECE_BYTES):
            self.machine.append(path, pack(data[at : at + PIECE_BYTES]), mode)


def for_each(items: Sequence[Item], work: Callable[[Item], Outcome]) -> list[Outcome]:
    pool = ThreadPoolExecutor(16)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def libraries_of(program: Path) -> dict[str, Path]:
    text = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    return {name: Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", text)}


@dataclass
class Cluster:
    """`sites` is only `here` unless the run was given hosts."""

    here: Site
    sites: list[Site]
    kept: dict[str, Any] = field(default_factory=dict)
    at_exit: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    _copies: dict[Path, str] = field(default_factory=dict)
    _libraries: set[str] = field(default_factory=set)

    def copy(self, file: Path) -> str:
        """Gives every host `file` and the libraries that it needs. Returns its place in `folder`.

        All get it at once, so that no later start is delayed while others are being timed.
        """
        if file not in self._copies:
            place = f"{len(self._copies)}/{file.name}"
            needed = {n: p for n, p in libraries_of(file).items() if n not in self._libraries}

            def send(site: Site) -> None:
                try:
                    site.write(f"{site.folder}/{place}", file.read_bytes(), 0o700)
                    for name, path in needed.items():
                        if not (HOSTS_OWN.match(name) and site.machine.has_library(name)):
                            site.write(f"{site.folder}/lib/{name}", path.read_bytes(), 0o700)
                except OSError as error:
                    raise HostError(
                        f"cannot copy {file.name} to {site.name}: {error}; see --host-folder"
                    ) from None

            for_each(self.sites, send)
            self._copies[file] = place
            self._libraries |= set(needed)
        return self._copies[file]


def choose_ip(entry: Entry, site: Site, reach: Reach) -> str:
    ips: dict[str, str] = {name: each["ip"] for name, each in site.facts["interfaces"].items()}
    if entry.address:
        wanted = entry.address
    elif reach.interface:
        wanted = ips.get(reach.interface, reach.interface)
    elif reach.transport == "rdma":
        names = [name for port in site.facts["rdma"] for name in port["interfaces"] if name in ips]
        if not names:
            raise HostError(
                f"{site.name} has no active RDMA port with an IPv4 address; run `rocketnet doctor` "
                "there, or use --transport tcp"
            )
        wanted = ips[names[0]]
    else:
        reached_at = site.machine.variable("SSH_CONNECTION").split()[2:3]
        wanted = entry.usual or "".join(reached_at) or entry.name.rpartition("@")[2]
    try:
        ip = socket.gethostbyname(wanted) if entry.address or not reach.interface else wanted
        site.machine.free_port(socket.inet_ntoa(socket.inet_aton(ip)))
    except (OSError, UnicodeError):
        has = ", ".join(f"{name} {ip}" for name, ip in ips.items())
        raise HostError(
            f"{site.name} has no IPv4 address at {wanted}, only {has}; choose with --interface "
            "NAME, or list the host as NAME=ADDRESS"
        ) from None
    return ip


def settle(name: str, machine: Machine, parent: str | None, secret: str) -> Site:
    facts = machine.describe()
    try:
        site = Site(name, machine, facts, machine.make_folder(parent), secret)
        site.write(site.secret_file, secret.encode())
    except OSError as error:
        raise HostError(f"cannot write on {name}: {error}; see --host-folder") from None
    return site


def check_alike(here: Site, sites: list[Site]) -> None:
    for site in sites:
        if site.facts["architecture"] != here.facts["architecture"]:
            raise HostError(
                f"{site.name} is {site.facts['architecture']}, and the programs are built for "
                f"{here.facts['architecture']}; run the benchmarks from a machine of its kind"
            )
        if len(sites) > 1 and site.ip.startswith("127."):
            raise HostError(
                f"the other hosts cannot reach {site.name} at {site.ip}; list it as NAME=ADDRESS"
            )


@contextlib.contextmanager
def open_cluster(entries: Sequence[Entry], reach: Reach) -> Iterator[Cluster]:
    """Each run has a new secret, which travels only on the agents' standard input."""
    secret = secrets.token_hex(32)
    with contextlib.ExitStack() as stack:
        machine = stack.enter_context(contextlib.closing(Machine()))
        here = settle("this machine", machine, None, secret)
        links = [
            stack.enter_context(contextlib.closing(Link(each.name, each.command, reach.silence_s)))
            for each in entries
        ]
        for link in links:  # So that the hosts clean up at the same time.
            stack.callback(link.hang_up)

        def join(number: int) -> Site:
            entry = entries[number]
            site = settle(entry.name, cast(Machine, links[number]), reach.folder, secret)
            site.ip = choose_ip(entry, site, reach)
            return site

        sites = for_each(range(len(entries)), join)
        check_alike(here, sites)
        cluster = Cluster(here, sites or [here])
        with cluster.at_exit:
            yield cluster

"""What a run was made with: the commit, the compiler, the peers' versions and the hardware."""

import re
import shutil
import subprocess
import sys
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from runner.cluster import Site
from runner.inventory import read

ROOT = Path(__file__).resolve().parents[2]

PACKAGES = """apache2-bin libhiredis-dev libibverbs1 libnats-dev librabbitmq-dev librdkafka-dev
libssl-dev libzmq3-dev memcached nats-server nginx perftest rabbitmq-server redis-server
ucx-utils""".split()


def ask(*command: str | Path) -> str:
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def versions(build: Path) -> dict[str, str]:
    cache = dict(re.findall(r"^(\w+):\w+=(.*)", read(build / "CMakeCache.txt"), re.MULTILINE))
    found = {
        "suite": cache.get("CMAKE_PROJECT_VERSION", ""),
        "build": cache.get("CMAKE_BUILD_TYPE", ""),
        "compiler": ask(cache.get("CMAKE_CXX_COMPILER", "c++"), "--version").split("\n")[0],
    }
    for name in ("jetstream", "kafka"):
        if installed := read(build / name / "installed").split():
            found[name] = re.split("[:@]", installed[0])[-1]
    listed = ask("dpkg-query", "-W", "-f", "${Package} ${Version}\n", *PACKAGES)
    return found | dict(re.findall(r"(\S+) (\S+)", listed))


def describe(build: Path, sites: list[Site]) -> dict[str, Any]:
    return {
        "began": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "arguments": sys.argv[1:],
        "commit": ask("git", "-C", ROOT, "describe", "--always", "--dirty", "--abbrev=12"),
        "versions": versions(build),
        "hosts": [{"name": site.name, "ip": site.ip, **site.facts} for site in sites],
    }

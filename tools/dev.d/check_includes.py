"""Checks that the libraries' #include lines follow the layers of docs/architecture.md.

Usage: check_includes.py ROOT. Prints each violation, and exits with 1 if there is any.
"""

import graphlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SHARED = "src"

# Each part's folders in rows, lowest layer first. A folder may include its own row and earlier
# ones, and a product may also include all of SHARED. A folder that is not named has its parent's
# row.
LAYERS: dict[str, list[list[str]]] = {
    SHARED: [
        ["include/rocketnet"],
        ["src/base"],
        ["src/security"],
        ["src/memory", "src/wire", "src/core"],
        ["src/transport"],
        ["src/async"],
        ["src/rpc"],
        ["src/http", "src/metrics", "src/doctor"],
        ["src/cluster", "src/storage"],
        ["src/server"],
        ["src/resp"],
    ],
    "nessie": [
        ["include/nessie"],
        ["nessie/format", "nessie/protocol"],
        ["nessie/client"],
        ["nessie/transaction"],
        ["nessie/shard"],
        ["nessie/durability"],
        ["nessie/direct"],
        ["nessie/replication"],
        ["nessie/server", "nessie/resp"],
    ],
    "rocketbufs": [
        ["include/rocketbufs"],
        ["rocketbufs/core"],
        ["rocketbufs/rbmq/common"],
        ["rocketbufs/rbmq/records"],
        ["rocketbufs/rbmq/log"],
        ["rocketbufs/rbmq/replication"],
        ["rocketbufs/rbmq/native"],
        ["rocketbufs/rbmq/groups"],
        ["rocketbufs/rbmq/kafka", "rocketbufs/rbmq/admin"],
        ["rocketbufs/rbmq/stored"],
        ["rocketbufs/rbmq", "rocketbufs/streams"],
    ],
    "libception": [
        ["include/libception"],
        ["libception/common"],
        ["libception/deception", "libception/reception", "libception/control"],
    ],
}

INCLUDE = re.compile(r'\s*#\s*include\s*(?:"(?P<quoted>[^"]+)"|<(?P<angled>[^>]+)>)')


class Layer(NamedTuple):
    part: str
    row: int


class Include(NamedTuple):
    """One #include of a file of the project. Both paths are relative to the root."""

    source: Path
    line: int
    target: Path

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: includes {self.target}"


LAYER_OF_FOLDER = {
    Path(folder): Layer(part, row)
    for part, rows in LAYERS.items()
    for row, folders in enumerate(rows)
    for folder in folders
}


def layer_of(file: Path) -> Layer | None:
    return next((LAYER_OF_FOLDER[up] for up in file.parents if up in LAYER_OF_FOLDER), None)


def includes_of(root: Path, source: Path) -> Iterator[Include]:
    """Resolves each name in the compiler's order. Other libraries' headers are left out."""
    searched = [Path(source.parts[0]), Path(SHARED), Path("include")]
    for number, line in enumerate((root / source).read_text(encoding="utf-8").splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        folders = [source.parent, *searched] if match["quoted"] else searched
        name = match["quoted"] or match["angled"]
        candidates = (Path(os.path.normpath(folder / name)) for folder in folders)
        if target := next((path for path in candidates if (root / path).is_file()), None):
            yield Include(source, number, target)


def layer_fault(own: Layer, other: Layer | None) -> str | None:
    if other is None:
        return "which is in no layer"
    if other.part == own.part:
        return "which is in a later layer" if other.row > own.row else None
    return None if other.part == SHARED else f"but {own.part} may not use {other.part}"


def find_cycle(includes: list[Include]) -> list[Include]:
    """Returns an include for each step of one cycle among folders, or nothing if there is none."""
    steps = {(one.source.parent, one.target.parent): one for one in includes}
    sorter: graphlib.TopologicalSorter[Path] = graphlib.TopologicalSorter()
    for source, target in steps:
        if source != target:
            sorter.add(target, source)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        folders: list[Path] = error.args[1]
        return [steps[step] for step in itertools.pairwise(folders)]
    return []


def violations(root: Path) -> Iterator[str]:
    files = (file for top in ["include", *LAYERS] for file in (root / top).rglob("*"))
    allowed: list[Include] = []
    for source in sorted(file.relative_to(root) for file in files if file.suffix in (".h", ".cc")):
        if (own := layer_of(source)) is None:
            yield f"{source}: is in no layer; move it, or add its folder to {Path(__file__).name}"
            continue
        for include in includes_of(root, source):
            if fault := layer_fault(own, layer_of(include.target)):
                yield f"{include}, {fault}"
            elif source.parts[0] == "include" and include.target.parts[0] != "include":
                yield f"{include}, which is not public"
            else:
                allowed.append(include)
    for include in find_cycle(allowed):
        yield f"{include}, so that folders include each other"


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    found = list(violations(Path(sys.argv[1])))
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())

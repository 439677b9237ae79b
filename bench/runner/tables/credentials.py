"""Nessie's gets under a credential, beside the same under the root secret."""

from runner.lab import Figures, Lab
from runner.model import Row, trial
from runner.tables.nessie import RATE, Mix, start_client, start_node


def gets(lab: Lab, transport: str, mix: Mix, mode: str, allowed: str, *node_flags: str) -> Figures:
    """With a credential for `allowed`, or if that is empty with the secret."""
    mix, address = mix.sized_for(lab), lab.server.address(transport)
    start_node(lab, address, mix, "--no-shortcut", *node_flags)
    flags = ["--mode", mode]
    if allowed:
        grant = lab.start(lab.command("rocketnet"), "grant", "--name", "bench", "--allow", allowed)
        flags += ["--secret-file", lab.client().write("credential", grant.output())]
    return start_client(lab, address, mix, *flags).figures()


def rows() -> list[Row]:
    table = []
    for batch in (1, 32):
        mix = Mix(256, 100_000, gets=100, batch=batch)
        for name, transport, mode, allowed, flags, target in (
            ("full", "tcp", "auto", "all:*", [], 0.98),
            ("narrow", "tcp", "server", "read,write:key:*", [], 0.95),
            ("full-mapped", "shm", "auto", "all:*", ["--map-for-credentials"], 0.98),
            ("full-unmapped", "shm", "auto", "all:*", [], 0.98),
        ):
            ours = trial(f"{name} credential", gets, transport, mix, mode, allowed, *flags)
            secret = trial(f"the secret, {mode} mode", gets, transport, mix, mode, "")
            title = f"credentials/{name}/{transport}/gets/batch-{batch}"
            table.append(Row(title, RATE, ours, [secret], target))
    return table

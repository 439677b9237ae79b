"""Nessie's gets under a credential, beside the same under the root secret."""

from runner.lab import Figures, Lab
from runner.model import Row, trial
from runner.tables.nessie import RATE, Mix, start_client, start_node


def gets(lab: Lab, mix: Mix, mode: str, allowed: str = "") -> Figures:
    """Over tcp, with a credential for `allowed`, or else with the secret."""
    mix, address = mix.sized_for(lab), lab.server.address("tcp")
    start_node(lab, address, mix, "--no-shortcut")
    flags = ["--mode", mode]
    if allowed:
        grant = lab.start(lab.command("rocketnet"), "grant", "--name", "bench", "--allow", allowed)
        flags += ["--secret-file", lab.client().write("credential", grant.output())]
    return start_client(lab, address, mix, *flags).figures()


def rows() -> list[Row]:
    table = []
    for batch in (1, 32):
        mix = Mix(256, 100_000, gets=100, batch=batch)
        for name, mode, allowed, target in (
            ("full", "auto", "all:*", 0.98),
            ("narrow", "server", "read,write:key:*", 0.95),
        ):
            ours = trial(f"{name} credential", gets, mix, mode, allowed)
            secret = trial(f"the secret, {mode} mode", gets, mix, mode)
            title = f"credentials/{name}/gets/batch-{batch}"
            table.append(Row(title, RATE, ours, [secret], target))
    return table

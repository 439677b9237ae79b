"""Two-key transfers by Nessie's transactions, beside WATCH and MULTI on Redis and Valkey."""

from runner.lab import Figures, Lab
from runner.model import Metric, Row, trial
from runner.redis_peers import both, start_server
from runner.tables.nessie import serve

RATE = Metric("transfers_per_s", "k/s", 1e3)
TARGETS = {"shm": 5.0, "tcp": 1.5}


def transfer(lab: Lab, address: str, lanes: int) -> Figures:
    accounts = 1000 if lab.settings.smoke else 100_000
    program = lab.benchmark("transfers")
    return lab.start(
        program, address, "--accounts", accounts, "--lanes", lanes, *lab.timing
    ).figures()


def nessie(lab: Lab, transport: str, lanes: int) -> Figures:
    address = lab.address(transport)
    serve(lab.here, lab, address, "--no-shortcut").await_log("listening on")
    return transfer(lab, address, lanes)


def peer(lab: Lab, program: str, lanes: int) -> Figures:
    _, port = start_server(lab, program)
    return transfer(lab, f"redis://127.0.0.1:{port}", lanes)


def rows() -> list[Row]:
    return [
        Row(
            f"transactions/{transport}/transfers/lanes-{lanes}",
            RATE,
            trial("Nessie", nessie, transport, lanes),
            both(peer, lanes),
            target if lanes > 1 else None,
        )
        for lanes in (32, 1)
        for transport, target in TARGETS.items()
    ]

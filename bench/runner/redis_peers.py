"""Redis and Valkey, for the rows that stand beside the faster of the two."""

from collections.abc import Callable
from typing import Concatenate

from runner.lab import Figures, Lab, Process, Word
from runner.model import Arguments, Trial, trial

PROGRAMS = {"Redis": "redis-server", "Valkey": "valkey-server"}


def start_server(
    lab: Lab, program: str, *flags: Word, password: str | None = None
) -> tuple[Process, int]:
    """Returns one of `PROGRAMS` and its port on loopback, once it has loaded its data and serves.

    Unless `flags` say otherwise it saves nothing, and its folder is `lab.scratch`. The password is
    by default the run's, which the benchmarks' own clients send.
    """
    port = lab.free_port()
    lines = [f"port {port}", "bind 127.0.0.1", 'save ""', "appendonly no"]
    lines.append(f"requirepass {password or lab.here.password}")
    settings = lab.here.write(f"{program}-{port}.conf", "\n".join([*lines, ""]))
    server = lab.start(lab.peer(program), settings, *flags)
    server.await_log("Ready to accept connections")
    return server, port


def both(
    function: Callable[Concatenate[Lab, str, Arguments], Figures],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> list[Trial]:
    """A trial of `function(lab, program, *args, **kwargs)` for each of `PROGRAMS`."""
    return [trial(name, function, program, *args, **kwargs) for name, program in PROGRAMS.items()]

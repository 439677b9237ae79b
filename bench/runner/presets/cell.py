"""Cell's experiment on its selector: steady readers of one node, whom more join for a while."""

from runner.lab import Figures, Lab, Word
from runner.model import MEDIAN_LATENCY, MIB, Metric, Preset, Published, Row, trial
from runner.tables.nessie import serve
from runner.tables.ordered import ADAPTATION, BYTES_PER_KEY, LOADING_S

KEYS = 20_000_000
STEADY_CLIENTS, SPIKE_CLIENTS = 24, 36
GETS_PER_CLIENT_S = 1 / 75e-6
SOURCE = "Mitchell's thesis, on Cell's load spikes"

TAIL_LATENCY = Metric("p99_us", "us", lower_is_better=True)
NODE_SHARE = Metric("node_share_in_spike", "of gets")


def spike(lab: Lab, transport: str, scale: float, mode: str) -> Figures:
    keys, address = max(1000, round(scale * KEYS)), lab.server.address(transport)
    memory = keys * BYTES_PER_KEY + 64 * MIB
    serve(lab.server, lab, address, "--no-shortcut", "--memory", memory).await_log("listening on")
    steady, more = (max(1, round(scale * count)) for count in (STEADY_CLIENTS, SPIKE_CLIENTS))
    flags: list[Word] = ["--table", "t", "--keys", keys, "--load", "--gets", 100, "--mode", mode]
    flags += ["--threads", steady, "--rate", round(steady * GETS_PER_CLIENT_S), "--spike", more]
    client = lab.client().start(lab.command("nessie-bench"), address, *flags, *lab.timing)
    client.await_log(timeout=LOADING_S)
    return client.figures()


def by_mode(transport: str, scale: float) -> list[Row]:
    auto, *fixed = (
        trial(mode, spike, transport, scale, mode) for mode in ("auto", "client", "server")
    )
    name = f"cell-selector/{transport}"
    soars = Published("soars with server-side searches alone", SOURCE)
    return [
        Row(f"{name}/median", MEDIAN_LATENCY, auto, fixed),
        Row(f"{name}/p99", TAIL_LATENCY, auto, fixed, published=soars),
        Row(f"{name}/share-at-node", NODE_SHARE, auto),
        Row(f"{name}/adapts", ADAPTATION, auto, published=Published("within 200 ms", SOURCE)),
    ]


def presets() -> list[Preset]:
    # The spike takes the middle third of the time.
    return [Preset("cell-selector", "Latency through a spike of load", by_mode, 15, 3)]

"""Runs trials in rounds, here or in the Soft-RoCE guest."""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from runner.lab import Figures, Settings, TrialError, UnavailableError, open_lab
from runner.model import Row

BENCH = Path(__file__).resolve().parent.parent

# perftest has no warm-up, so in the slow guest a shorter run understates it.
LEAST_GUEST_SECONDS = 1.5


@dataclass
class Samples:
    """The runs of one trial, up to its first failure."""

    runs: list[Figures] = field(default_factory=list)
    error: str = ""
    unavailable: bool = False
    in_guest: bool = False


def sample(rows: list[Row], settings: Settings, repeats: int) -> dict[str, Samples]:
    """Each round runs every trial once, ours next to its peers, so that drift touches all alike."""
    trials = {trial.key: (row, trial) for row in rows for trial in row.trials}
    results = {key: Samples() for key in trials}
    for round_number in range(1, repeats + 1):
        if trials:
            print(f"Round {round_number} of {repeats}: {len(trials)} trials", file=sys.stderr)
        order = list(trials.values())
        for row, trial in order if round_number % 2 else reversed(order):
            samples = results[trial.key]
            if samples.error:
                continue
            try:
                with open_lab(settings) as lab:
                    samples.runs.append(trial.run(lab))
            except TrialError as error:
                samples.error = str(error)
                samples.unavailable = isinstance(error, UnavailableError)
                print(f"{row.name}, {trial.system}: {error}", file=sys.stderr)
    return results


def encode(results: dict[str, Samples]) -> str:
    return json.dumps({key: asdict(samples) for key, samples in results.items()})


def sample_in_guest(rows: list[Row], settings: Settings, repeats: int) -> dict[str, Samples]:
    """Boots the guest once, and runs this program in it."""
    keys = {trial.key for row in rows for trial in row.trials}
    if not keys:
        return {}
    rig = BENCH.parent / "tools" / "rdma-vm"
    if subprocess.run([rig, "--prepare"], check=False).returncode != 0:
        why = "there is no RDMA device, and the Soft-RoCE guest cannot be had"
        return {key: Samples(error=why, unavailable=True) for key in keys}

    print("Booting the Soft-RoCE guest", file=sys.stderr)
    seconds = settings.seconds if settings.smoke else max(settings.seconds, LEAST_GUEST_SECONDS)
    limit = round(120 + len(keys) * repeats * (30 + 3 * seconds))
    command = [str(rig), "--timeout", str(limit), "--", "env", f"PYTHONPATH={BENCH}"]
    command += [sys.executable, "-B", "-m", "runner", "--inside-guest"]
    command += ["--build", str(settings.build), "--repeats", str(repeats)]
    command += ["--seconds", str(seconds), *(row.name for row in rows)]
    command += ["--smoke"] * settings.smoke + ["--verbose"] * settings.verbose
    guest = subprocess.run(command, cwd=settings.build, stdout=subprocess.PIPE, check=False)
    if guest.returncode != 0:
        why = f"the guest ended with status {guest.returncode}"
        return {key: Samples(error=why) for key in keys}
    found = json.loads(guest.stdout)
    return {key: Samples(**{**found[key], "in_guest": True}) for key in keys}

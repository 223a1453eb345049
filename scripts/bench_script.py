"""The speed-up that a study claims for a script, against that of whole runs. And what `suite run` adds to a start.

    python scripts/bench_script.py [with_a_loop.py with_lightning.py with_transformers.py]

A whole run lasts from the start of the first epoch to the end of the last validation, by the script's own clock.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from suite.tracking import history
from suite.values.result import StudyResult
from suite.values.script import ScriptResult

SCRIPTS = Path(__file__).with_name("training")
SUITE = [sys.executable, "-m", "suite"]
WITH_THE_WINNER = [*SUITE, "run", "result.json", "--"]


def run(command: list[str], folder: Path) -> dict[str, float]:
    """What the script reports, and when it was launched."""
    launched = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1]) | {"launched": launched}


def claimed_speedup(script: ScriptResult, epochs: int) -> float:
    """From the epochs' times that the verdict states."""
    before, after = script.epoch_seconds(tuned=False), script.epoch_seconds(tuned=True)
    filling = script.training.first_tuned_pace
    first = filling.seconds(script.training.batches) + script.validation_seconds(tuned=True) if filling else after
    return epochs * before / (first + (epochs - 1) * after)


def measure(name: str, folder: Path, options: argparse.Namespace) -> str:
    command = [sys.executable, name, "--epochs", str(options.epochs)]
    tune = [*SUITE, "tune", "--libraries", "torch", "--budget", options.budget, "--json", "result.json", "--"]
    database = {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}
    subprocess.run([*tune, *command], cwd=folder, env=os.environ | database, stdout=sys.stderr, check=True)
    result = history.read(folder / "result.json")
    assert isinstance(result, StudyResult) and result.script
    plain, tuned = (run([*prefix, *command], folder)["seconds"] for prefix in ([], WITH_THE_WINNER))
    claimed, real = claimed_speedup(result.script, options.epochs), plain / tuned
    source = "the script" if result.script.training.is_measured else "trials"
    cells = [f"`{name}`", source, f"{claimed:.2f}×", f"{plain:.1f} s", f"{tuned:.1f} s", f"{real:.2f}×"]
    return f"| {' | '.join(cells)} | {claimed / real - 1:+.1%} | {added_to_a_start(name, folder, options):.1f} s |"


def added_to_a_start(name: str, folder: Path, options: argparse.Namespace) -> float:
    """From the command to the loader's first worker. Starting the workers is part of each epoch, and counts there."""
    command = [sys.executable, name, "--epochs", "1", "--read", "0", "--step", "0", "--workers", "1"]

    def start_seconds(prefix: list[str]) -> float:
        reported = run([*prefix, *command], folder)
        return reported["first_fork"] - reported["launched"]

    return statistics.median(start_seconds(WITH_THE_WINNER) - start_seconds([]) for _ in range(options.starts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=sorted(file.name for file in SCRIPTS.glob("with_*.py")))
    parser.add_argument("--budget", default="75s")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--starts", type=int, default=3, help="pairs of them")
    options = parser.parse_args()
    print("| Script | Claim from | Claimed | Plain run | `suite run` | Real | Error | Added to a start |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(SCRIPTS, folder, dirs_exist_ok=True)
            print(measure(name, Path(folder), options), flush=True)


if __name__ == "__main__":
    main()

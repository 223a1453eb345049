"""The recommendation, through `suite.load`, against the best stock DataLoader and tuned FFCV and DALI scripts."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from suite.adapters.catalog import LIBRARIES
from suite.system.machine import usable_cpus

import harness


def recommendations(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A result for each kind of storage, with the first confirmed row of that leaderboard as its winner."""
    found = {}
    for row in [result["best"], *(row for row in result["leaderboard"] if row["ci95"] and row["allowed"])]:
        found.setdefault(row["settings"].get("storage", "encoded"), result | {"best": row, "trials": []})
    return found


def tuned(lab: harness.Lab, script: str, folder: str, grid: list[dict[str, int]]) -> Callable[[], float]:
    """The plain script at the best point of its grid."""
    library = script if script in LIBRARIES else "torch"
    contenders = [lab.contender(f"plain:plain_{script}", library, folder=folder, **point) for point in grid]
    rates = [contender() for contender in contenders] if len(grid) > 1 else [0]
    best = rates.index(max(rates))
    print(f"{script}: {grid[best]} of {grid}", flush=True)
    return contenders[best]


def single_thread_seconds(data: str, settings: dict[str, Any]) -> float:
    """CPU time per sample of the same pipeline with no workers."""
    import torch

    torch.set_num_threads(1)
    pipeline = {name: settings[name] for name in ("storage", "decoder", "normalize", "allocator") if name in settings}
    batches = iter(harness.datamodule_epochs(data, "torch", pipeline | {"num_workers": 0})())
    next(batches)
    started = time.process_time()
    samples = sum(len(targets) for _, targets in islice(batches, 16))
    return (time.process_time() - started) / samples


def side_by_side(lab: harness.Lab, data: str, settings: dict[str, Any], copies: int) -> float:
    """The summed ceilings of independent copies, one on each core. Cores that share caches fall short together."""
    arguments = {"data": data, "settings": settings}
    return sum(1 / seconds for seconds in lab.call_together("bench_speed:single_thread_seconds", copies, **arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--result", type=Path, help="of a study of these photographs; by default one is run")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    data, cpus = harness.photographs(), usable_cpus()
    result = (
        json.loads(arguments.result.read_text())
        if arguments.result
        else harness.suite("tune", "--data", data, "--budget", "15m")
    )
    trials = result["trials"]
    gaps = [after["started"] - before["started"] - before["seconds"] for before, after in pairwise(trials)]
    print(f"Between trials: median {statistics.median(gaps):.2f} s, longest {max(gaps):.2f} s")
    with harness.Lab() as lab:
        contenders = {}
        for storage, winner in recommendations(result).items():
            best = winner["best"]
            print(f"{storage}: {best['library']} {best['settings']}", flush=True)
            contenders[storage] = lab.contender("harness:winner_epochs", best["library"], result=winner)
            contenders[f"{storage} ceiling"] = lambda settings=best["settings"]: (
                cpus / lab.call("bench_speed:single_thread_seconds", "torch", data=data, settings=settings)
            )
            contenders[f"{storage} copies"] = partial(side_by_side, lab, data, best["settings"], cpus)
        contenders["stock"] = tuned(lab, "torch", data, [{"workers": cpus * share // 2} for share in (2, 3, 4)])
        contenders["uint8"] = tuned(lab, "uint8", data, [{"workers": cpus * share // 2} for share in (2, 3)])
        contenders["dali"] = tuned(
            lab, "dali", data, [{"workers": w, "prefetch": p} for w, p in ((cpus, 2), (cpus, 4), (2 * cpus, 2))]
        )
        for name, storage in (("ffcv", "encoded"), ("ffcv raw", "decoded")):
            folder = lab.call(
                "harness:converted_folder", "ffcv", data=data, library="ffcv", settings={"storage": storage}
            )
            contenders[name] = tuned(lab, "ffcv", folder, [{"workers": cpus, "prefetch": p} for p in (2, 4)])
        rates = harness.interleaved(contenders, arguments.repeats)
    for name, own in rates.items():
        print(f"{name:16} {statistics.median(own):6.0f} samples/s  ({min(own):.0f} to {max(own):.0f})")
    for storage, rivals in (
        ("encoded", ["stock", "uint8", "ffcv", "dali"]),
        ("decoded", ["stock", "uint8", "ffcv raw"]),
    ):
        for rival in [*rivals, f"{storage} ceiling", f"{storage} copies"]:
            print(f"{storage} / {rival:16} {harness.ratio(rates[storage], rates[rival]):5.2f}")


if __name__ == "__main__":
    main()

"""The recommendation, through `suite.load`, against the best stock DataLoader and other tuned plain scripts."""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from suite.catalog.libraries import LIBRARIES
from suite.system import cache, references
from suite.system.machine import usable_cpus

import harness

Contenders = dict[str, Callable[[], float]]
_PIPELINE = ("storage", "decoder", "downscale", "normalize")
_SECOND_LEVEL = {"decoder": "turbojpeg", "downscale": True, "normalize": "batch"}


def recommendations(lab: harness.Lab, result: dict[str, Any]) -> tuple[Contenders, dict[str, Any]]:
    """For each kind of storage, the fastest row of the leaderboard, confirmed if any is, and its settings."""
    contenders, settings = {}, {}
    rows = [row for row in result["leaderboard"] if row["allowed"] and not row["is_baseline"]]
    for row in [result["best"], *sorted(rows, key=lambda row: not row["ci95"])]:
        storage = row["settings"].get("storage", "encoded")
        if storage not in contenders:
            print(f"{storage}: {row['library']} {row['settings']}", flush=True)
            winner = result | {"best": row, "trials": []}
            contenders[storage] = lab.contender("harness:winner_epochs", row["library"], result=winner)
            settings[storage] = row["settings"]
    return contenders, settings


def tuned(lab: harness.Lab, script: str, folder: str, grid: list[dict[str, Any]]) -> Callable[[], float]:
    """The plain script at the best point of its grid."""
    library = script if script in LIBRARIES else "torch"
    contenders = [lab.contender(f"plain:plain_{script}", library, folder=folder, **point) for point in grid]
    rates = [contender() for contender in contenders]
    best = rates.index(max(rates))
    print(f"{script}: {grid[best]} of {grid}", flush=True)
    return contenders[best]


def workers_grid(**others: Any) -> list[dict[str, Any]]:
    return [{"workers": usable_cpus() * share // 2} | others for share in (2, 3, 4)]


def single_thread_seconds(data: str, settings: dict[str, Any]) -> float:
    """CPU time per sample of the same pipeline with no workers."""
    import torch

    torch.set_num_threads(1)
    pipeline = {name: settings[name] for name in _PIPELINE if name in settings}
    batches = iter(harness.datamodule_epochs(data, "torch", pipeline | {"num_workers": 0})())
    next(batches)
    started = time.process_time()
    samples = sum(len(targets) for _, targets in islice(batches, 16))
    return (time.process_time() - started) / samples


def ceiling(lab: harness.Lab, data: str, settings: dict[str, Any]) -> float:
    """The summed rates of independent copies, one on each core."""
    each = lab.call_together("bench_speed:single_thread_seconds", usable_cpus(), data=data, settings=settings)
    return sum(1 / seconds for seconds in each)


def report(ours: Contenders, rivals: Contenders, repeats: int) -> None:
    rates = harness.interleaved(ours | rivals, repeats)
    for name, measured in rates.items():
        print(f"{name:18} {statistics.median(measured):6.0f} samples/s  ({min(measured):.0f} to {max(measured):.0f})")
    for storage in ours:
        ratios = (f"{harness.ratio(rates[storage], rates[rival]):.2f} x {rival}" for rival in rivals)
        print(f"{storage}: {', '.join(ratios)}", flush=True)


def photographs(lab: harness.Lab, arguments: argparse.Namespace) -> None:
    data, cpus = harness.photographs(), usable_cpus()
    result = json.loads(arguments.result.read_text()) if arguments.result else harness.suite("tune", "--data", data)
    ours, settings = recommendations(lab, result)
    rivals = {
        name: tuned(lab, script, data, workers_grid()) for name, script in (("stock", "torch"), ("uint8", "uint8"))
    }
    rivals["dali"] = tuned(lab, "dali", data, [{"workers": cpus}, {"workers": cpus, "prefetch": 4}])
    for name, storage in (("ffcv", "encoded"), ("ffcv raw", "decoded")):
        folder = lab.call("harness:converted_folder", "ffcv", data=data, library="ffcv", settings={"storage": storage})
        rivals[name] = tuned(lab, "ffcv", folder, [{"workers": cpus, "prefetch": prefetch} for prefetch in (2, 4)])
    rivals |= {f"ceiling of {storage}": partial(ceiling, lab, data, pipeline) for storage, pipeline in settings.items()}
    report(ours, rivals, arguments.repeats)


def own_folder(randaugment: bool, lab: harness.Lab, arguments: argparse.Namespace) -> None:
    """The user's ImageFolder, with its own size and normalisation."""
    data = harness.photographs(2048)
    result = harness.suite(
        "tune",
        "--data",
        users_loader(data, randaugment),
        "--budget",
        arguments.budget,
        "--libraries",
        "torch,torchdata",
    )
    stock = tuned(lab, "own", data, workers_grid(randaugment=randaugment))
    report(recommendations(lab, result)[0], {"its own best": stock}, arguments.repeats)


def users_loader(data: str, randaugment: bool, persistent: bool = False) -> str:
    arguments = f"{data!r}, {usable_cpus()}, {randaugment}, {persistent}"
    return f"{Path(__file__).with_name('plain.py')}:users_loader({arguments})"


def second_level(lab: harness.Lab, arguments: argparse.Namespace) -> None:
    """The same ImageFolder under PyTorch's own iterator. Its workers persist, as those of its own best do."""
    data = harness.photographs(2048)
    loader = users_loader(data, randaugment=False, persistent=True)
    ours = lab.contender("harness:datamodule_epochs", "torch", data=loader, library="torch", settings=_SECOND_LEVEL)
    stock = tuned(lab, "own", data, workers_grid(randaugment=False))
    report({"second level": ours}, {"its own best": stock}, arguments.repeats)


def large(lab: harness.Lab, arguments: argparse.Namespace) -> None:
    data = harness.large_photographs()
    pins = ["--libraries", "torch", "--set", "storage=encoded,shrunk", "--batch-size", "16"]
    result = harness.suite("tune", "--data", data, "--budget", arguments.budget, *pins)
    stock = tuned(lab, "torch", data, workers_grid(batch_size=16)[:2])
    report(recommendations(lab, result)[0], {"stock": stock}, arguments.repeats)


def rates_of_a_run(builder: str, arguments: dict[str, Any], epochs: int, cache_folder: str) -> list[float]:
    epoch = references.resolve(builder)(**arguments)
    os.environ["SUITE_CACHE_DIR"] = cache_folder  # only now, as the data is in the usual one
    return [harness.rate_of(epoch) for _ in range(epochs)]


def own_dataset(name: str, options: list[str], lab: harness.Lab, arguments: argparse.Namespace) -> None:
    """A study of a Dataset in own_datasets.py. Runs with its winner against runs with their own best DataLoader."""

    def run(builder: str, epochs: int, cache_folder: str, **given: Any) -> list[float]:
        called = {"builder": builder, "arguments": given, "epochs": epochs, "cache_folder": cache_folder}
        return lab.call("bench_speed:rates_of_a_run", "torch", **called)

    def theirs(workers: int, epochs: int = 2) -> list[float]:
        return run("own_datasets:epochs", epochs, str(cache.root()), name=name, workers=workers)

    def ours() -> list[float]:
        """Gives the first epoch of a run, the median of its next three, and the first epoch of a second run."""
        with tempfile.TemporaryDirectory(dir=cache.folder("generated")) as folder:
            first, *later = run("harness:winner_epochs", 4, folder, result=result)
            return [first, statistics.median(later), *run("harness:winner_epochs", 1, folder, result=result)]

    loader = f"{Path(__file__).with_name('own_datasets.py')}:loader({name!r}, {usable_cpus()})"
    result = harness.suite("tune", "--data", loader, "--budget", arguments.budget, "--libraries", "torch", *options)
    print(result["verdict"], result["best"]["settings"], flush=True)
    workers = max((usable_cpus(), 2 * usable_cpus()), key=lambda count: theirs(count, epochs=1))
    runs: dict[str, Any] = harness.interleaved({"ours": ours, "theirs": partial(theirs, workers)}, arguments.repeats)
    (first, later, second_run), (their_first, their_later) = (
        list(map(list, zip(*own, strict=True))) for own in runs.values()
    )
    samples, made, rival = result["dataset"]["samples"], statistics.median(later), statistics.median(their_later)
    print(f"theirs: {rival:.0f} samples/s with {workers} workers, in epochs of {samples / rival:.1f} s")
    each = ", ".join(f"{ours / theirs:.2f}" for ours, theirs in zip(later, their_later, strict=True))
    print(f"later epochs: {harness.ratio(later, their_later):.2f} x ({each}), in {samples / made:.1f} s")
    print(f"first epoch: {harness.ratio(first, their_first):.2f} x their first")
    print(f"a second run's first epoch: {harness.ratio(second_run, later):.2f} x a later one")
    print(f"error of the prediction: {result['best']['samples_per_s'] / made - 1:+.0%}", flush=True)


PARTS = {
    "photographs": photographs,
    "own": partial(own_folder, False),
    "second-level": second_level,
    "randaugment": partial(own_folder, True),
    "large": large,
    **{name: partial(own_dataset, name, []) for name in ("csv", "opencv", "audio", "volumes", "video")},
    "kept": partial(own_dataset, "volumes", ["--keep", "Volumes.load"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--result", type=Path, help="of a study of the photographs; by default one is run")
    parser.add_argument("--budget", default="70s", help="of each study but that of the photographs")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(f"\n{name}", flush=True)
        with harness.Lab() as lab:
            PARTS[name](lab, arguments)


if __name__ == "__main__":
    main()

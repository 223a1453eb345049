"""The recommendation, through `suite.load`, against the best stock DataLoader and other tuned plain scripts."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from suite.adapters.catalog import LIBRARIES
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


def own_dataset(name: str, lab: harness.Lab, arguments: argparse.Namespace, *options: str) -> None:
    """A default study of a Dataset in own_datasets.py. Its winner against their own best DataLoader."""
    loader = f"{Path(__file__).with_name('own_datasets.py')}:loader({name!r}, {usable_cpus()})"
    result = harness.suite("tune", "--data", loader, *options)
    best = result["best"]
    print(result["verdict"], flush=True)
    size = best["settings"]["batch_size"]
    grid = [{"name": name, "workers": usable_cpus() * share // 2, "batch_size": size} for share in (2, 4)]
    rivals = [lab.contender("own_datasets:epochs", "torch", **point) for point in grid]
    rates = [rival() for rival in rivals]
    point, rival = grid[rates.index(max(rates))], rivals[rates.index(max(rates))]
    winner = {"result": result | {"trials": []}}
    later = {"ours": lab.contender("harness:winner_epochs", best["library"], **winner), "theirs": rival}
    first = {
        "ours": lab.newcomer("harness:winner_epochs", best["library"], **winner),
        "theirs": lab.newcomer("own_datasets:epochs", "torch", **point),
    }
    rates = harness.interleaved(later, arguments.repeats)
    ours, theirs = (statistics.median(rates[whose]) for whose in later)
    print(f"later epochs: {harness.ratio(*rates.values()):.2f} x their {theirs:.0f} samples/s, with {point}")
    print(
        f"predicted {best['samples_per_s']:.0f} samples/s, and made {ours:.0f}: {best['samples_per_s'] / ours - 1:+.0%}"
    )
    lab.dismiss()  # and so its cache
    print(f"first epoch: {harness.ratio(*harness.interleaved(first, arguments.repeats).values()):.2f} x", flush=True)


def half_cached(lab: harness.Lab, arguments: argparse.Namespace) -> None:
    """The audio, whose 1,536 spectra take 990 MB."""
    own_dataset("audio", lab, arguments, "--set", "cache_mb=495")


PARTS = {
    "photographs": photographs,
    "own": partial(own_folder, False),
    "second-level": second_level,
    "randaugment": partial(own_folder, True),
    "large": large,
    **{name: partial(own_dataset, name) for name in ("csv", "resized", "audio", "volumes", "table")},
    "half": half_cached,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--result", type=Path, help="of a study of the photographs; by default one is run")
    parser.add_argument("--budget", default="70s", help="of the studies of an ImageFolder and of large photographs")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(f"\n{name}", flush=True)
        with harness.Lab() as lab:
            PARTS[name](lab, arguments)


if __name__ == "__main__":
    main()

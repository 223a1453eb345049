"""The search against an exhaustive grid, in a tenth of its time.

Seeds replay the grid's recorded trials, noise included. The best of a hundred noisy trials is a
lucky one, so the grid's leaders and the search's choices are then measured again, interleaved.
Each grid is also saved in grids/, for bench_search.py.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from suite.catalog.knobs import STOCK_PIPELINE
from suite.catalog.libraries import LIBRARIES
from suite.commands.data import open_source
from suite.images.dataset.manifest import select
from suite.search.space import Space
from suite.system import cache
from suite.system.machine import usable_cpus
from suite.trial.messages import MeasureStages
from suite.values import stages as costs
from suite.values.spec import AnyWorkload, Candidate, ImageWorkload, ObjectWorkload, TrialSpec
from suite.values.trial import Trial

import harness
from bench_search import GRIDS
from simulation import SimulatedBench, recommend

TORCH = LIBRARIES["torch"]


class Remote:
    """Waits 10 ms for each sample."""

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> int:
        time.sleep(0.01)
        return index


def image_case(data: str, samples: int, recipe: str, sizes: tuple[int, ...]) -> tuple[AnyWorkload, Space]:
    listing, cpus = open_source(data).splits["train"], usable_cpus()
    axes = {
        "num_workers": (cpus, 0, cpus // 2, 2 * cpus),
        "batch_size": sizes,
        "prefetch": (2, 4),
        "decoder": ("turbojpeg", "torchvision", "pillow"),
        "normalize": ("batch", "sample"),
    }
    return ImageWorkload(str(select(listing, samples).folder), recipe=recipe, population=len(listing)), Space(
        TORCH, axes
    )


def latency_case() -> tuple[AnyWorkload, Space]:
    workers = tuple(usable_cpus() * factor for factor in (16, 2, 4, 8, 12, 24, 32))
    axes = {"num_workers": workers, "batch_size": (8, 4), "prefetch": (2, 1, 4, 8), "persistent_workers": (True, False)}
    return ObjectWorkload(f"{Path(__file__).absolute()}:Remote", population=100_000), Space(
        TORCH.without_image_knobs(), axes
    )


CASES: dict[str, Callable[[], tuple[AnyWorkload, Space]]] = {
    "photographs": lambda: image_case(harness.photographs(), 384, "imagenet", (16, 8, 32)),
    "cifar": lambda: image_case(harness.cifar(), 3072, "paper", (64, 32, 128)),
    "latency": latency_case,
}


def compare(lab: harness.Lab, name: str, repeats: int) -> None:
    workload, space = CASES[name]()

    def measure(candidate: Candidate) -> Trial:
        return lab.runner.run(TrialSpec(workload, candidate, min_seconds=0.4), TORCH, 120)

    stages = lab.runner.ask(MeasureStages(workload, space.candidate(STOCK_PIPELINE))).stages
    grid = {candidate: measure(candidate) for candidate in space.grid()}
    recorded = {
        "axes": space.axes,
        "cpus": usable_cpus(),
        "stages": {stage: asdict(cost) for stage, cost in stages.items()},
        "rates": [round(trial.rate) for trial in grid.values()],
    }
    GRIDS.mkdir(exist_ok=True)
    cache.write_json(GRIDS / f"{name}.json", recorded)
    seconds = sum(trial.seconds for trial in grid.values())

    def search(seed: int, trial_of: Callable[[Candidate], Trial]) -> Candidate:
        def observe(candidate: Candidate, rng: object) -> tuple[float, float]:
            trial = trial_of(candidate)
            return trial.rate, trial.seconds

        bench = SimulatedBench(observe, seconds / 10, statistics.median(trial.seconds for trial in grid.values()), seed)
        return recommend(
            bench, [space], lambda candidate: costs.ceiling(stages, usable_cpus(), candidate.workers), seed
        )

    replayed, live = [search(seed, grid.__getitem__) for seed in range(10)], search(0, measure)
    leaders = sorted(grid, key=lambda candidate: -grid[candidate].rate)[:3]
    again = {
        candidate: lambda candidate=candidate: measure(candidate).rate for candidate in [*leaders, *replayed, live]
    }
    rates = harness.interleaved(again, repeats)
    best = max(leaders, key=lambda candidate: statistics.median(rates[candidate]))
    shares = [harness.ratio(rates[candidate], rates[best]) for candidate in replayed]
    print(f"{name}: {len(grid)} settings in {seconds:.0f} s; best {best.settings}")
    near = sum(share >= 0.95 for share in shares)
    print(f"  replayed: {near} of 10 seeds within 5%, {min(shares):.2f} to {max(shares):.2f}")
    print(f"  live: {harness.ratio(rates[live], rates[best]):.2f} with {live.settings}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with harness.Lab() as lab:
        for name in arguments.cases:
            compare(lab, name, arguments.repeats)


if __name__ == "__main__":
    main()

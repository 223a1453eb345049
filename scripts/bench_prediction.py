"""Trials on a sample against really timed whole epochs, and what tracing and logging cost a trial."""

import argparse
import statistics
import time
from functools import partial
from itertools import count, pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

from suite.catalog.knobs import STOCK_PIPELINE
from suite.catalog.libraries import LIBRARIES
from suite.commands.data import open_source
from suite.images.dataset.manifest import select
from suite.report import prose
from suite.runner.runner import Runner
from suite.study.diagnosis import restart_share
from suite.system.machine import detect_machine
from suite.values import stats, units
from suite.values.spec import AnyWorkload, Candidate, ImageWorkload, TrialSpec
from suite.values.trial import Trial

import harness

TORCH = LIBRARIES["torch"]
WAITING_SAMPLES = 10_240


class Comparison(NamedTuple):
    error: float  # of each trial against the epoch beside it, which leaves out the machine's slower changes
    drift: float  # by how much one real epoch differs from the next
    holds: bool  # whether the interval that a study would print holds the real rate


def sleep_then_convert(seconds: float, image: Any) -> Any:
    import torch

    time.sleep(seconds)
    return torch.zeros(3, 8, 8)


# A transform that sleeps makes a few cores behave like many. Either way the workers together make 2,000 samples/s.
sleeps_for_16, sleeps_for_64 = partial(sleep_then_convert, 0.008), partial(sleep_then_convert, 0.032)


def compare(lab: harness.Lab, data: str, workload: ImageWorkload, candidate: Candidate, repeats: int) -> Comparison:
    library, seeds = LIBRARIES[candidate.library], count()
    whole = {"data": data, "library": library.name, "settings": candidate.settings | {"recipe": workload.recipe}}
    restarts = []

    def predict() -> float:
        trial = lab.runner.run(TrialSpec(workload, candidate, next(seeds)), library, 120)
        restarts.append(restart_share(trial, workload.population))
        return trial.rate

    contenders = {"predicted": predict, "real": lab.contender("harness:datamodule_epochs", library.name, **whole)}
    rates = harness.interleaved(contenders, repeats)
    lab.dismiss()
    predicted, real = map(stats.centre, rates.values())
    interval = stats.with_method_error(stats.interval(rates["predicted"]), statistics.median(restarts))
    drift = statistics.median(abs(later / earlier - 1) for earlier, later in pairwise(rates["real"]))
    found = Comparison(harness.ratio(*rates.values()) - 1, drift, interval[0] <= real <= interval[1])
    figures = f"{units.rate(predicted, interval):>24} {real:7.0f} {found.error:+7.1%}"
    print(f"{figures}{' ' if found.holds else '!'} {prose.candidate_text(candidate)}", flush=True)
    return found


def summarise(name: str, comparisons: list[Comparison]) -> None:
    sizes = [abs(comparison.error) for comparison in comparisons]
    bias = statistics.median(comparison.error for comparison in comparisons)
    drift = statistics.median(comparison.drift for comparison in comparisons)
    held = len([comparison for comparison in comparisons if comparison.holds])
    print(f"{name}: median error {statistics.median(sizes):.1%}, largest {max(sizes):.1%}, bias {bias:+.1%};", end=" ")
    print(f"{held} of {len(comparisons)} intervals hold the real rate; real epochs differ by {drift:.1%}", flush=True)


def sample_of(data: str, samples: int, recipe: str = "imagenet") -> ImageWorkload:
    listing = open_source(data).splits["train"]
    return ImageWorkload(str(select(listing, samples).folder), recipe, population=len(listing))


def computing(lab: harness.Lab, repeats: int) -> None:
    data = harness.photographs()
    grid = [(0, 64, 2), (2, 16, 2), (2, 128, 8), (4, 16, 8), (4, 128, 2), (8, 64, 2)]
    candidates = [TORCH.candidate({"num_workers": w, "batch_size": b, "prefetch": p}) for w, b, p in grid]
    summarise("Computing", [compare(lab, data, sample_of(data, 400), candidate, repeats) for candidate in candidates])


def waiting(lab: harness.Lab, repeats: int) -> None:
    data, found = f"random:count={WAITING_SAMPLES},size=16", []
    for library, workers, persistent in product(("torch", "webdataset", "deeplake"), (16, 64), (True, False)):
        workload = sample_of(data, WAITING_SAMPLES // 10, f"{Path(__file__).absolute()}:sleeps_for_{workers}")
        settings = {"num_workers": workers, "batch_size": 16, "persistent_workers": persistent}
        found.append(compare(lab, data, workload, LIBRARIES[library].candidate(settings | STOCK_PIPELINE), repeats))
    summarise("Waiting", found)


def overhead(lab: harness.Lab, workload: AnyWorkload, repeats: int) -> None:
    """MLflow is written to only between trials, so what runs beside the window is this process, tracing."""
    spec = TrialSpec(workload, TORCH.candidate({"num_workers": 2}), min_seconds=2)
    machine, shares = detect_machine(), []
    untraced = Runner(machine, traced=False)

    def traced() -> float:
        before = time.process_time()
        trial: Trial = lab.runner.run(spec, TORCH, 120)
        shares.append((time.process_time() - before) / trial.seconds / machine.cpus)
        return trial.rate

    try:
        rates = harness.interleaved({"traced": traced, "bare": lambda: untraced.run(spec, TORCH, 120).rate}, repeats)
    finally:
        untraced.close()
    print(f"Traced over untraced throughput: {harness.ratio(rates['traced'], rates['bare']):.3f} ({repeats} pairs)")
    print(f"The watching process takes {statistics.median(shares):.2%} of the machine's CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["waiting", "computing", "overhead"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=12, help="of traced and untraced trials")
    arguments = parser.parse_args()
    print(f"{'predicted':>24} {'real':>7} {'error':>7}")
    with harness.Lab() as lab:
        if "waiting" in arguments.parts:
            waiting(lab, arguments.repeats)
        if "computing" in arguments.parts:
            computing(lab, arguments.repeats)
        if "overhead" in arguments.parts:
            overhead(lab, sample_of(harness.photographs(), 400), arguments.pairs)


if __name__ == "__main__":
    main()

"""Trials on a sample against really timed whole epochs, and what tracing and logging cost a trial."""

import argparse
import statistics
import time
from itertools import product

from suite.adapters.catalog import LIBRARIES
from suite.data.manifest import select
from suite.data.sources import open_source
from suite.runner.runner import Runner
from suite.system.machine import detect_machine
from suite.values.spec import AnyWorkload, ImageWorkload, TrialSpec
from suite.values.trial import Trial

import harness

TORCH = LIBRARIES["torch"]


def accuracy(lab: harness.Lab, data: str, workload: AnyWorkload, repeats: int) -> None:
    errors = []
    print("workers batch prefetch  predicted     real   error")
    grid = product((0, 2, 4, 8), (16, 128), (2, 8))
    for candidate in dict.fromkeys(
        TORCH.candidate({"num_workers": w, "batch_size": b, "prefetch": p}) for w, b, p in grid
    ):
        spec = TrialSpec(workload, candidate)
        contenders = {
            "predicted": lambda spec=spec: lab.runner.run(spec, TORCH, 120).rate,
            "real": lab.contender(
                "harness:datamodule_epochs", "torch", data=data, library="torch", settings=candidate.settings
            ),
        }
        rates = harness.interleaved(contenders, repeats)
        lab.dismiss()
        errors.append(harness.ratio(rates["predicted"], rates["real"]) - 1)
        predicted, real = (statistics.median(own) for own in rates.values())
        prefetch = candidate.settings.get("prefetch", "-")
        print(
            f"{candidate.workers:7} {candidate.batch_size:5} {prefetch:>8}",
            f"{predicted:10.0f} {real:8.0f} {errors[-1]:+7.1%}",
            flush=True,
        )
    sizes = [abs(error) for error in errors]
    print(
        f"Median error {statistics.median(sizes):.1%}, largest {max(sizes):.1%}, bias {statistics.median(errors):+.1%}"
    )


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
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=16, help="of traced and untraced trials")
    arguments = parser.parse_args()
    data = harness.photographs()
    listing = open_source(data).splits["train"]
    workload = ImageWorkload(str(select(listing, 2048).folder), population=len(listing))
    with harness.Lab() as lab:
        if arguments.repeats:
            accuracy(lab, data, workload, arguments.repeats)
        if arguments.pairs:
            overhead(lab, workload, arguments.pairs)


if __name__ == "__main__":
    main()

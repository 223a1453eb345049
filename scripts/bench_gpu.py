"""On a machine with a GPU: how well a study predicts, and how fast each pipeline feeds the device.

Without a GPU the same code runs on the CPU, which shows only that it runs.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from suite.catalog.libraries import LIBRARIES
from suite.runner import environments
from suite.system.machine import gpu_handles, usable_cpus

import harness

DEVICE = "cuda" if gpu_handles() else "cpu"
TUNED = {"run_ahead": True, "reuse_buffers": True}
# name: (library, settings, samples/s to reach on an H100 with 16 cores)
PIPELINES: dict[str, tuple[str, dict[str, Any], int | None]] = {
    "Stock DataLoader": ("torch", {"decoder": "pillow", "normalize": "sample"}, None),
    "JPEG files, decoded on the CPU": ("torch", TUNED | {"downscale": True}, 5_500),
    "JPEG files, decoded on the GPU": ("torch", {"decoder": "nvjpeg", "run_ahead": True, "num_workers": 4}, 9_000),
    "Decoded pixels in host memory": ("torch", TUNED | {"storage": "decoded"}, 18_000),
    "Decoded pixels in GPU memory": ("torch", {"storage": "device"}, 150_000),
    "DALI": ("dali", {}, None),
    "DALI, more on the hardware decoder": ("dali", {"hw_decoder_load": 0.9}, None),
}


def rate_of(epoch: Iterable[Any], step: Callable[[Any], None] = lambda batch: None) -> float:
    import torch

    wait = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None
    wait()
    started, samples = time.perf_counter(), 0
    for batch in epoch:
        step(batch)
        samples += len(batch[1])
    wait()
    return samples / (time.perf_counter() - started)


def later_epochs(epochs: int, result: dict[str, Any] | None = None, **datamodule: Any) -> float:
    import suite

    batches = (suite.load(result) if result else suite.datamodule(**datamodule)).batches(DEVICE)
    return statistics.median([rate_of(batches) for _ in range(1 + epochs)][1:])


def seconds_to_decode(data: str) -> float:
    import suite

    with tempfile.TemporaryDirectory() as cache:
        os.environ["SUITE_CACHE_DIR"], started = cache, time.perf_counter()
        suite.datamodule(data, storage="decoded").prepare_data()
        return time.perf_counter() - started


def share_of_the_step(result: dict[str, Any]) -> float:
    """A ResNet-50 in bf16 through the winner, over the same step on one batch that is already there."""
    import torch
    from torchvision.models import resnet50

    import suite

    model, batches = resnet50().to(DEVICE), suite.load(result).batches(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(batch: Any) -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = torch.nn.functional.cross_entropy(model(batch[0]), batch[1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    rate_of(batches, step)
    fed = rate_of(batches, step)
    return fed / rate_of(list(islice(batches, 1)) * min(30, len(batches)), step)


def row(what: str, found: str, aim: str = "") -> None:
    print(f"{what:58} {found:>28}  {aim}", flush=True)


def searches(result: dict[str, Any]) -> list[float]:
    return [trial["seconds"] for trial in result["trials"] if trial["phase"] == "search" and trial["seconds"]]


def study(lab: harness.Lab, arguments: argparse.Namespace) -> None:
    data, launched = harness.photographs(arguments.images), time.time()
    libraries = [name for name in ("torch", "deeplake", "webdataset") if environments.is_here(LIBRARIES[name])]
    result = harness.suite("tune", "--data", data, "--budget", arguments.budget, "--libraries", ",".join(libraries))
    best = result["best"]
    real = lab.call("bench_gpu:later_epochs", best["library"], epochs=2, result=result)
    holds = "inside" if best["ci95"] and best["ci95"][0] <= real <= best["ci95"][1] else "outside"
    row("The winner's rate against real later epochs", f"{best['samples_per_s'] / real - 1:+.1%}, {holds}", "within 5%")
    seconds = searches(result)
    row("Search trials", f"{len(seconds)}, median {statistics.median(seconds):.1f} s", "30, under 3 s")
    row("First trial starts after", f"{result['trials'][0]['started'] - launched:.0f} s", "15 s")
    row("Checking and decoding all", f"{lab.call('bench_gpu:seconds_to_decode', 'torch', data=data):.0f} s", "20 s")


def step(lab: harness.Lab, arguments: argparse.Namespace) -> None:
    options = ["--step", "resnet50", "--batch-size", str(arguments.batch_size), "--budget", arguments.budget]
    result = harness.suite("tune", "--data", harness.photographs(arguments.images * 2 // 5), *options)
    row("Search trials with a ResNet-50 step", str(len(searches(result))), "12")
    share = lab.call("bench_gpu:share_of_the_step", result["best"]["library"], result=result)
    row("Share of that step's own rate", f"{share:.0%}", "95%")


def pipelines(lab: harness.Lab, arguments: argparse.Namespace) -> None:
    data = harness.photographs(arguments.images)
    for name, (library, settings, aim) in PIPELINES.items():
        if environments.is_here(LIBRARIES[library]):
            given = {"data": data, "library": library, "batch_size": arguments.batch_size, "num_workers": usable_cpus()}
            rate = lab.call("bench_gpu:later_epochs", library, epochs=3 if aim else 1, **given | settings)
            lab.dismiss()
            row(name, f"{rate:,.0f} samples/s", f"{aim:,}" if aim else "")


def main() -> None:
    parts = {"pipelines": pipelines, "study": study, "step": step}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--images", type=int, default=40_000)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--budget", default="170s")
    arguments = parser.parse_args()
    row(f"On {DEVICE}, with {usable_cpus()} cores", "found", "to reach on an H100 with 16 cores")
    with harness.Lab() as lab:
        for name in arguments.parts:
            parts[name](lab, arguments)
            lab.dismiss()


if __name__ == "__main__":
    main()

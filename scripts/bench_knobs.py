"""What each pipeline knob is worth: one change at a time against the defaults, on whole epochs."""

import argparse
import time
from typing import Any

import numpy as np

from suite.system.machine import usable_cpus

import harness

_STALLING = {"data": f"{__file__}:Stalls", "num_workers": 8, "batch_size": 4}

# name: (library, what both sides share, the change)
CHANGES = {
    "decoder=torchvision": ("torch", {}, {"decoder": "torchvision"}),
    "decoder=pillow": ("torch", {}, {"decoder": "pillow"}),
    "normalize=sample": ("torch", {}, {"normalize": "sample"}),
    "downscale=true": ("torch", {}, {"downscale": True}),
    "run_ahead=true": ("torch", {}, {"run_ahead": True}),
    "reuse_buffers=true, decoded": ("torch", {"storage": "decoded"}, {"reuse_buffers": True}),
    "storage=decoded": ("torch", {}, {"storage": "decoded"}),
    "persistent_workers=false": ("torch", {}, {"persistent_workers": False}),
    "in_order=false, with more workers than cores": ("torch", {"num_workers": usable_cpus() + 1}, {"in_order": False}),
    "in_order=false, when a few reads stall": ("torch", _STALLING, {"in_order": False}),
    "two intra-op threads in each worker": ("torch", {}, {"threads": 2}),
    "method=process": ("torchdata", {}, {"method": "process"}),
}


class Stalls:
    """Waits 2 ms for a sample, and 200 ms for one in a hundred."""

    def __len__(self) -> int:
        return 2000

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        time.sleep(0.002 if index % 100 else 0.2)
        return np.zeros((3, 1, 1), np.float32), index


def with_intra_op_threads(data: str, library: str, settings: dict[str, Any]) -> harness.Epoch:
    """`threads` is no knob of the suite, and this shows why."""
    import torch

    from suite.images.feed import Feed

    if threads := settings.pop("threads", None):
        Feed.worker_init = staticmethod(lambda worker: torch.set_num_threads(threads))
    return harness.datamodule_epochs(settings.pop("data", data), library, settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", default="", help="changes whose name holds this")
    arguments, data = parser.parse_args(), harness.photographs(768)
    with harness.Lab() as lab:
        for name, (library, shared, change) in CHANGES.items():
            if arguments.only not in name:
                continue
            sides = {
                side: lab.contender(
                    "bench_knobs:with_intra_op_threads", library, data=data, library=library, settings=settings
                )
                for side, settings in (("changed", shared | change), ("default", shared))
            }
            rates = harness.interleaved(sides, arguments.repeats)
            lab.dismiss()
            print(f"{name:46} {harness.ratio(rates['changed'], rates['default']):.2f}", flush=True)


if __name__ == "__main__":
    main()

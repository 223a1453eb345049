"""What each pipeline knob is worth: one change at a time against the defaults, on whole epochs."""

import argparse
from typing import Any

from suite.machine import usable_cpus

import harness

# name: (library, what both sides share, the change)
CHANGES = {
    "decoder=torchvision": ("torch", {}, {"decoder": "torchvision"}),
    "decoder=pillow": ("torch", {}, {"decoder": "pillow"}),
    "normalize=sample": ("torch", {}, {"normalize": "sample"}),
    "storage=decoded": ("torch", {}, {"storage": "decoded"}),
    "persistent_workers=false": ("torch", {}, {"persistent_workers": False}),
    "in_order=false, with more workers than cores": ("torch", {"num_workers": usable_cpus() + 1}, {"in_order": False}),
    "allocator=retain, with normalize=sample": ("torch", {"normalize": "sample"}, {"allocator": "retain"}),
    "allocator=retain, decoded, in threads": ("spdl", {"storage": "decoded"}, {"allocator": "retain"}),
    "two intra-op threads in each worker": ("torch", {}, {"threads": 2}),
    "method=process": ("torchdata", {}, {"method": "process"}),
}


def with_intra_op_threads(data: str, library: str, settings: dict[str, Any]) -> harness.Epoch:
    """`threads` is no knob of the suite, and this shows why."""
    import torch

    from suite.loaders.feed import Feed

    if threads := settings.pop("threads", None):
        Feed.worker_init = staticmethod(lambda worker: torch.set_num_threads(threads))
    return harness.datamodule_epochs(data, library, settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, data = parser.parse_args().repeats, harness.photographs(768)
    with harness.Lab() as lab:
        for name, (library, shared, change) in CHANGES.items():
            sides = {
                side: lab.contender(
                    "bench_knobs:with_intra_op_threads", library, data=data, library=library, settings=settings
                )
                for side, settings in (("changed", shared | change), ("default", shared))
            }
            rates = harness.interleaved(sides, repeats)
            lab.dismiss()
            print(f"{name:46} {harness.ratio(rates['changed'], rates['default']):.2f}", flush=True)


if __name__ == "__main__":
    main()

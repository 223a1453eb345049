"""What each pipeline knob is worth: one change at a time against the defaults, on whole epochs."""

import argparse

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
    "method=process": ("torchdata", {}, {"method": "process"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, data = parser.parse_args().repeats, harness.photographs(768)
    with harness.Lab() as lab:
        for name, (library, shared, change) in CHANGES.items():
            sides = {
                side: lab.contender("harness:datamodule_epochs", library, data=data, library=library, settings=settings)
                for side, settings in (("changed", shared | change), ("default", shared))
            }
            rates = harness.interleaved(sides, repeats)
            lab.dismiss()
            print(f"{name:46} {harness.ratio(rates['changed'], rates['default']):.2f}", flush=True)


if __name__ == "__main__":
    main()

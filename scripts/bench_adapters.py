"""Each adapter against a plain script in its library's idiom, with the same settings and finish line."""

import argparse
import statistics
from functools import partial
from typing import Any

import harness

from suite.loaders.catalog import LIBRARIES
from suite.machine import usable_cpus


def folder_of(data: str, library: str, settings: dict[str, Any]) -> str:
    import suite

    return str(suite.datamodule(data, library, **settings).converted("train") or data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=list(LIBRARIES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--images", type=int, default=1024)
    arguments = parser.parse_args()
    data, workers = harness.photographs(arguments.images), usable_cpus()
    print("library        ours   plain  ratio")
    with harness.Lab() as lab:
        for name in arguments.libraries:
            stock = {"num_workers": workers, "decoder": "pillow", "normalize": "sample"}
            settings = {knob: value for knob, value in stock.items() if knob in LIBRARIES[name].knobs}
            same = {"data": data, "library": name, "settings": settings}
            folder = lab.call("bench_adapters:folder_of", name, **same)
            contenders = {
                "ours": partial(lab.call, "harness:time_datamodule", name, seconds=2, **same),
                "plain": partial(
                    lab.call, "plain:time_script", name, name=name, folder=folder, workers=workers, seconds=2
                ),
            }
            rates = harness.interleaved(contenders, arguments.repeats)
            ours, plain = (statistics.median(own) for own in rates.values())
            print(
                f"{name:12} {ours:6.0f}  {plain:6.0f}  {harness.ratio(rates['ours'], rates['plain']):5.2f}", flush=True
            )


if __name__ == "__main__":
    main()

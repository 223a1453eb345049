"""Each adapter against a plain script in its library's idiom, with the same settings and finish line."""

import argparse
import statistics

from suite.catalog.libraries import LIBRARIES
from suite.system.machine import usable_cpus

import harness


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
            folder = lab.call("harness:converted_folder", name, **same)
            contenders = {
                "ours": lab.contender("harness:datamodule_epochs", name, **same),
                "plain": lab.contender(f"plain:plain_{name}", name, folder=folder, workers=workers),
            }
            rates = harness.interleaved(contenders, arguments.repeats)
            lab.dismiss()
            ours, plain = (statistics.median(repeats) for repeats in rates.values())
            print(
                f"{name:12} {ours:6.0f}  {plain:6.0f}  {harness.ratio(rates['ours'], rates['plain']):5.2f}", flush=True
            )


if __name__ == "__main__":
    main()

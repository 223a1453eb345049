"""What the watching of a script's writes costs it: the same work with and without, in interleaved repeats."""

import argparse
import json
import subprocess
import sys
import time
from statistics import median

from suite.script.files.session import supervised

WORK = """
import json, tempfile, time, torch
from torch.utils.data import DataLoader

def batches_per_second(sample_seconds):
    class Samples(list):
        def __getitem__(self, index):
            end = time.perf_counter() + sample_seconds
            while time.perf_counter() < end: pass
            return torch.ones(64), index

    batches = iter(DataLoader(Samples(range(10**6)), 8, num_workers=2))
    next(batches)
    count, started = 0, time.perf_counter()
    while time.perf_counter() < started + 1.5:
        count += bool(next(batches))
    return count / (time.perf_counter() - started)

def opens_per_second():
    with tempfile.NamedTemporaryFile() as log:
        started = time.perf_counter()
        for _ in range(500): open(log.name, "a").close()
        return 500 / (time.perf_counter() - started)

rates = {f"batches of 8 samples of {ms} ms": batches_per_second(ms / 1000) for ms in (0, 1, 4)}
print(json.dumps(rates | {"opens of a log": opens_per_second()}))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    command = [sys.executable, "-c", WORK]
    pairs = []
    with supervised(command, lambda text, style: None) as script:
        for _ in range(parser.parse_args().repeats):
            plain = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
            with script.run() as process:
                while process.poll() is None:
                    time.sleep(0.05)
            pairs.append((plain, json.loads(script.output().splitlines()[-1])))
    for name in pairs[0][0]:
        ratios = [watched[name] / plain[name] for plain, watched in pairs]
        rate = median(plain[name] for plain, _ in pairs)
        watched_rate = median(watched[name] for _, watched in pairs)
        spread = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name}: {rate:.0f}/s; watched, {watched_rate:.0f}/s, {spread}")


if __name__ == "__main__":
    main()

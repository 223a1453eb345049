"""What the benchmarks share: the data, and whole epochs timed in fresh processes, interleaved."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from suite import cache
from suite.loaders.catalog import LIBRARIES
from suite.machine import Machine
from suite.runner.job import Job
from suite.runner.runner import Runner


def real_data() -> Path:
    if "SUITE_REAL_DATA" not in os.environ:
        sys.exit("Set SUITE_REAL_DATA to a folder that holds photos/, with class folders of photographs.")
    return Path(os.environ["SUITE_REAL_DATA"])


def photographs(count: int = 4000) -> str:
    """The photographs, repeated to `count` files."""

    def build(folder: Path) -> None:
        files = sorted((real_data() / "photos").glob("*/*"))
        for number in range(count):
            file = files[number % len(files)]
            (folder / file.parent.name).mkdir(exist_ok=True)
            shutil.copyfile(file, folder / file.parent.name / f"{number}{file.suffix}")

    return str(cache.entry("generated", "photographs", [count, str(real_data())], build))


def suite(*arguments: str) -> dict[str, Any]:
    """Run the command as a user would, with an MLflow database of its own, and return its result."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "suite", *arguments, "--json", "result.json"]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "result.json").read_text())


def later_epochs(epoch: Callable[[], Iterable[Any]], seconds: float = 0) -> float:
    """Samples/s of whole epochs after the first, for at least `seconds`. Knows nothing of the suite's own timing."""
    for inputs, _ in epoch():
        assert str(inputs.dtype) == "torch.float32" and inputs.is_contiguous() and inputs.shape[1] == 3
    samples, started = 0, time.perf_counter()
    while not samples or time.perf_counter() - started < seconds:
        samples += sum(len(targets) for _, targets in epoch())
    return samples / (time.perf_counter() - started)


def time_datamodule(data: str, library: str, settings: dict[str, Any], seconds: float = 0) -> float:
    import suite

    return later_epochs(suite.datamodule(data, library, **settings).batches, seconds)


def time_result(result: dict[str, Any], seconds: float = 0) -> float:
    import suite

    return later_epochs(suite.load(result).batches, seconds)


class Lab:
    """Calls functions of these scripts in fresh processes, in the environment of a library."""

    def __init__(self) -> None:
        self.runner = Runner(Machine.detect())

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *error: object) -> None:
        self.runner.close()

    def call(self, function: str, beside: str = "torch", **arguments: Any) -> Any:
        job: Job = self.runner.hosts.start(function, arguments, LIBRARIES[beside])
        try:
            return job.result(900)
        except Exception:
            print(job.log.read_text()[-3000:], file=sys.stderr)
            raise
        finally:
            job.close()


def interleaved(contenders: Mapping[Any, Callable[[], float]], repeats: int) -> dict[Any, list[float]]:
    rates: dict[Any, list[float]] = {name: [] for name in contenders}
    for repeat in range(repeats):
        for name in list(contenders)[:: -1 if repeat % 2 else 1]:
            rates[name].append(contenders[name]())
    return rates


def ratio(top: list[float], bottom: list[float]) -> float:
    """The median of the ratios within each repeat."""
    return statistics.median(one / other for one, other in zip(top, bottom, strict=True))

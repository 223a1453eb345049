"""What the benchmarks share: the data, and whole epochs timed in fresh processes, interleaved."""

import json
import os
import queue
import shutil
import signal
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image, ImageChops

from suite.catalog.libraries import LIBRARIES
from suite.runner.job import Job
from suite.runner.runner import Runner
from suite.system import cache, references
from suite.system.machine import detect_machine
from suite.trial.messages import Answer, Call

Epoch = Callable[[], Iterable[Any]]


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


def large_photographs(count: int = 256) -> str:
    """Of 12 megapixels and about 2.5 MB, as a phone takes them: photographs, enlarged, with a sensor's grain."""

    def build(folder: Path) -> None:
        (folder / "all").mkdir()
        grain = Image.effect_noise((4000, 3000), 4).convert("RGB")
        for number, file in enumerate(sorted((real_data() / "photos").glob("*/*"))[:16]):
            enlarged = Image.open(file).convert("RGB").resize(grain.size, Image.Resampling.BICUBIC)
            ImageChops.add(enlarged, grain, offset=-128).save(folder / f"all/{number}.jpg", quality=90)
        for number in range(16, count):
            shutil.copyfile(folder / f"all/{number % 16}.jpg", folder / f"all/{number}.jpg")

    return str(cache.entry("generated", "large-photographs", [count, str(real_data())], build))


def cifar() -> str:
    """The training folder of a CIFAR-10 subset."""

    def unpack(folder: Path) -> None:
        with tarfile.open(real_data() / "cifar10-images.tar.gz") as archive:
            archive.extractall(folder, filter="data")

    return str(next(cache.entry("generated", "cifar", 0, unpack).rglob("train")))


def suite(*arguments: str) -> dict[str, Any]:
    """Run the command as a user would, with an MLflow database of its own, and return its result."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "suite", *arguments, "--json", "result.json"]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "result.json").read_text())


def datamodule_epochs(data: str, library: str, settings: dict[str, Any]) -> Epoch:
    import suite

    return suite.datamodule(data, library, **settings).batches


def winner_epochs(result: dict[str, Any]) -> Epoch:
    import suite

    return suite.load(result).batches


def converted_folder(data: str, library: str, settings: dict[str, Any]) -> str:
    import suite

    return suite.datamodule(data, library, **settings).converted("train") or data


def time_epochs_on_request(builder: str, arguments: dict[str, Any]) -> None:
    """Runs a first epoch, then times one more at each SIGUSR2. It shares no timing code with the suite."""
    from suite.trial import channel

    requests: queue.SimpleQueue[None] = queue.SimpleQueue()  # its put, unlike a lock, is safe in a signal handler
    signal.signal(signal.SIGUSR2, lambda *_: requests.put(None))
    epoch = references.resolve(builder)(**arguments)
    for inputs, _ in epoch():
        assert inputs.is_floating_point()  # the finish line
    channel.send(Answer(None))
    while True:
        with suppress(queue.Empty):
            requests.get(timeout=0.1)  # another thread may take the signal, which then does not wake this one
            channel.send(Answer(rate_of(epoch)))


def rate_of(epoch: Epoch) -> float:
    started = time.perf_counter()
    samples = sum(len(targets) for _, targets in epoch())
    return samples / (time.perf_counter() - started)


class Lab:
    """Runs functions of these scripts in fresh processes, in the environment of a library."""

    def __init__(self) -> None:
        self.runner = Runner(detect_machine())
        self._jobs: list[Job] = []

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *error: object) -> None:
        self.dismiss()
        self.runner.close()

    def call(self, function: str, beside: str, **arguments: Any) -> Any:
        self._jobs.append(self.runner.hosts.start(Call(function, arguments), LIBRARIES[beside]))
        return _result(self._jobs[-1])

    def call_together(self, function: str, copies: int, **arguments: Any) -> list[Any]:
        jobs = [self.runner.hosts.start(Call(function, arguments), LIBRARIES["torch"]) for _ in range(copies)]
        self._jobs += jobs
        return list(map(_result, jobs))

    def contender(self, builder: str, beside: str, **arguments: Any) -> Callable[[], float]:
        """A loader in a process of its own, past its first epoch. Each call gives the rate of one more."""
        self.call("harness:time_epochs_on_request", beside, builder=builder, arguments=arguments)
        job = self._jobs[-1]

        def one_epoch() -> float:
            os.kill(job.pid, signal.SIGUSR2)
            return _result(job)

        return one_epoch

    def dismiss(self) -> None:
        while self._jobs:
            self._jobs.pop().close()


def _result(job: Job) -> Any:
    try:
        return job.result(900)
    except Exception:
        print(job.log.read_text()[-3000:], file=sys.stderr)
        raise


def interleaved(contenders: Mapping[Any, Callable[[], float]], repeats: int) -> dict[Any, list[float]]:
    rates: dict[Any, list[float]] = {name: [] for name in contenders}
    for repeat in range(repeats):
        for name in list(contenders)[:: -1 if repeat % 2 else 1]:
            rates[name].append(contenders[name]())
    return rates


def ratio(top: list[float], bottom: list[float]) -> float:
    """The median of the ratios within each repeat."""
    return statistics.median(one / other for one, other in zip(top, bottom, strict=True))

"""How time and memory grow: with files in a folder, with samples in a study, and with trials in a search."""

import argparse
import io
import math
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet
from PIL import Image

from suite.system import processes
from suite.tracking.journal import Journal
from suite.values.trial import Trial

Readings = list[tuple[float, int, int]]  # the time, PSS, and the part of it that is allocated


def small_jpeg() -> bytes:
    Image.effect_noise((64, 64), 40).convert("RGB").save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def shards_of(count: int, root: Path) -> Path:
    """Hard links to one tar of 1,000 samples."""
    (folder := root / "shards").mkdir()
    with tarfile.open(folder / "train-0.tar", "w") as shard:
        for number in range(1000):
            for kind, content in (("jpg", small_jpeg()), ("cls", b"%d" % (number % 10))):
                member = tarfile.TarInfo(f"{number}.{kind}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
    for number in range(1, count // 1000):
        os.link(folder / "train-0.tar", folder / f"train-{number}.tar")
    return folder


def parquet_of(count: int, root: Path) -> Path:
    """In one row group, as PyArrow writes it by default."""
    images = pyarrow.array([small_jpeg() for _ in range(1000)] * (count // 1000), pyarrow.large_binary())
    table = pyarrow.table({"image": images, "label": [number % 10 for number in range(len(images))]})
    pyarrow.parquet.write_table(table, root / "train.parquet", use_dictionary=["label"])
    return root / "train.parquet"


def folder_of(count: int, root: Path) -> Path:
    """Hard links to a few small JPEGs, in classes of 1,000."""
    for start in range(0, count, 1000):
        folder = root / f"files-{count}" / f"n{start:08}"
        folder.mkdir(parents=True)
        (folder / "first.jpg").write_bytes(small_jpeg())
        for number in range(1, min(1000, count - start)):
            os.link(folder / "first.jpg", folder / f"{folder.name}_{number}.jpg")
    return root / f"files-{count}"


def allocated(pid: int) -> int:
    """PSS without the pages of mapped files, mostly PyTorch's libraries, which the kernel can drop."""
    with suppress(OSError):
        sizes = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
        return 1024 * sum(map(int, sizes))
    return 0


def watch(root: Path, arguments: list[str], until: Callable[[], object] = lambda: False) -> tuple[float, Readings]:
    """Seconds until the command ends or `until` holds, and the memory of all its processes meanwhile."""
    os.environ["SUITE_CACHE_DIR"] = tempfile.mkdtemp(dir=root)
    command = [sys.executable, "-m", "suite", *arguments, "--libraries", "torch"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started, readings = time.monotonic(), []
    with psutil.Popen(command, cwd=os.environ["SUITE_CACHE_DIR"], **quiet) as process:
        while process.poll() is None and not until():
            family = processes.tree(process.pid)
            proportional = sum(processes.memory_of(pid).total for pid in family)
            readings.append((time.time(), proportional, sum(map(allocated, family))))
            time.sleep(0.2)
        seconds = time.monotonic() - started
        if process.poll():
            sys.exit(f"suite {' '.join(arguments)} failed")
        if process.poll() is None:
            process.kill()
    return seconds, readings


def peak(readings: Readings, before: float = math.inf) -> str:
    _, total, unmapped = map(max, zip(*(reading for reading in readings if reading[0] < before), strict=True))
    return f"{total / 1e6:.0f} MB, {unmapped / 1e6:.0f} MB without mapped files"


def finished_trials() -> list[Trial]:
    return [trial for journal in Journal.all() for trial in journal.trials()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--only-files", action="store_true")
    arguments = parser.parse_args()
    files = arguments.files
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        folders = {count: str(folder_of(count, root)) for count in (files // 10, files)}
        datasets = {f"{count:,} files": folder for count, folder in folders.items()}
        datasets[f"{files // 1000:,} shards"] = str(shards_of(files, root))
        datasets[f"{files:,} rows of Parquet"] = str(parquet_of(files, root))
        for name, data in datasets.items():
            launched = time.time()
            _, memory = watch(root, ["tune", "--data", data], finished_trials)
            began = finished_trials()[0].started
            print(f"{name}: first trial after {began - launched:.1f} s, {peak(memory, began)}", flush=True)
        if arguments.only_files:
            return
        bench = ["bench", "--data", folders[files // 10], "--recipe", "paper"]
        for samples in (8_000, 80_000):
            seconds, memory = watch(root, [*bench, "--samples", str(samples), "--repeats", "1"])
            print(f"{samples:>9,} samples: whole study in    {seconds:5.1f} s, {peak(memory)}", flush=True)
        for repeats in (15, 150):
            seconds, memory = watch(root, [*bench, "--samples", "1000", "--repeats", str(repeats)])
            trials = finished_trials()
            between = seconds - sum(trial.seconds for trial in trials)
            print(f"{len(trials):>9,} trials:  outside them      {between:5.1f} s, {peak(memory)}", flush=True)


if __name__ == "__main__":
    main()

"""Records what a release stores and offers, for tests/test_releases.py. Run it with that release's code:

    unshare --map-root-user --uts sh -c 'hostname example && python record.py 0.3.tar.xz'

Stored files hold absolute paths, and are keyed by them. Under /proc/self/cwd those hold wherever it is unpacked.
"""

import inspect
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

import suite
from suite.cli import cli

HERE = "/proc/self/cwd"
PROJECT = Path(suite.__file__).parents[1]
SUITE = [sys.executable, "-m", "suite"]
PLUG_IN = f"{HERE}/sqlite_loader.py:SqliteLoader"


LEFT_OUT = {"mlruns", "objects", "environments"}  # these hold the paths of the Python that recorded them
OWN = """
import time, torch

class Numbers(torch.utils.data.Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        time.sleep(0.003)
        return torch.full((4,), float(index)), index

def loader():
    return torch.utils.data.DataLoader(Numbers(), 8, shuffle=True)
"""
SCRIPT = """
import time, torch
from own import Numbers

loader, model = torch.utils.data.DataLoader(Numbers(), 8, shuffle=True), torch.nn.Linear(4, 1)
for inputs, _ in loader:
    model(inputs).sum().backward()
    time.sleep(0.005)
print(loader.num_workers)
"""


def write_image(file, seed):
    file.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(0, 256, (2, 2, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((32, 24)).save(file)
    os.utime(file, (1_700_000_000, 1_700_000_000))  # an archive keeps whole seconds


def write_data():
    for number in range(48):
        write_image(Path(f"photos/class{number % 3}/{number}.jpg"), number)
    for number in range(4):
        write_image(Path(f"coco/train/{number}.jpg"), number)
    document = {
        "images": [{"id": number, "file_name": f"{number}.jpg"} for number in range(4)],
        "categories": [{"id": 7, "name": "cat"}],
        "annotations": [{"image_id": number, "category_id": 7, "bbox": [8, 6, 8, 12]} for number in range(4)],
    }
    Path("coco/annotations").mkdir()
    Path("coco/annotations/instances_train.json").write_text(json.dumps(document))
    shutil.copy(PROJECT / "docs/examples/sqlite_loader.py", ".")
    Path("own.py").write_text(OWN)
    Path("train.py").write_text(SCRIPT)


def run_studies():
    photos = ["--data", f"{HERE}/photos", "--recipe", "paper", "--batch-size", "8"]
    subprocess.run(
        [*SUITE, "tune", *photos, "--libraries", "torch,webdataset", "--budget", "30s", "--json", f"{HERE}/tune.json"]
    )
    subprocess.run(
        [*SUITE, "bench", *photos, "--libraries", PLUG_IN, "--repeats", "2", "--json", f"{HERE}/plug-in.json"]
    )
    brief = ["--libraries", "torch", "--budget", "25s", "--set", "num_workers=3"]
    subprocess.run([*SUITE, "tune", *brief, "--json", f"{HERE}/own.json", "--data", f"{HERE}/own.py:loader"])
    subprocess.run([*SUITE, "tune", *brief, "--json", f"{HERE}/script.json", "--", "python", "train.py"])
    finished = set(Path("cache/studies").iterdir())
    with subprocess.Popen([*SUITE, "bench", *photos, "--libraries", "torch", "--repeats", "4"]) as study:
        while not any(file.parents[1] not in finished for file in Path("cache/studies").glob("*/trials/00002.json")):
            time.sleep(0.02)
        study.send_signal(signal.SIGKILL)
    (interrupted,) = set(Path("cache/studies").iterdir()) - finished
    for folder in finished:
        shutil.rmtree(folder)
    header = json.loads((interrupted / "study.json").read_text())
    # As if MLflow had never been reached: its database is not part of the archive.
    (interrupted / "study.json").write_text(json.dumps(header | {"run_id": None}))


def convert():
    suite.datamodule(f"{HERE}/photos", "torch", storage="decoded").prepare_data()
    suite.datamodule(f"{HERE}/photos", "webdataset").prepare_data()
    suite.datamodule(f"{HERE}/coco", "webdataset").prepare_data()


def surface():
    entry_points = yaml.safe_load((PROJECT / "MLproject").read_text())["entry_points"]
    callables = [suite.tune, suite.load, suite.datamodule, suite.Knob, suite.Loader.batches]
    return {
        "commands": {name: [own.opts[0] for own in command.params] for name, command in cli.commands.items()},
        "entry_points": {name: list(point["parameters"]) for name, point in entry_points.items()},
        "python": {own.__qualname__: list(inspect.signature(own).parameters) for own in callables},
    }


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as tracking:
        os.chdir(folder)
        os.environ |= {"SUITE_CACHE_DIR": f"{HERE}/cache", "MLFLOW_TRACKING_URI": f"sqlite:///{tracking}/mlflow.db"}
        write_data()
        run_studies()
        convert()
        Path("surface.json").write_text(json.dumps(surface(), indent=1))
        with tarfile.open(archive, "w:xz") as packed:
            for file in sorted(Path().rglob("*")):
                if file.is_file() and file.suffix not in (".lock", ".pyc") and not LEFT_OUT & set(file.parts):
                    packed.add(file)

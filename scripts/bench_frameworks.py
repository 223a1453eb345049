"""What `suite tune` claims and `suite run` gains on the frameworks that people train with, unedited.

    python scripts/bench_frameworks.py [ultralytics timm ...] [--folder build/frameworks] [--budget 2m]

The frameworks are installed in an environment of their own, which takes PyTorch and their other needs from this one
(`scripts/setup dev`). The video script needs FFmpeg. Speed-ups are of later epochs, by the script's own clock.
"""

import argparse
import csv
import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from suite.report import prose
from suite.system import offline
from suite.tracking import history
from suite.values.result import StudyResult

import framework_data

SCRIPTS = Path(__file__).with_name("frameworks")
ENVIRONMENT = Path(sys.prefix, "frameworks")
PROGRAMS = ENVIRONMENT / "bin"
SUITE = [sys.executable, "-m", "suite"]
_OFFLINE = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "HF_HUB_OFFLINE": "1",
}
_TRACKERS = ("sync", "clearml", "comet", "dvc", "mlflow", "raytune", "tensorboard", "wandb")  # of Ultralytics


@dataclass(frozen=True)
class Run:
    later_epoch: float  # seconds
    losses: list[float]
    said: str  # on its standard error


@dataclass(frozen=True)
class Script:
    title: str
    file: str
    packages: list[str]
    generate: Callable[[Path, int], None]
    samples: int
    own_cure: str | None = None

    long_training = "--epochs=30"  # for the study: a cache does not win if the script is known to end before it pays

    def prepare(self, place: "Place") -> None:
        """Does whatever the framework needs before its first run."""

    def command(self, place: "Place", workers: int | None = None, cured: bool = False) -> list[str]:
        options = [*([] if workers is None else [f"--workers={workers}"]), *["--own-cure"] * cured]
        return [str(PROGRAMS / "python"), self.file, str(place.data), *options]

    def read(self, place: "Place", done: subprocess.CompletedProcess[str]) -> Run:
        reported = json.loads(done.stdout.splitlines()[-1])
        return Run(statistics.fmean(reported["epochs"][1:]), reported["losses"], done.stderr)


class Yolo(Script):
    """Trains for three epochs with mosaic, and one without. On a CPU it sets its workers to 0, whatever it is given."""

    long_training = "epochs=30"

    def prepare(self, place: "Place") -> None:
        font = next(file for file in metadata.files("matplotlib") or () if file.name == "DejaVuSans.ttf")
        (place.work / "Ultralytics").mkdir()
        shutil.copy(font.locate(), place.work / "Ultralytics" / "Arial.ttf")  # or it would download one
        place.call([str(PROGRAMS / "yolo"), "settings", *(f"{name}=False" for name in _TRACKERS)])

    def command(self, place: "Place", workers: int | None = None, cured: bool = False) -> list[str]:
        training = [f"model={self.file}", f"data={place.data}/data.yaml", "imgsz=96", "epochs=4", "close_mosaic=1"]
        output = [f"project={place.work}/runs", "name=train", "exist_ok=True", "plots=False", "amp=False"]
        return [str(PROGRAMS / "yolo"), "detect", "train", *training, *output, *["cache=ram"] * cured]

    def read(self, place: "Place", done: subprocess.CompletedProcess[str]) -> Run:
        with open(place.work / "runs" / "train" / "results.csv") as file:
            rows = list(csv.DictReader(file))
        shutil.rmtree(place.work / "runs")
        losses = [float(value) for row in rows for name, value in row.items() if name.endswith("_loss")]
        return Run((float(rows[2]["time"]) - float(rows[0]["time"])) / 2, losses, done.stderr)


_ULTRALYTICS = ["ultralytics==8.4.190", "ultralytics-thop==2.2.3", "polars==2.2.0", "polars-runtime-32==2.2.0"]
_TRAINER = ["transformers==5.27.1", "datasets==5.2.0", "accelerate==1.16.0"]
_ALBUMENTATIONS = ["albumentations==2.0.8", "albucore==0.0.24"]
_PHOTOGRAPHS = framework_data.photographs, 1600
FRAMEWORKS = {
    "ultralytics": Yolo("Ultralytics", "small_detector.yaml", _ULTRALYTICS, framework_data.scenes, 960, "cache=ram"),
    "timm": Script("timm", "timm_images.py", ["timm==1.0.32"], *_PHOTOGRAPHS),
    "images": Script("Hugging Face, images", "transformers_images.py", _TRAINER, *_PHOTOGRAPHS),
    "audio": Script("Hugging Face, audio", "transformers_audio.py", _TRAINER, framework_data.recordings, 960),
    "monai": Script("MONAI", "monai_volumes.py", ["monai==1.6.2"], framework_data.scans, 120, "CacheDataset"),
    "lightning": Script("Lightning, Albumentations", "lightning_albumentations.py", _ALBUMENTATIONS, *_PHOTOGRAPHS),
    "video": Script("TorchCodec", "torchcodec_clips.py", ["torchcodec==1.0.0"], framework_data.videos, 320),
}


@dataclass(frozen=True)
class Place:
    """This is where one script is tuned and run."""

    script: Script
    data: Path
    work: Path

    @classmethod
    def of(cls, script: Script, folder: Path, work: Path, samples: int | None = None) -> "Place":
        """Generates the script's data in `folder`, if it is not there yet."""
        samples = samples or script.samples
        data = folder / f"{script.generate.__name__}-{samples}"
        if not data.exists():
            script.generate(partial := data.with_suffix(".partial"), samples)
            partial.rename(data)
        shutil.copytree(SCRIPTS, work, dirs_exist_ok=True)
        place = cls(script, data, work)
        script.prepare(place)
        return place

    @property
    def variables(self) -> dict[str, str]:
        folders = {"YOLO_CONFIG_DIR": self.work, "HF_HOME": self.work / "hub", "SUITE_CACHE_DIR": self.work / "cache"}
        ours = {name: str(folder) for name, folder in folders.items()} | _OFFLINE | offline.missing_switches()
        return os.environ | ours | {"MLFLOW_TRACKING_URI": f"sqlite:///{self.work}/mlflow.db"}

    def call(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(command, cwd=self.work, env=self.variables, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return done

    def run(self, workers: int | None = None, cured: bool = False, tuned: bool = False) -> Run:
        prefix = [*SUITE, "run", "result.json", "--"] if tuned else []
        return self.script.read(self, self.call([*prefix, *self.script.command(self, workers, cured)]))


def install(packages: list[str]) -> None:
    if not ENVIRONMENT.exists():
        venv.create(ENVIRONMENT, symlinks=True)
        own = next(ENVIRONMENT.glob("lib/python*/site-packages"))
        (own / "shared.pth").write_text(sysconfig.get_path("purelib") + "\n")
    options = ["--quiet", "--no-deps", "--compile-bytecode", "--python", str(ENVIRONMENT)]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", *options, *packages], check=True)


def compared(losses: list[float], plain: list[float]) -> str:
    if losses == plain:
        return "equal"
    return f"within {max(abs(ours / theirs - 1) for ours, theirs in zip(losses, plain, strict=True)):.1e}"


def measure(place: Place, options: list[str], repeats: int) -> str:
    script = place.script
    command = [*script.command(place), script.long_training]
    tuning = place.call([*SUITE, "tune", "--json", "result.json", *options, "--", *command])
    result = history.read(place.work / "result.json")
    assert isinstance(result, StudyResult) and result.script and result.best and result.baseline
    pairs, workers = [(place.run(), place.run(tuned=True)) for _ in range(repeats)], result.best.candidate.workers
    plain, tuned = pairs[0]  # in which the cache is filled
    epoch = statistics.median(theirs.later_epoch for theirs, _ in pairs)
    print(tuning.stderr, tuning.stdout, tuned.said[-400:], sep="\n", file=sys.stderr)
    oracle = plain if workers == result.baseline.candidate.workers else place.run(workers)
    cure = script.own_cure and f"`{script.own_cure}`: {epoch / place.run(cured=True).later_epoch:.2f}×"
    winner = prose.candidate_text(result.best.candidate, result.baseline.candidate)
    cells = [
        script.title,
        "As it is" if result.best.is_baseline else winner,
        f"{epoch:.1f} s",
        f"{result.script.speedup:.2f}×" + ("" if result.script.training.is_measured else ", from trials"),
        f"{statistics.median(theirs.later_epoch / ours.later_epoch for theirs, ours in pairs):.2f}×",
        compared([loss for _, ours in pairs for loss in ours.losses], oracle.losses * repeats),
        cure or "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(FRAMEWORKS))
    parser.add_argument("--folder", type=Path, default=Path("build/frameworks"), help="keeps the data")
    parser.add_argument("--only-install", action="store_true", help="install the frameworks, and measure nothing")
    parser.add_argument("--budget", help="of each study. Default: what it needs")
    parser.add_argument("--repeats", type=int, default=3, help="pairs of a plain and a tuned run")
    options = parser.parse_args()
    if unknown := set(options.names) - set(FRAMEWORKS):
        parser.error(f"there is no script {unknown.pop()}")
    scripts = [FRAMEWORKS[name] for name in options.names or FRAMEWORKS]
    install([package for script in scripts for package in script.packages])
    if options.only_install:
        return
    print("| Script | Winner | An epoch | Claimed | Real | Losses | Its own cure |\n|---|---|--:|--:|--:|---|---|")
    for script in scripts:
        with tempfile.TemporaryDirectory() as work:
            place = Place.of(script, options.folder.absolute(), Path(work))
            print(measure(place, ["--budget", options.budget] if options.budget else [], options.repeats), flush=True)


if __name__ == "__main__":
    main()

"""Lists the experiments of "An Overview of the Data-Loader Landscape" (arXiv 2209.13705), as options of `bench`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from suite.catalog.knobs import STOCK_PIPELINE
from suite.catalog.libraries import LIBRARIES
from suite.values.machine import Machine
from suite.values.spec import Json

ITS_LIBRARIES = ("torch", "torchdata", "deeplake", "hub", "webdataset", "squirrel", "ffcv")
WORKERS = (0, 1, 2)
REPEATS = 3
_WITH_MODEL_AT_SMALL_SCALE = 3  # libraries: where the model dominates, more would show nothing new


class Dataset(NamedTuple):
    batch_sizes: tuple[int, int, int]
    classes: str
    recipe: str
    model: str
    samples: int  # at full scale
    small_samples: tuple[int, int, int]  # from a disk, from S3, and with the model
    guessed_rates: tuple[float, float, float]  # samples/s of a worker, of the model on a core, and on a GPU


DATASETS = {
    "random": Dataset((16, 64, 128), "0,13", "paper", "resnet18", 45_000, (512, 256, 32), (400, 8, 1000)),
    "cifar10": Dataset((16, 64, 128), "dog,truck", "paper", "resnet18", 50_000, (2048, 256, 128), (4000, 100, 5000)),
    "coco": Dataset((1, 2, 4), "pizza,couch,cat", "detection", "fasterrcnn", 118_287, (32, 32, 2), (100, 0.2, 15)),
}


@dataclass(frozen=True)
class Experiment:
    dataset: str
    mode: str  # default, ranks, filter or remote
    model: bool
    options: Json
    full: bool

    @property
    def name(self) -> str:
        return f"{self.dataset} {self.mode}" + (" with model" if self.model else "")

    def points(self, repeat: int) -> list[tuple[int, int]]:
        """Gives the workers and batch sizes. The small scale turns one at a time, and repeats only their crossing."""
        counts, sizes = self.options["set"]["num_workers"], self.options["set"]["batch_size"]
        grid, workers, batch_size = list(product(counts, sizes)), counts[-1], sizes[len(sizes) // 2]
        if self.full:
            return grid
        if repeat > 1:
            return [(workers, batch_size)]
        return [(count, size) for count, size in grid if count == workers or size == batch_size]

    def guessed_seconds(self, repeat: int, machine: Machine) -> float:
        """Guesses the duration before anything is measured, to a factor of two or three."""
        dataset, options = DATASETS[self.dataset], self.options
        worker, on_core, on_gpu = dataset.guessed_rates
        seconds = 3.0
        for library, (workers, size) in product(options["libraries"], self.points(repeat)):
            rate = (on_gpu if machine.gpus else on_core * machine.cpus) if self.model else worker * max(1, workers)
            samples = options.get("samples") or (dataset.samples if "epochs" in options else max(14 * size, 3 * rate))
            trial = 1 + 2 * samples / rate + (10 if library == "ffcv" else 0)  # it compiles
            seconds += 2 * trial if self.mode == "remote" else trial  # with its local twin
        return seconds


def experiments(
    data: Mapping[str, str], libraries: Sequence[str], store: str | None, full: bool
) -> Iterator[Experiment]:
    """At small scale only the default mode varies the settings, and only it is also run with the model."""
    knobs = {knob for name in libraries for knob in LIBRARIES[name].knobs}
    pipeline = {knob: value for knob, value in STOCK_PIPELINE.items() if knob in knobs}  # as the study transformed
    for model, name, mode in product((False, True), data, ("default", "ranks", "filter", "remote")):
        if (mode == "remote" and not store) or (model and mode != "default" and not full):
            continue
        dataset, plain = DATASETS[name], mode == "default" and not model
        modes: Json = {"default": {}, "ranks": {"ranks": 2}, "filter": {"classes": dataset.classes}}
        modes["remote"] = {"store": store}
        grid = {"num_workers": WORKERS, "batch_size": dataset.batch_sizes}
        point = {"num_workers": WORKERS[-1:], "batch_size": [dataset.batch_sizes[0 if model else 1]]}
        options: Json = {"data": data[name], "recipe": dataset.recipe, "libraries": list(libraries)}
        options["set"] = (grid if full or plain else point) | pipeline
        options |= modes[mode]
        options |= {"epochs": 2} if plain else {}  # for the total time
        options |= {"step": dataset.model} if model else {}
        if not full:
            from_disk, from_s3, with_model = dataset.small_samples
            without_model = from_s3 if mode == "remote" else from_disk
            options["samples"] = with_model if model else without_model
            options["libraries"] = list(libraries[: _WITH_MODEL_AT_SMALL_SCALE if model else None])
        yield Experiment(name, mode, model, options, full)

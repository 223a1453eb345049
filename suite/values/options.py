"""Defines the commands that measure, and their options. The command line and the MLproject are made from these."""

import os
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Command:
    name: str
    recommends: bool = False  # it searches, and its winner is advice
    is_timed: bool = True  # otherwise it opens every file and only audits


TUNE, BENCH, CHECK = Command("tune", recommends=True), Command("bench"), Command("check", is_timed=False)
COMMANDS = {command.name: command for command in (TUNE, BENCH, CHECK)}


class Flag(NamedTuple):
    metavar: str
    help: str
    only_for: tuple[Command, ...] = (TUNE, BENCH, CHECK)
    is_repeatable: bool = False


def _option(default: Any, *flag: Any, is_secret: bool = False, **details: Any) -> Any:
    """Make a field that carries its `Flag`. `list` or `dict` as the default stands for an empty one."""
    initial: Any = {"default_factory": default} if callable(default) else {"default": default}
    return field(**initial, repr=not is_secret, metadata={"flag": Flag(*flag, **details)})


@dataclass(frozen=True)
class Options:
    """These are the options of a study, as `commands/options.py` reads them from what people type."""

    data: Any = _option(
        "random", "DATA", "random (default), cifar10, a folder, a table, s3://bucket/prefix, or file.py:callable."
    )
    layout: str | None = _option(
        None, "NAME", "Such as folders, coco, yolo, masks, metadata, tar or parquet. Default: as the data shows."
    )
    columns: dict[str, str] | None = _option(
        None, "ROLE=NAME", "What holds the path, label and split, as in path=file,label=breed,split=fold."
    )
    script: list[str] = _option(list, "COMMAND", "The same as giving the command after --.", only_for=(TUNE, CHECK))
    loader: str | None = _option(
        None,
        "N|FILE:LINE",
        "Which of the script's loaders. Default: the one that it trains on.",
        only_for=(TUNE, CHECK),
    )
    libraries: list[str] = _option(
        list, "A,B", "Names from `suite libraries`, or module:Class. Default: all that are installed."
    )
    budget: float | None = _option(
        None, "TIME", "Wall time of the whole command, such as 90s or 10m. Default for tune: what it needs."
    )
    set: dict[str, list[str]] = _option(dict, "KNOB=V[,V]", "Pin or narrow a knob. Repeatable.", is_repeatable=True)
    step: str = _option(
        "none",
        "STEP",
        "What consumes batches: none (default), 50ms, 2ms/sample, resnet18, resnet50, fasterrcnn, lraspp, module:name.",
    )
    precision: str | None = _option(None, "TYPE", "Of a model: fp32, bf16 or fp16. Default: bf16 on a GPU that has it.")
    accept: list[str] = _option(
        list,
        "A,B",
        "Let the winner change or assume: batch_size, order, pixels, workers, persistent_workers, threads. "
        "For a script, also training_threads and writes.",
    )
    keep: list[str] = _option(
        list, "A,B", "Functions of yours, as Class.method, whose results the cache may keep by their arguments."
    )
    recipe: str | None = _option(
        None, "RECIPE", "imagenet (default for your images), eval, paper, detection, segmentation or module:callable."
    )
    val_recipe: str | None = _option(None, "RECIPE", "For validation, beside a recipe of your own.")
    ranks: int = _option(1, "N", "Training processes, in DDP. Default: 1.")
    classes: list[str] = _option(list, "A,B", "Keep only these classes.")
    store: str | None = _option(
        None, "PLACE", "Where converted data lives: a folder or s3://bucket/prefix. Default: the cache."
    )
    samples: int | None = _option(None, "N", "Measure on this many. Default: as many as the time allows.")
    page_cache: str | None = _option(None, "MODE", "warm or cold. Default: cold if the data exceeds memory.")
    max_memory: int | None = _option(None, "SIZE", "Recommend nothing that needs more, such as 8GB.")
    max_cpus: int | None = _option(None, "N", "Recommend nothing that keeps more CPUs busy.")
    repeats: int = _option(3, "N", "Interleaved measurements of each setting. Default: 3.", only_for=(BENCH,))
    epochs: int = _option(0, "N", "Run whole epochs, and log total time, loss and accuracy.", only_for=(BENCH,))
    target_accuracy: float | None = _option(
        None, "SHARE", "With --epochs, log the time to reach it, such as 0.9.", only_for=(BENCH,)
    )
    study_storage: str | None = _option(
        None, "URL", "A database in which identical machines share the search.", only_for=(TUNE,), is_secret=True
    )
    seed: int = _option(0, "N", "Of the sample, the order and the search. Default: 0.")
    trial_timeout: float = _option(120.0, "TIME", "End a trial that takes longer. Default: 2m.")
    json: str | None = _option(None, "FILE", "Write the result here too.")
    resume: str | None = _option(None, "RUN_ID", "Continue a study that was interrupted.")


def flags_of(command: Command) -> dict[str, Flag]:
    flags = {}
    for option in fields(Options):
        if option.name == "set":  # which also stores the batch sizes
            flags["batch_size"] = Flag("N[,N]", "One value pins it; a list is searched.")
        flags[option.name] = option.metadata["flag"]
    return {name: flag for name, flag in flags.items() if command in flag.only_for}


@dataclass(frozen=True)
class PaperOptions:
    scale: str
    store: str | None
    seed: int
    budget: float | None
    cifar10: str | None
    coco: str | None
    libraries: list[str]


def script_name(command: list[str]) -> str:
    """Pick the word that names a command's script, such as train.py. It is empty without a command."""
    files = [word for word in command if word.endswith(".py")]
    arguments = [word for word in command[1:] if word and word[0] != "-"]
    return os.path.basename(next(iter(files or arguments or command), ""))

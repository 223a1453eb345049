"""What a command was asked to do. `study/options.py` reads these from what people type."""

import os
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Options:
    """Of `tune`, `bench` and `check`."""

    data: Any = "random"
    layout: str | None = None  # of image files; None: as they show
    columns: dict[str, str] | None = None  # what holds their path, label and split; None: the usual names
    script: list[str] = field(default_factory=list)  # a command whose training loader is the data
    loader: str | None = None  # which of its loaders
    libraries: list[str] = field(default_factory=list)  # none: all that are installed
    budget: float | None = None
    set: dict[str, list[str]] = field(default_factory=dict)  # with batch_size
    step: str = "none"
    precision: str | None = None
    accept: list[str] = field(default_factory=list)  # conditions that the user vouches for
    recipe: str | None = None
    val_recipe: str | None = None
    ranks: int = 1
    classes: list[str] = field(default_factory=list)
    store: str | None = None
    samples: int | None = None
    page_cache: str | None = None
    max_memory: int | None = None
    max_cpus: int | None = None
    repeats: int = 3
    epochs: int = 0
    target_accuracy: float | None = None
    study_storage: str | None = field(default=None, repr=False)
    seed: int = 0
    trial_timeout: float = 120.0
    json: str | None = None
    resume: str | None = None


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
    """Such as train.py; empty without a command."""
    words = [word for word in command if word.endswith(".py")] or [
        word for word in command[1:] if word and word[0] != "-"
    ]
    return os.path.basename(next(iter(words or command), ""))

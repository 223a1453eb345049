"""Tells what `--data` names."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from suite import references
from suite.data import folders, noise, table
from suite.data.listing import IMAGE_SUFFIXES, Listing
from suite.errors import InputError


@dataclass(frozen=True)
class Source:
    name: str  # opens the same data from any folder
    splits: dict[str, Listing] = field(default_factory=dict)

    @property
    def opaque(self) -> bool:
        """Whether this is the user's own object, whose files we cannot see."""
        return not self.splits

    @property
    def default_recipe(self) -> str:
        return "paper" if noise.is_named_by(self.name) else "imagenet"

    @property
    def fingerprint(self) -> str:
        return references.version(self.name) if self.opaque else self.splits["train"].fingerprint


def is_opaque(data: Any) -> bool:
    if isinstance(data, str):
        return not noise.is_named_by(data) and references.is_reference(data)
    return not isinstance(data, os.PathLike)


def open_source(data: Any) -> Source:
    if is_opaque(data):
        return Source(references.name(data))
    if isinstance(data, str) and noise.is_named_by(data):
        return Source(data, folders.read(noise.generate(data)))
    path = Path(os.path.abspath(os.path.expanduser(data)))
    if not path.exists():
        raise InputError(
            f"There is no {path}. Give a folder of images, a table of labels, 'random' or file.py:callable."
        )
    if path.is_dir():
        splits = folders.read(path)
    elif path.suffix.lower() in table.SUFFIXES:
        splits = table.read(path)
    elif path.suffix == ".py":
        raise InputError(f"Say which function of {path.name} gives the data, as in {path}:make_dataset.")
    else:
        raise InputError(f"{path} is neither a folder nor a CSV or TSV table. Unpack an archive; save a sheet as CSV.")
    train = splits["train"]
    if not len(train):
        example = f" ({train.skipped[0]['path']}: {train.skipped[0]['reason']})" if train.skipped else ""
        remedy = "Put them in one folder per class" if path.is_dir() else "Paths are relative to the table"
        kinds = ", ".join(IMAGE_SUFFIXES[:2] + IMAGE_SUFFIXES[4:])
        raise InputError(f"Found no images in {path}{example}. {remedy}; these are read: {kinds}.")
    return Source(str(path), splits)

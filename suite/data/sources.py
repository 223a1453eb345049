"""Tells what `--data` names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from suite import references
from suite.data import cifar, coco, files, folders, noise, remote, table
from suite.data.listing import IMAGE_SUFFIXES, Listing
from suite.errors import InputError, unknown


@dataclass(frozen=True)
class Source:
    name: str  # opens the same data from any folder
    splits: dict[str, Listing] = field(default_factory=dict)
    default_recipe: str = "imagenet"

    @property
    def opaque(self) -> bool:
        """Whether this is the user's own object, whose files we cannot see."""
        return not self.splits

    @property
    def has_boxes(self) -> bool:
        return not self.opaque and self.splits["train"].boxes is not None

    @property
    def is_remote(self) -> bool:
        return not self.opaque and self.splits["train"].is_remote

    @property
    def fingerprint(self) -> str:
        return references.version(self.name) if self.opaque else self.splits["train"].fingerprint

    @property
    def content_key(self) -> str:
        return references.identity(self.name) if self.opaque else self.splits["train"].content_key

    def can_validate(self, labels: Sequence[int]) -> bool:
        """Whether there is a validation split to take an accuracy on."""
        validation = self.splits.get("val")
        return bool(validation and validation.classes and not self.has_boxes and validation.only(labels))

    def check_store(self, store: str | None) -> None:
        if store and f"{store}/".startswith(f"{self.name}/"):
            raise InputError(f"{store} is inside the dataset, where its files would count as samples. Store elsewhere.")

    def labels_of(self, names: Sequence[str]) -> list[int]:
        """The labels that `--classes` keeps. A number that is no class's name counts as a label."""
        if not names:
            return []
        classes = [] if self.opaque else self.splits["train"].classes
        if not classes:
            raise InputError("--classes needs labelled image files: class folders, a table, CIFAR-10 or COCO.")
        labels = sorted({_label(name, classes) for name in names})
        if not len(self.splits["train"].only(labels)):
            raise InputError(f"No image in {self.name} shows {', '.join(names)}. Choose other --classes.")
        return labels


def _label(name: str, classes: list[str]) -> int:
    if name in classes:
        return classes.index(name)
    if name.isdecimal() and int(name) < len(classes):
        return int(name)
    raise unknown("class", name, classes)


def is_opaque(data: Any) -> bool:
    if isinstance(data, str):
        return not noise.is_named_by(data) and references.is_reference(data)
    return not isinstance(data, os.PathLike)


def open_source(data: Any) -> Source:
    if is_opaque(data):
        return Source(references.name(data))
    if isinstance(data, str) and noise.is_named_by(data):
        return Source(data, folders.read(str(noise.generate(data))), "paper")
    if data == cifar.NAME and not os.path.exists(data):
        return _open_folder(data, cifar.download())
    if isinstance(data, str) and "://" in data:
        url = remote.checked_url(data)
        remote.probe(url)
        return _open_folder(url, url)
    path = Path(os.path.abspath(os.path.expanduser(data)))
    if not path.exists():
        raise InputError(
            f"There is no {path}. Give a folder of images, a table of labels, 'random', 'cifar10' or file.py:callable."
        )
    if path.is_dir():
        return _open_folder(str(path), str(path))
    if path.suffix.lower() in table.SUFFIXES:
        return _with_images(Source(str(path), table.read(path)), "Paths are relative to the table")
    if path.suffix == ".py":
        raise InputError(f"Say which function of {path.name} gives the data, as in {path}:make_dataset.")
    if path.suffix == ".json":
        raise InputError(f"{path} is not a folder. For COCO, give the one that holds annotations/ and the images.")
    raise InputError(f"{path} is neither a folder nor a CSV or TSV table. Unpack an archive; save a sheet as CSV.")


def _open_folder(name: str, root: str) -> Source:
    top = files.entries(root)
    if coco.annotation_files(files.folders_among(top)):
        return _with_images(Source(name, coco.read(root), "detection"), "Check each file_name in the annotations")
    if batches := cifar.batch_files(top):
        return Source(name, folders.read(cifar.unpack(batches)), "paper")
    return _with_images(Source(name, folders.read(root, top)), "Put them in one folder per class")


def _with_images(source: Source, remedy: str) -> Source:
    train = source.splits["train"]
    if not len(train):
        example = f" ({train.skipped[0]['path']}: {train.skipped[0]['reason']})" if train.skipped else ""
        kinds = ", ".join(IMAGE_SUFFIXES[:2] + IMAGE_SUFFIXES[4:])
        raise InputError(f"Found no images in {source.name}{example}. {remedy}; these are read: {kinds}.")
    return source

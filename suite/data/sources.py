"""Tells what `--data` names: image files, or an object of the user's."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from suite.data import remote
from suite.data.layouts import cifar, noise
from suite.data.layouts.catalog import LAYOUTS
from suite.data.layouts.root import Root
from suite.data.listing import IMAGE_SUFFIXES, Listing
from suite.system import references
from suite.values.errors import InputError, unknown


@dataclass(frozen=True)
class UserObject:
    """A Dataset, DataLoader or DataModule, whose files we cannot see."""

    name: str  # a reference
    default_recipe: str = "imagenet"  # it has no use for one, but stored names of studies hold this

    @property
    def fingerprint(self) -> str:
        return references.version(self.name)

    @property
    def content_key(self) -> str:
        return references.identity(self.name)


@dataclass(frozen=True)
class ImageFiles:
    name: str  # opens the same data from any folder
    splits: dict[str, Listing]
    default_recipe: str

    @property
    def train(self) -> Listing:
        return self.splits["train"]

    @property
    def target_kind(self) -> str:
        return self.train.annotations.kind

    @property
    def fingerprint(self) -> str:
        return self.train.fingerprint

    @property
    def content_key(self) -> str:
        return self.train.content_key

    def check_store(self, store: str | None) -> None:
        if store and f"{store}/".startswith(f"{self.name}/"):
            raise InputError(f"{store} is inside the dataset, where its files would count as samples. Store elsewhere.")

    def labels_of(self, names: Sequence[str]) -> list[int]:
        """The labels that `--classes` keeps. A number that is no class's name counts as a label."""
        if not names:
            return []
        if not self.train.classes:
            raise InputError(NO_CLASSES)
        labels = sorted({_label(name, self.train.classes) for name in names})
        if not len(self.train.only(labels)):
            raise InputError(f"No image in {self.name} shows {', '.join(names)}. Choose other --classes.")
        return labels


Source = ImageFiles | UserObject
NO_CLASSES = "--classes needs labelled image files: class folders, a table, CIFAR-10 or COCO."


def _label(name: str, classes: list[str]) -> int:
    if name in classes:
        return classes.index(name)
    if name.isdecimal() and int(name) < len(classes):
        return int(name)
    raise unknown("class", name, classes)


def is_object(data: Any) -> bool:
    if isinstance(data, str):
        return not noise.is_named_by(data) and references.is_reference(data)
    return not isinstance(data, os.PathLike)


def open_source(data: Any) -> Source:
    return UserObject(references.name(data)) if is_object(data) else open_images(data)


def open_images(data: str | os.PathLike[str]) -> ImageFiles:
    if isinstance(data, str) and noise.is_named_by(data):
        return replace(_read(data, Root(str(noise.generate(data)))), default_recipe="paper")
    if data == cifar.NAME and not os.path.exists(data):
        return _read(cifar.NAME, Root(cifar.download()))
    if isinstance(data, str) and "://" in data:
        url = remote.checked_url(data)
        remote.probe(url)
        return _read(url, Root(url))
    path = os.path.abspath(os.path.expanduser(data))
    if not os.path.exists(path):
        raise InputError(
            f"There is no {path}. Give a folder of images, a table of labels, 'random', 'cifar10' or file.py:callable."
        )
    return _read(path, Root(path))


def _read(name: str, root: Root) -> ImageFiles:
    layout = next((layout for layout in LAYOUTS if layout.reader.recognises(root)), None)
    if layout is None:
        raise _unreadable(Path(root.path))
    images = ImageFiles(name, layout.reader.read(root), layout.recipe)
    if not len(images.train):
        skipped = images.train.skipped
        example = f" ({skipped[0]['path']}: {skipped[0]['reason']})" if skipped else ""
        kinds = ", ".join(IMAGE_SUFFIXES[:2] + IMAGE_SUFFIXES[4:])
        raise InputError(f"Found no images in {name}{example}. {layout.remedy}; these are read: {kinds}.")
    return images


def _unreadable(file: Path) -> InputError:
    if file.suffix == ".py":
        return InputError(f"Say which function of {file.name} gives the data, as in {file}:make_dataset.")
    if file.suffix == ".json":
        return InputError(f"{file} is not a folder. For COCO, give the one that holds annotations/ and the images.")
    return InputError(f"{file} is neither a folder nor a CSV or TSV table. Unpack an archive; save a sheet as CSV.")

"""Tells what `--data` names: image files, or an object of the user's."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.data import remote, roles
from suite.data.layouts import catalog, cifar, noise
from suite.data.layouts.catalog import LAYOUTS
from suite.data.layouts.root import Root
from suite.data.listing import Listing
from suite.system import references
from suite.values import units
from suite.values.errors import InputError, check_known, unknown


@dataclass(frozen=True)
class UserObject:
    """This names a Dataset, DataLoader or DataModule, whose files we cannot see."""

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
    layout: str = "folders"
    left_out: tuple[str, ...] = ()  # sentences on the files that are not used

    def summary(self, task: str) -> str:
        """Say how the data was read, and what was left out."""
        train = self.train
        names = train.classes[train.annotations.reserved_classes :]
        listed = ", ".join(names[:_NAMED_CLASSES]) + (", ..." if len(names) > _NAMED_CLASSES else "")
        classes = f"{len(names):,} {'class' if len(names) == 1 else 'classes'} ({listed})"
        sizes = [
            f"{_count(listing)} to {'train' if split == 'train' else 'validate'}"
            for split, listing in self.splits.items()
        ]
        what = f"{task}, {classes}" if names else "no labels"
        sentence = f"Read {os.path.basename(self.name)} as {LAYOUTS[self.layout].title}: {what}; {', '.join(sizes)}."
        return " ".join([sentence, *train.notes, *self.left_out]).replace("\n", "\\n")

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
        """Return the labels that `--classes` keeps. A number that is no class's name counts as a label."""
        if not names:
            return []
        if not (self.train.classes and self.train.annotations.can_filter):
            raise InputError(NO_CLASSES)
        labels = sorted({label for name in names for label in _labels(name, self.train.classes)})
        if not len(self.train.only(labels)):
            raise InputError(f"No image in {self.name} shows {', '.join(names)}. Choose other --classes.")
        return labels


Source = ImageFiles | UserObject
NO_CLASSES = "--classes needs labelled image files: a class for each image, or boxes."
NO_LAYOUT = "--layout applies to image files, and so does --columns. Your own Dataset reads by itself."
ENOUGH_FOR_A_STUDY = 8192  # samples
_NAMED_CLASSES = 3  # in the summary


def _count(listing: Listing) -> str:
    return ("" if listing.share == 1 else "about ") + units.counted(listing.population, "sample")


def _labels(name: str, classes: list[str]) -> list[int]:
    if name in classes:
        return [label for label, known in enumerate(classes) if known == name]
    if name.isdecimal() and int(name) < len(classes):
        return [int(name)]
    raise unknown("class", name, classes)


def is_object(data: object) -> bool:
    if isinstance(data, str):
        return not noise.is_named_by(data) and references.is_reference(data)
    return not isinstance(data, os.PathLike)


def open_source(
    data: object, layout: str | None = None, enough: int | None = None, columns: roles.Roles | str | None = None
) -> Source:
    if isinstance(data, (str, os.PathLike)) and not is_object(data):
        return open_images(data, layout, enough, columns)
    if layout or columns:
        raise InputError(NO_LAYOUT)
    return UserObject(references.name(data))


def open_images(
    data: str | os.PathLike[str],
    layout: str | None = None,
    enough: int | None = None,
    columns: roles.Roles | str | None = None,
) -> ImageFiles:
    """List the images. With `enough`, a layout that is slow to list may stop at about that many samples."""
    if isinstance(data, str) and noise.is_named_by(data):
        return replace(_read(data, Root(str(noise.generate(data))), "folders"), default_recipe="paper")
    if data == cifar.NAME and not os.path.exists(data):
        return _read(cifar.NAME, Root(cifar.download()), None)
    if isinstance(data, str) and "://" in data:
        url = remote.reachable_url(data)
        with remote.explained(url):
            return _read(url, Root(url, enough, roles.parse(columns)), layout)
    path = os.path.abspath(os.path.expanduser(data))
    if not os.path.exists(path):
        raise InputError(
            f"There is no {path}. Give a folder of images or of shards, a table of labels, 'random', 'cifar10' "
            "or file.py:callable."
        )
    return _read(path, Root(path, enough, roles.parse(columns)), layout)


def layout_name(text: str) -> str:
    name = text.strip().lower().replace("-", "_")
    check_known("layout", [name], LAYOUTS)
    return name


def _read(name: str, root: Root, stated: str | None) -> ImageFiles:
    layout, splits, left_out = catalog.read(name, root, LAYOUTS[layout_name(stated)] if stated else None)
    return ImageFiles(name, splits, layout.recipe, layout.name, tuple(left_out))

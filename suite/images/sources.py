"""Opens image data, wherever it lies and however it is laid out."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.images.dataset import roles
from suite.images.dataset.listing import Listing
from suite.images.layouts import catalog, cifar, noise
from suite.images.layouts.catalog import LAYOUTS
from suite.images.layouts.root import Root
from suite.system import remote
from suite.values import units
from suite.values.errors import InputError, check_known, unknown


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


NO_CLASSES = "--classes needs labelled image files: a class for each image, or boxes."
_NAMED_CLASSES = 3  # in the summary


def _count(listing: Listing) -> str:
    return ("" if listing.share == 1 else "about ") + units.counted(listing.population, "sample")


def _labels(name: str, classes: list[str]) -> list[int]:
    if name in classes:
        return [label for label, known in enumerate(classes) if known == name]
    if name.isdecimal() and int(name) < len(classes):
        return [int(name)]
    raise unknown("class", name, classes)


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

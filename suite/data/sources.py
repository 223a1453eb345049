"""Tells what `--data` names: image files, or an object of the user's."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from suite.data import remote, roles
from suite.data.layouts import accounting, cifar, class_checks, noise
from suite.data.layouts.catalog import LAYOUTS, Layout
from suite.data.layouts.root import Root
from suite.data.listing import IMAGE_SUFFIXES, Listing
from suite.system import references
from suite.values import units
from suite.values.errors import InputError, check_known, unknown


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
    layout: str = "folders"
    left_out: tuple[str, ...] = ()  # sentences on the files that are not used

    def summary(self, task: str) -> str:
        """How the data was read, and what was left out."""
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
        """The labels that `--classes` keeps. A number that is no class's name counts as a label."""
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
_CLASS_FOLDERS = LAYOUTS["folders"]
_NAMED_CLASSES = 3  # in the summary
_RARE_SUFFIXES = (".jpe", ".jfif")  # read, but not worth naming in a message
_BESIDE_AN_ARCHIVE = re.compile(r"(?i)^(readme|licen)|\.(zip|tar|t?gz)$")


def _count(listing: Listing) -> str:
    return ("" if listing.share == 1 else "about ") + units.counted(listing.population, "sample")


def _labels(name: str, classes: list[str]) -> list[int]:
    if name in classes:
        return [label for label, known in enumerate(classes) if known == name]
    if name.isdecimal() and int(name) < len(classes):
        return [int(name)]
    raise unknown("class", name, classes)


def is_object(data: Any) -> bool:
    if isinstance(data, str):
        return not noise.is_named_by(data) and references.is_reference(data)
    return not isinstance(data, os.PathLike)


def open_source(
    data: Any, layout: str | None = None, enough: int | None = None, columns: roles.Roles | str | None = None
) -> Source:
    if not is_object(data):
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
    """With `enough`, a layout that is slow to list may stop at about that many samples."""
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
    if stated:
        layout, root.is_stated = LAYOUTS[layout_name(stated)], True
        if not layout.reader.recognises(root):
            raise InputError(f"{name} is not laid out as {layout.name}, which needs {layout.needs}.")
    else:
        root, layout = _recognised(root)
    if misplaced := [role for role in root.roles if role not in layout.roles]:
        raise InputError(
            f"{name} is read as {layout.title}, where --columns cannot name the {misplaced[0]}. "
            "Give --data the table itself, or choose with --layout."
        )
    splits = accounting.apart(layout.reader.read(root))
    if not stated and layout is _CLASS_FOLDERS:
        class_checks.refuse_unless_confirmed(root, splits["train"])
    train = splits["train"]
    if not len(train):
        example = f" ({train.skipped[0]['path']}: {train.skipped[0]['reason']})" if train.skipped else ""
        kinds = ", ".join(suffix for suffix in IMAGE_SUFFIXES if suffix not in _RARE_SUFFIXES)
        raise InputError(f"Found no images in {name}{example}. It needs {layout.needs}; these are read: {kinds}.")
    return ImageFiles(name, splits, layout.recipe, layout.name, tuple(accounting.left_out(root, splits)))


def _recognised(root: Root) -> tuple[Root, Layout]:
    others = [layout for layout in LAYOUTS.values() if layout is not _CLASS_FOLDERS]
    first = next((layout for layout in others if layout.reader.recognises(root)), None)
    if first is None:
        if not root.is_folder:
            raise _unreadable(Path(root.path))
        if _only_wraps(root):
            (inner,) = root.folders.values()
            return _recognised(replace(root, path=inner))
        return root, _CLASS_FOLDERS
    for rival in others[others.index(first) :]:
        if rival.task != first.task and rival.reader.recognises(root):
            raise InputError(
                f"{root.path} can be read as {first.title}, for {first.task}, or as {rival.title}, for {rival.task}. "
                f"Choose with --layout {first.name} or --layout {rival.name}."
            )
    return root, first


def _only_wraps(root: Root) -> bool:
    """As an unpacked archive does, perhaps beside its README. A folder that has images itself is a class."""
    beside = [entry for entry in root.entries if not _BESIDE_AN_ARCHIVE.search(entry.name)]
    if len(beside) != 1 or len(root.folders) != 1:
        return False
    _, inner, *below = root.nearby
    is_training_split = inner.parts[0].lower() in ("train", "training")
    return not inner.images and not is_training_split and len(below) > 1


def _unreadable(file: Path) -> InputError:
    if file.suffix == ".py":
        return InputError(f"Say which function of {file.name} gives the data, as in {file}:make_dataset.")
    if file.suffix == ".json":
        return InputError(f"{file} has no COCO annotations. For those, give the folder that holds them and the images.")
    return InputError(f"{file} is neither a folder nor a CSV or TSV table. Unpack an archive; save a sheet as CSV.")

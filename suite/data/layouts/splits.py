"""What people call their splits, and which of them a study takes."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from functools import lru_cache
from typing import TypeVar

from suite.data.listing import Listing
from suite.values.errors import InputError

T = TypeVar("T")
TRAIN, VAL, TEST = "train", "val", "test"
HELD_OUT = (VAL, TEST)
_NAMES = {  # of two names for one split, the earlier is taken
    **dict.fromkeys(["train", "training", "trainval", "trainset"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval", "evaluation", "valset"], VAL),
    **dict.fromkeys(["test", "testing", "holdout", "testset"], TEST),
}
_FILLERS = {"set", "data", "dataset", "split", "list", "images", "image", "imgs", "img"}
_SPELLINGS = {r"(?i)train[-_ ]val(?![a-z])": "trainval", r"-TR\b": "-train", r"-TE\b": "-test"}  # DUTS has the last two


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    for pattern, usual in _SPELLINGS.items():
        name = re.sub(pattern, usual, name)
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)  # TrainImages
    return tuple(re.findall("[a-z]+", spaced.lower()))


def named_in(path: str) -> str | None:
    """The split in a name such as train2017 or data/val-00001.tar. The last one counts."""
    return next((_NAMES[word] for word in reversed(words(path)) if word in _NAMES), None)


def other_words(name: str) -> tuple[str, ...]:
    """What a name says beside its split: nothing in `Training Set`, and `cars` in `cars_train`."""
    return tuple(word for word in words(name) if word not in _NAMES and word not in _FILLERS)


def among(names: Collection[str]) -> dict[str, str]:
    """The split of each of these siblings that is one. `cars_test` is, beside `cars_train`; `test tube` is a class."""
    if "invalid" in map(str.lower, names):  # then `valid` is a class
        return {}
    named = {}
    for name in names:
        mentioned = {_NAMES[word] for word in words(name) if word in _NAMES}
        if len(mentioned) == 1:
            named[name] = mentioned.pop()
    kinds = set(named.values())
    if TRAIN in kinds and len(kinds) > 1 and len(named) >= len(names) - 1:
        return named
    twins = defaultdict(set)
    for name, split in named.items():
        twins[other_words(name)].add(split)
    return {name: split for name, split in named.items() if not other_words(name) or len(twins[other_words(name)]) > 1}


def of_folders(folders: Iterable[str]) -> dict[str, str | None]:
    """The split that each lies in, at any depth. There are none unless one is held out: `train` may be a class."""
    parts = {folder: folder.split("/") for folder in folders}
    found: dict[str, str | None] = dict.fromkeys(parts)
    shared = len(os.path.commonprefix(list(parts.values())))
    for depth in range(shared, max(map(len, parts.values()), default=0)):
        names = {folder: path[depth] for folder, path in parts.items() if depth < len(path)}
        confirmed = among(set(names.values()))
        for folder, name in names.items():
            if name in confirmed and found[folder] not in HELD_OUT:
                found[folder] = confirmed[name]
    return found if any(split in HELD_OUT for split in found.values()) else dict.fromkeys(parts)


def of_files(paths: Sequence[str]) -> list[str | None]:
    by_folder = of_folders({path.rpartition("/")[0] for path in paths})
    return [by_folder[path.rpartition("/")[0]] for path in paths]


def plainest(names: Iterable[str]) -> list[str]:
    """Of several names for one split, the one that is meant, or all if nothing tells."""
    by_lower = {name.lower(): name for name in names}
    return next(([by_lower[name]] for name in _NAMES if name in by_lower), list(by_lower.values()))


def refuse_several_datasets(home: str, paths: Iterable[str]) -> None:
    """A repository on the Hugging Face hub has a folder for each configuration, with the same splits in each."""
    first_files: dict[tuple[str, str | None], str] = {}
    for path in filter(named_in, paths):
        parts = [part for part in path.split("/")[:-1] if "=" not in part or named_in(part)]  # label=cat/ is a column
        above = next((parts[:depth] for depth, part in enumerate(parts) if named_in(part)), parts)
        first_files.setdefault(("/".join(above), named_in(path)), os.path.basename(path))
    starts: dict[object, str] = {}
    for (folder, split), name in first_files.items():
        number = re.search(r"\d+", name)  # folders that go on with each other's numbers are parts of one dataset
        rival = starts.setdefault((split, number and int(number[0])), folder)
        if rival != folder:
            raise InputError(f"{home}/{rival} and {home}/{folder} each hold a dataset. Give --data one of them.")


def grouped(items: Iterable[T], names: Iterable[str | None]) -> dict[str | None, list[T]]:
    by_split = defaultdict(list)
    for item, name in zip(items, names, strict=True):
        by_split[name].append(item)
    return dict(by_split) or {None: []}


def chosen(by_split: Mapping[str | None, T]) -> dict[str, T]:
    """What has no split's name is for training, unless something else is. Test data validates if nothing else does."""
    train = next(name for name in (TRAIN, None, VAL, TEST) if name in by_split)
    val = next((name for name in HELD_OUT if name in by_split and name != train), None)
    return {TRAIN: by_split[train]} | ({VAL: by_split[val]} if val else {})


def divided(listing: Listing, names: Sequence[str | None]) -> dict[str, Listing]:
    """One listing as several, given the split of each sample."""
    if len(set(names)) < 2:
        return {TRAIN: listing}
    taken = chosen({name: name for name in names})
    found = {use: listing.keeping([name == split for name in names]) for use, split in taken.items()}
    found[TRAIN].notes += [note for use, name in taken.items() for note in serving(name, use)]
    if VAL in found:
        found[VAL].notes, found[VAL].skipped = [], []
    return found


def left_out(by_split: Mapping[str | None, Sized], noun: str) -> list[str]:
    """Notes on what `chosen` does not take for what its name says."""
    taken = chosen({name: name for name in by_split})
    notes = [note for use, name in taken.items() for note in serving(name, use)]
    unused = {name or "no": len(items) for name, items in by_split.items() if name not in taken.values()}
    return notes + [f"Not used: {count:,} of the {noun}, of {name} split." for name, count in unused.items()]


def serving(name: str | None, use: str) -> list[str]:
    """A note, if a split serves as another."""
    return [f"The {name} split serves to {'train' if use == TRAIN else 'validate'}."] if name not in (None, use) else []

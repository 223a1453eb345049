"""What people call their splits, and which of them a study takes."""

import re
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")
TRAIN, VAL, TEST = "train", "val", "test"
_NAMES = {
    **dict.fromkeys(["train", "training", "trainval"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], VAL),
    **dict.fromkeys(["test", "testing", "holdout"], TEST),
}


def words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def named_in(path: str) -> str | None:
    """The split in a name such as train2017 or data/val-00001.tar. The last one counts."""
    return next((_NAMES[word] for word in reversed(words(path)) if word in _NAMES), None)


def chosen(by_split: Mapping[str | None, T]) -> dict[str, T]:
    """What has no split's name is for training, unless something else is. Test data validates if nothing else does."""
    train = next(name for name in (TRAIN, None, VAL, TEST) if name in by_split)
    val = next((name for name in (VAL, TEST) if name in by_split and name != train), None)
    return {TRAIN: by_split[train]} | ({VAL: by_split[val]} if val else {})


def left_out(counts: Mapping[str | None, int], noun: str) -> list[str]:
    """Notes on what `chosen` does not take for what its name says."""
    taken = chosen({name: name for name in counts})
    notes = [note for use, name in taken.items() for note in serving(name, use)]
    unused = {name or "no": count for name, count in counts.items() if name not in taken.values()}
    return notes + [f"Not used: {count:,} of the {noun}, of {name} split." for name, count in unused.items()]


def serving(name: str | None, use: str) -> list[str]:
    """A note, if a split serves as another."""
    return [f"The {name} split serves to {'train' if use == TRAIN else 'validate'}."] if name not in (None, use) else []

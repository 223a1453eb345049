"""Tells each sample's split, from the names of folders or from lists such as train.txt, and which splits are used."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from functools import lru_cache
from typing import NamedTuple, TypeVar

from suite.images.dataset import roles
from suite.images.dataset.listing import Listing, is_image_name
from suite.images.layouts.root import Root, folded, stem
from suite.system import files
from suite.system.files import Entry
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
_MOST_CELLS = 4  # in a line whose first is an id; one with more is a box

Index = dict[str, list[str]]  # the images that a line may mean


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    for pattern, usual in _SPELLINGS.items():
        name = re.sub(pattern, usual, name)
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)  # TrainImages
    return tuple(re.findall("[a-z]+", spaced.lower()))


def named_in(path: str) -> str | None:
    """Return the split in a name such as train2017 or data/val-00001.tar. The last one counts."""
    return next((_NAMES[word] for word in reversed(words(path)) if word in _NAMES), None)


def other_words(name: str) -> tuple[str, ...]:
    """Return what a name says beside its split: nothing in `Training Set`, and `cars` in `cars_train`."""
    return tuple(word for word in words(name) if word not in _NAMES and word not in _FILLERS)


def among(names: Collection[str]) -> dict[str, str]:
    """Find the siblings that are splits. `cars_test` is one, beside `cars_train`; `test tube` is a class."""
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
    """Find the split that each folder lies in. There are none unless one is held out: `train` may be a class."""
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
    """Choose the name that is meant among several for one split, or all of them if nothing tells."""
    by_lower = {name.lower(): name for name in names}
    return next(([by_lower[name]] for name in _NAMES if name in by_lower), list(by_lower.values()))


def refuse_several_datasets(home: str, paths: Iterable[str]) -> None:
    """Raise if several folders have the same splits, as the configurations of a Hugging Face repository do."""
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
    """Choose what trains and validates. Data without a split trains, and test data validates, if nothing else does."""
    train = next(name for name in (TRAIN, None, VAL, TEST) if name in by_split)
    val = next((name for name in HELD_OUT if name in by_split and name != train), None)
    return {TRAIN: by_split[train]} | ({VAL: by_split[val]} if val else {})


def divided(listing: Listing, names: Sequence[str | None]) -> dict[str, Listing]:
    """Divide one listing into those that train and validate, given the split of each sample."""
    if len(set(names)) < 2:
        return {TRAIN: listing}
    taken = chosen({name: name for name in names})
    found = {use: listing.keeping([name == split for name in names]) for use, split in taken.items()}
    found[TRAIN].notes += [note for use, name in taken.items() for note in serving(name, use)]
    if VAL in found:
        found[VAL].notes, found[VAL].skipped = [], []
    return found


def left_out(by_split: Mapping[str | None, Sized], noun: str) -> list[str]:
    """Return notes on the splits that are not used, or that serve as another."""
    taken = chosen({name: name for name in by_split})
    notes = [note for use, name in taken.items() for note in serving(name, use)]
    unused = {name or "no": len(items) for name, items in by_split.items() if name not in taken.values()}
    return notes + [f"Not used: {count:,} of the {noun}, of {name} split." for name, count in unused.items()]


def serving(name: str | None, use: str) -> list[str]:
    """Return a note if a split serves as another."""
    return [f"The {name} split serves to {'train' if use == TRAIN else 'validate'}."] if name not in (None, use) else []


class _Division(NamedTuple):
    """This is how one set of lists, such as train.txt and val.txt, divides the images."""

    lists: list[str]
    splits: dict[str, str | None]  # by image
    stray_lines: int


def of_images(
    root: Root, paths: Sequence[str], topic: str = "", needs_held_out: bool = True
) -> tuple[list[str | None], list[str]]:
    """Return each image's split, by its folder or by lists, and notes on that.

    Lists in a folder named `topic` come first. With `needs_held_out`, a list of training images alone is passed over.
    """
    by_folder, stated = of_files(paths), root.roles.get(roles.SPLIT, "")
    needed = HELD_OUT if needs_held_out else (TRAIN, *HELD_OUT)
    division = None
    if stated != roles.NONE:
        division = _division(root, paths, _candidates(root, stated, needed), topic, needed)
    if division is None:
        if stated not in ("", roles.NONE):
            raise InputError(f"No list of held-out images in {root.path} has '{stated}' in its path. Check --columns.")
        return by_folder, []
    lists_training = TRAIN in division.splits.values()
    found: list[str | None] = []
    for path, split in zip(paths, by_folder, strict=True):
        if split in HELD_OUT:  # whatever a list says
            found.append(split)
        else:
            found.append(division.splits.get(path, None if lists_training else split))
    notes = [f"The splits are those of {', '.join(division.lists)}."]
    if division.stray_lines:
        notes.append(f"Not used: {division.stray_lines:,} of their lines, which name no image.")
    return found, notes


def _division(
    root: Root, paths: Sequence[str], candidates: list[list[Entry]], topic: str, needed: Collection[str]
) -> _Division | None:
    def rank(lists: list[Entry]) -> tuple[bool, bool, bool, int]:
        path = root.relative(lists[0].path)
        is_only_training = all(named_in(entry.name) == TRAIN for entry in lists)
        is_off_topic, says_more = topic not in os.path.dirname(path).lower(), bool(other_words(stem(path)))
        return is_off_topic, is_only_training, says_more, path.count("/")

    index = _index(paths) if candidates else {}
    for level in sorted(set(map(rank, candidates))):
        divisions = [_read(root, lists, index) for lists in candidates if rank(lists) == level]
        divisions = [division for division in divisions if set(division.splits.values()).intersection(needed)]
        if rival := next((other for other in divisions if other.splits != divisions[0].splits), None):
            raise InputError(
                f"Both {divisions[0].lists[0]} and {rival.lists[0]} divide the images of {root.path}. "
                f"Choose one with --columns split={rival.lists[0]}, or neither with split=none."
            )
        if divisions:
            return divisions[0]
    return None


def _candidates(root: Root, stated: str, needed: Collection[str]) -> list[list[Entry]]:
    """Group the lists that belong together, such as train1.txt and val1.txt, if one is of a `needed` split."""
    together: dict[object, dict[str, Entry]] = defaultdict(dict)
    for folder in root.nearby:
        entries = {os.path.splitext(entry.name)[0]: entry for entry in folder.files(".txt", ".csv", ".tsv", ".lst")}
        for name in among(entries):
            together[folder.path, other_words(name), re.sub(r"\D", "", name)][name] = entries[name]
    found = []
    for lists in together.values():
        by_split = grouped(lists, map(named_in, lists))
        is_meant = any(folded(stated) in folded(root.relative(entry.path)) for entry in lists.values())
        if is_meant and by_split.keys() & needed:
            # The later list wins, as trainval.txt holds what val.txt does.
            in_order = (by_split.get(split, []) for split in (TRAIN, TEST, VAL))
            found.append([lists[name] for names in in_order for name in plainest(names)])
    return found


def _index(paths: Sequence[str]) -> Index:
    """Index images by each ending of their paths, without the extension, and by their folder's name with a slash."""
    index = defaultdict(list)
    for path in paths:
        for ending in files.endings(folded(os.path.splitext(path)[0])):
            index[ending].append(path)
        folder = os.path.basename(os.path.dirname(folded(path)))
        index[f"{folder}/"].append(path)
    return index


def _read(root: Root, lists: list[Entry], index: Index) -> _Division:
    found: dict[str, str | None] = {}
    stray_lines = 0
    for entry in lists:
        for line in root.lines(entry):
            images = _named_by(entry, line, index)
            found |= dict.fromkeys(images, named_in(entry.name))
            stray_lines += not images
    return _Division([root.relative(entry.path) for entry in lists], found, stray_lines)


def _named_by(entry: Entry, line: str, index: Index) -> list[str]:
    """Find the images that a line means by a path (perhaps another machine's), an id or a video's folder."""
    text = folded(line).replace("\\", "/")
    cells = [cell.strip("\"' ") for cell in re.split(r"[,;\t|]", text)]
    cells = list(filter(None, cells + text.split()))
    names = [os.path.splitext(cell)[0] for cell in cells if is_image_name(cell)]
    if not names and cells and len(text.split()) <= _MOST_CELLS:
        names = [cells[0], text.split()[0]]
    for name in names:
        if images := next(filter(None, map(index.get, files.endings(name))), None):
            if len(images) > 1:
                raise InputError(f"{entry.path}: '{line}' could be {images[0]} or {images[1]}. Write its whole path.")
            return images
    return index.get(f"{names[0]}/", []) if names else []

"""Files such as train.txt and val.txt, which list each split's images, as Darknet and Pascal VOC have them."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from suite.data import files, roles
from suite.data.files import Entry
from suite.data.layouts import splits
from suite.data.layouts.root import Root, folded, stem
from suite.data.listing import is_image_name
from suite.values.errors import InputError

_MOST_CELLS = 4  # in a line whose first is an id; one with more is a box

Index = dict[str, list[str]]  # the images that a line may mean


class _Division(NamedTuple):
    lists: list[str]
    splits: dict[str, str | None]  # by image
    stray_lines: int


def splits_of(
    root: Root, paths: Sequence[str], topic: str = "", needs_held_out: bool = True
) -> tuple[list[str | None], list[str]]:
    """Each image's split, by its folder or by lists, and notes on that.

    Lists in a folder named `topic` come first. With `needs_held_out`, a list of training images alone is passed over.
    """
    by_folder, stated = splits.of_files(paths), root.roles.get(roles.SPLIT, "")
    needed = splits.HELD_OUT if needs_held_out else (splits.TRAIN, *splits.HELD_OUT)
    division = (
        None if stated == roles.NONE else _division(root, paths, _candidates(root, stated, needed), topic, needed)
    )
    if division is None:
        if stated not in ("", roles.NONE):
            raise InputError(f"No list of held-out images in {root.path} has '{stated}' in its path. Check --columns.")
        return by_folder, []
    lists_training = splits.TRAIN in division.splits.values()
    found: list[str | None] = []
    for path, split in zip(paths, by_folder, strict=True):
        if split in splits.HELD_OUT:  # whatever a list says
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
        is_only_training = all(splits.named_in(entry.name) == splits.TRAIN for entry in lists)
        is_off_topic, says_more = topic not in os.path.dirname(path).lower(), bool(splits.other_words(stem(path)))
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
    """The lists that belong together, such as train1.txt and val1.txt, if one of them is of a `needed` split."""
    together: dict[object, dict[str, Entry]] = defaultdict(dict)
    for folder in root.nearby:
        entries = {os.path.splitext(entry.name)[0]: entry for entry in folder.files(".txt", ".csv", ".tsv", ".lst")}
        for name in splits.among(entries):
            together[folder.path, splits.other_words(name), re.sub(r"\D", "", name)][name] = entries[name]
    found = []
    for lists in together.values():
        by_split = splits.grouped(lists, map(splits.named_in, lists))
        is_meant = any(folded(stated) in folded(root.relative(entry.path)) for entry in lists.values())
        if is_meant and by_split.keys() & needed:
            # The later list wins, as trainval.txt holds what val.txt does.
            in_order = (by_split.get(split, []) for split in (splits.TRAIN, splits.TEST, splits.VAL))
            found.append([lists[name] for names in in_order for name in splits.plainest(names)])
    return found


def _index(paths: Sequence[str]) -> Index:
    """By each ending of their paths, without the extension, and by their folder's name with a slash."""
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
            found |= dict.fromkeys(images, splits.named_in(entry.name))
            stray_lines += not images
    return _Division([root.relative(entry.path) for entry in lists], found, stray_lines)


def _named_by(entry: Entry, line: str, index: Index) -> list[str]:
    """A line has a path, perhaps another machine's, or an id, or a video's folder. A label may follow."""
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

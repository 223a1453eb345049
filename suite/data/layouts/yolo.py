"""YOLO: a text file of boxes for each image, in labels/ or beside it, and usually a data.yaml."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from suite.data import files
from suite.data.boxes import BACKGROUND, BoxAnnotations
from suite.data.files import Entry
from suite.data.layouts import splits
from suite.data.layouts.root import Folder, Root
from suite.data.listing import UNLABELLED, Listing, is_image
from suite.system import progress
from suite.values.errors import InputError

_ROW = re.compile(r"\d+(\.0)?(\s+[-\d.,eE]+){4,}")
_NAME_FILES = ("classes.txt", "_darknet.labels", "darknet.labels", ".names")
_SNIFFED = 20
_OVERHANG = 1.5  # a box may stick out of its image; beyond this, it is in pixels

Images = dict[str | None, list[str]]  # paths, by split


def recognises(root: Root) -> bool:
    return _configuration(root) is not None or any(_has_boxes(root, folder) for folder in root.nearby)


def read(root: Root) -> dict[str, Listing]:
    file, configuration = _configuration(root) or ("", {})
    by_split = _configured(root, file, configuration) if file else _found(root)
    names, has_points = _names(root, configuration), "kpt_shape" in configuration
    boxes = {split: _boxes(root, paths, names, has_points) for split, paths in splits.chosen(by_split).items()}
    if not any(map(len, boxes[splits.TRAIN].values())) and boxes[splits.TRAIN]:
        example = next(iter(boxes[splits.TRAIN]))
        raise InputError(f"No image in {root.home} has a box. That of {example} would be in {_label_file(example)}.")
    top = max((int(rows[:, 0].max(initial=0)) for own in boxes.values() for rows in own.values()), default=0)
    found = {}
    for split, own in boxes.items():
        found[split] = Listing(
            root.home, [BACKGROUND, *(names or map(str, range(top)))], annotations=BoxAnnotations(own)
        )
        for path in own:
            found[split].add(path, UNLABELLED)
    notes = found[splits.TRAIN].notes
    notes.append("Labels count from 1, as 0 is the background.")
    if empty := [path for path, rows in boxes[splits.TRAIN].items() if not len(rows)]:
        notes.append(f"Without a box: {len(empty):,} of the images, such as {empty[0]}.")
    notes += splits.left_out({split: len(paths) for split, paths in by_split.items()}, "images")
    return found


def _configuration(root: Root) -> tuple[str, dict[str, Any]] | None:
    """The YAML file that has the splits and the classes, relative to the root."""
    found = []
    for entry in (entry for folder in root.nearby if len(folder.parts) < 2 for entry in folder.files(".yaml", ".yml")):
        text = "\n".join(files.text_of(entry).splitlines())
        if not (re.search(r"(?im)^\W*train\W*:", text) and re.search(r"(?im)^\W*(names|nc)\W*:", text)):
            continue
        try:
            document = yaml.load(text, yaml.BaseLoader)  # all as text: a class may be called "no"
            found.append((root.relative(entry.path), {key.lower(): value for key, value in document.items()}))
        except (yaml.YAMLError, AttributeError) as error:
            raise InputError(f"{entry.path} is not valid YAML ({' '.join(str(error).split())}). Correct it.") from None
    preferred = [own for own in found if own[0].lower() in ("data.yaml", "dataset.yaml")] or found
    if len(preferred) > 1:
        raise InputError(f"Both {preferred[0][0]} and {preferred[1][0]} describe {root.home}. Give --data one of them.")
    return preferred[0] if preferred else None


def _has_boxes(root: Root, folder: Folder) -> bool:
    if not folder.images:
        return False
    places = {"/".join(folder.parts).lower(), os.path.dirname(_label_file("/".join([*folder.parts, "any"]))).lower()}
    texts = [entry for own in root.nearby if "/".join(own.parts).lower() in places for entry in own.files(".txt")]
    rows = (files.text_of(entry).strip().splitlines()[:1] for entry in texts[:_SNIFFED])
    return any(_ROW.fullmatch(row.strip()) for first in rows for row in first)


def _label_file(image: str) -> str:
    stem = os.path.splitext(image)[0]
    return re.sub(r"(?i)(^|.*/)(images|jpegimages)/", r"\1labels/", stem, count=1) + ".txt"


def _found(root: Root) -> Images:
    by_split: Images = defaultdict(list)
    for path in (root.relative(entry.path) for entry in files.walk(root.path) if is_image(entry)):
        by_split[splits.named_in(os.path.dirname(path))].append(path)
    return by_split


def _configured(root: Root, file: str, configuration: dict[str, Any]) -> Images:
    by_split: Images = {}
    for key, value in configuration.items():
        if splits.words(key) == [key] and (split := splits.named_in(key)) and value not in ("", "null", "~"):
            places = [value] if isinstance(value, str) else list(map(str, value))
            entries = [_locate(root, file, configuration, place) for place in places]
            if all(entries):
                by_split[split] = [path for entry in entries if entry for path in _images_in(root, entry)]
            elif split != splits.TEST:  # exports name one whether they have it or not
                raise InputError(f"{root.home}/{file} says {key}: {places[entries.index(None)]}, which is not there.")
    if splits.TRAIN not in by_split:
        raise InputError(f"{root.home}/{file} names no training images. Write train: images/train.")
    return by_split


def _locate(root: Root, file: str, configuration: dict[str, Any], place: str) -> Entry | None:
    """These files travel with the paths of another machine, or with Roboflow's ../ before each."""
    beside, parts = os.path.dirname(file), [part for part in place.replace("\\", "/").split("/") if part != ".."]
    nearest = [os.path.join(beside, *parts)] if parts[0] else []
    stated = [os.path.join(beside, str(configuration.get("path", "")), place), os.path.join(beside, place)]
    moved = [os.path.join(beside, *parts[start:]) for start in range(1, len(parts))]
    return next(filter(None, map(root.find, [*nearest, *stated, *moved])), None)


def _images_in(root: Root, entry: Entry) -> Iterator[str]:
    if files.is_folder(entry):
        yield from (root.relative(own.path) for own in files.walk(entry.path) if is_image(own))
        return
    for line in filter(None, map(str.strip, files.text_of(entry).splitlines())):
        found = _locate(root, root.relative(entry.path), {}, line)
        yield root.relative(found.path) if found else line


def _names(root: Root, configuration: dict[str, Any]) -> list[str]:
    names = configuration.get("names")
    if isinstance(names, dict) and all(key.isdecimal() for key in names):
        numbered = {int(key): str(name) for key, name in names.items()}
        return [numbered.get(number, str(number)) for number in range(max(numbered, default=-1) + 1)]
    if isinstance(names, list):
        return list(map(str, names))
    if listed := root.files(*_NAME_FILES):
        return list(filter(None, map(str.strip, files.text_of(listed[0]).splitlines())))
    count = str(configuration.get("nc", ""))
    return list(map(str, range(int(count)))) if count.isdecimal() else []


def _boxes(root: Root, paths: list[str], names: list[str], has_points: bool) -> dict[str, np.ndarray]:
    paths = sorted(set(paths))
    entries = [root.find(_label_file(path)) or root.find(os.path.splitext(path)[0] + ".txt") for path in paths]
    texts = files.in_threads(lambda entry: files.text_of(entry) if entry else "", entries, 16)
    boxes = {}
    for path, entry, text in zip(paths, entries, progress.track(texts, "Reading boxes", len(paths), 1), strict=True):
        lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip(" \t\x1a")]
        rows = [_box(f"{entry and entry.path}, line {number}", line, names, has_points) for number, line in lines]
        boxes[path] = np.array(rows).reshape(-1, 5)
    return boxes


def _box(where: str, line: str, names: list[str], has_points: bool) -> list[float]:
    """An outline or a turned box gives the box around it. Key points and a confidence are passed over."""
    try:
        label, *numbers = map(float, line.split())
    except ValueError:
        label, numbers = -1, []
    is_outline = len(numbers) >= 6 and len(numbers) % 2 == 0 and not has_points
    if label < 0 or label % 1 or not (is_outline or len(numbers) in (4, 5) or (has_points and len(numbers) > 4)):
        raise InputError(f"{where}: cannot read '{line.strip()[:60]}'. Write the class, x, y, width and height.")
    if names and label >= len(names):
        raise InputError(f"{where}: class {label:.0f}, but only {len(names)} are named. They count from 0.")
    if not all(abs(number) <= _OVERHANG for number in (numbers if is_outline else numbers[:4])):
        raise InputError(f"{where}: '{line.strip()[:60]}' is not in fractions of the image. Divide by its size.")
    if is_outline:
        return [label + 1, min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])]
    x, y, width, height = numbers[:4]
    return [label + 1, x - width / 2, y - height / 2, x + width / 2, y + height / 2]

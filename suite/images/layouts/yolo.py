"""Reads YOLO data, which has a text file of boxes for each image, in labels/ or beside it, and often a data.yaml."""

import os
import re
from collections.abc import Iterator

import numpy as np
import yaml

from suite.images.dataset.listing import UNLABELLED, Listing
from suite.images.dataset.targets import BACKGROUND, BoxAnnotations
from suite.images.layouts import splits
from suite.images.layouts.root import Folder, Root
from suite.system import files, progress
from suite.system.files import Entry
from suite.values.errors import InputError
from suite.values.spec import Json

_ROW = re.compile(r"\d+(\.0)?(\s+[-\d.,eE]+){4,}")
_NAME_FILES = ("classes.txt", "_darknet.labels", "darknet.labels", ".names")
_IMAGES = re.compile(r"(?i)(^|.*/)(images|jpegimages)/")
_NO_VALUE = ("", "null", "~")  # as YAML spells it
_SNIFFED = 20
_READERS = 16  # threads
_OVERHANG = 1.5  # a box may stick out of its image; beyond this, it is in pixels

Images = dict[str | None, list[str]]  # paths, by split


def recognises(root: Root) -> bool:
    return _configuration(root) is not None or any(_has_boxes(root, folder) for folder in root.nearby)


def read(root: Root) -> dict[str, Listing]:
    configuration = _configuration(root)
    by_split, notes = _configured(root, *configuration) if configuration else _found(root)
    settings = configuration[1] if configuration else {}
    names, has_points = _names(root, settings), "kpt_shape" in settings
    boxes = {use: _boxes(root, paths, names, has_points) for use, paths in splits.chosen(by_split).items()}
    if not any(map(len, boxes[splits.TRAIN].values())) and boxes[splits.TRAIN]:
        example = next(iter(boxes[splits.TRAIN]))
        raise InputError(f"No image in {root.home} has a box. That of {example} would be in {_label_file(example)}.")
    top = max((int(rows[:, 0].max(initial=0)) for by_path in boxes.values() for rows in by_path.values()), default=0)
    classes = [BACKGROUND, *(names or map(str, range(top)))]
    found = {}
    for use, by_path in boxes.items():
        found[use] = Listing(root.home, classes, annotations=BoxAnnotations(by_path))
        for path in by_path:
            found[use].add(path, UNLABELLED)
    notes.append("Labels count from 1, as 0 is the background.")
    if empty := [path for path, rows in boxes[splits.TRAIN].items() if not len(rows)]:
        notes.append(f"Without a box: {len(empty):,} of the images, such as {empty[0]}.")
    found[splits.TRAIN].notes += notes + splits.left_out(by_split, "images")
    root.account_for(file for paths in by_split.values() for path in paths for file in (path, _label_file(path)))
    return found


def _configuration(root: Root) -> tuple[str, Json] | None:
    """Return the path and the settings of the YAML file, or else Darknet's .data file, that has splits and classes."""
    near = [entry for folder in root.nearby if len(folder.parts) < 2 for entry in folder.others]
    for suffixes, parse in (((".yaml", ".yml"), _yaml), ((".data",), _darknet)):
        parsed = {
            root.relative(entry.path): parse(root, entry) for entry in near if entry.name.lower().endswith(suffixes)
        }
        found = [file for file in parsed if parsed[file]]
        found = [file for file in found if file.lower() in ("data.yaml", "dataset.yaml")] or found
        if len(found) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} describe {root.home}. Give --data one of them.")
        if found:
            root.account_for(found)
            return found[0], parsed[found[0]]
    return None


def _yaml(root: Root, entry: Entry) -> Json:
    text = "\n".join(files.text_of(entry).splitlines())
    if not (re.search(r"(?im)^\W*train\W*:", text) and re.search(r"(?im)^\W*(names|nc)\W*:", text)):
        return {}
    try:
        document = yaml.load(text, yaml.BaseLoader)  # all as text: a class may be called "no"
        return {key.lower(): value for key, value in document.items()}
    except (yaml.YAMLError, AttributeError) as error:
        raise InputError(f"{entry.path} is not valid YAML ({' '.join(str(error).split())}). Correct it.") from None


def _darknet(root: Root, entry: Entry) -> Json:
    """Read a .data file, unless its lists are missing: people often write those only where they train."""
    lines = files.start_of(entry.path).decode("utf-8-sig", "ignore").splitlines()
    settings = {key.strip().lower(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    has_lists = "train" in settings and _locate(root, os.path.dirname(root.relative(entry.path)), settings["train"])
    return {key: settings[key] for key in ("train", "valid", "test", "names") if has_lists and key in settings}


def _has_boxes(root: Root, folder: Folder) -> bool:
    if not folder.images:
        return False
    beside = "/".join(folder.parts).lower()
    places = {beside, os.path.dirname(_label_file(f"{beside}/any"))}
    texts = [entry for near in root.nearby if "/".join(near.parts).lower() in places for entry in near.files(".txt")]
    rows = (files.text_of(entry).strip().splitlines()[:1] for entry in texts[:_SNIFFED])
    return any(_ROW.fullmatch(row.strip()) for first in rows for row in first)


def _label_file(image: str) -> str:
    stem = os.path.splitext(image)[0]
    return _IMAGES.sub(r"\1labels/", stem, count=1) + ".txt"


def _found(root: Root) -> tuple[Images, list[str]]:
    """Find the images without a configuration. A folder without any labels holds results, or unlabelled test data."""
    images = list(root.images(root.path))
    labelled = {os.path.dirname(path) for path in images if _labels_of(root, path)}
    names, notes = splits.of_images(root, images, needs_held_out=False)
    by_split: Images = {}
    for split, paths in splits.grouped(images, names).items():
        if not labelled.isdisjoint(map(os.path.dirname, paths)):
            by_split[split] = [path for path in paths if os.path.dirname(path) in labelled or _IMAGES.search(path)]
    return by_split or {None: images}, notes


def _configured(root: Root, file: str, settings: Json) -> tuple[Images, list[str]]:
    base, notes = _base(root, file, settings)
    by_split: Images = {}
    for key, value in settings.items():
        if splits.words(key) == (key,) and (split := splits.named_in(key)) and value not in _NO_VALUE:
            places = [value] if isinstance(value, str) else list(map(str, value))
            entries = [_locate(root, base, place) for place in places]
            if all(entries):
                by_split[split] = [path for entry in entries if entry for path in _images_in(root, base, entry)]
            elif split != splits.TEST:  # exports name one whether they have it or not
                raise InputError(
                    f"{root.home}/{file} says {key}: {places[entries.index(None)]}, which is not there. "
                    "Restore it, or correct that line."
                )
    if splits.TRAIN not in by_split:
        raise InputError(f"{root.home}/{file} names no training images. Write train: images/train.")
    tested = set(by_split.get(splits.TEST, []))
    by_split[splits.TRAIN] = [path for path in by_split[splits.TRAIN] if path not in tested] or by_split[splits.TRAIN]
    return by_split, notes


def _base(root: Root, file: str, settings: Json) -> tuple[str, list[str]]:
    """Return the folder that the splits are relative to, and a note if that is not the stated one."""
    beside, stated = os.path.dirname(file), str(settings.get("path", "")).replace("\\", "/")
    if stated in _NO_VALUE:
        return beside, []
    base = os.path.join(beside, os.path.expanduser(stated))
    if root.find(base):
        return base, []
    return beside, [f"There is no {stated}, the path in {file}, so the folders beside it are read."]


def _locate(root: Root, base: str, place: str) -> Entry | None:
    """Find a path that may be another machine's, or have Roboflow's ../ before it.

    Its first folders may be dropped, but not the one that names its split.
    """
    for ending in filter(None, files.endings(place.strip("\"'").replace("\\", "/"))):
        if found := root.find(os.path.join(base, ending)):
            return found
        first, *rest = ending.split("/")
        if splits.among([first]) and not any(splits.among([folder]) for folder in rest[:-1]):
            break
    return None


def _images_in(root: Root, base: str, entry: Entry) -> Iterator[str]:
    if files.is_folder(entry):
        yield from root.images(entry.path)
        return
    beside = os.path.dirname(root.relative(entry.path))
    for line in root.lines(entry):
        found = _locate(root, beside, line) or _locate(root, base, line)
        yield root.relative(found.path) if found else line


def _names(root: Root, settings: Json) -> list[str]:
    names = settings.get("names")
    if isinstance(names, dict) and all(key.isdecimal() for key in names):
        numbered = {int(key): str(name) for key, name in names.items()}
        return [numbered.get(number, str(number)) for number in range(max(numbered, default=-1) + 1)]
    if isinstance(names, list):
        return list(map(str, names))
    stated = _locate(root, "", names) if isinstance(names, str) and names else None
    if listed := [stated] if stated else root.files(*_NAME_FILES):
        return root.lines(listed[0])
    count = str(settings.get("nc", ""))
    return list(map(str, range(int(count)))) if count.isdecimal() else []


def _labels_of(root: Root, image: str) -> Entry | None:
    return root.find(_label_file(image)) or root.find(os.path.splitext(image)[0] + ".txt")


def _boxes(root: Root, paths: list[str], names: list[str], has_points: bool) -> dict[str, np.ndarray]:
    paths = sorted(set(paths))
    entries = [_labels_of(root, path) for path in paths]
    texts = files.in_threads(lambda entry: root.text(entry) if entry else "", entries, _READERS)
    boxes = {}
    for path, entry, text in zip(paths, entries, progress.track(texts, "Reading boxes", len(paths), 1), strict=True):
        rows = []
        for number, line in enumerate(text.splitlines(), 1):
            if entry and line.strip(" \t\x1a"):
                rows.append(_box(f"{entry.path}, line {number}", line, names, has_points))
        boxes[path] = np.array(rows).reshape(-1, 5)
    return boxes


def _box(where: str, line: str, names: list[str], has_points: bool) -> list[float]:
    """An outline or a turned box gives the box around it. Key points and a confidence are passed over."""
    try:
        label, *numbers = map(float, line.split())
    except ValueError:
        label, numbers = -1, []
    is_outline = len(numbers) >= 6 and len(numbers) % 2 == 0 and not has_points
    is_box = len(numbers) >= 4 if has_points else len(numbers) in (4, 5)
    is_class = label >= 0 and label % 1 == 0
    if not (is_class and (is_box or is_outline)):
        raise InputError(f"{where}: cannot read '{line.strip()[:60]}'. Write the class, x, y, width and height.")
    if names and label >= len(names):
        raise InputError(f"{where}: class {label:.0f}, but only {len(names)} are named. They count from 0.")
    if not all(abs(number) <= _OVERHANG for number in (numbers if is_outline else numbers[:4])):
        raise InputError(f"{where}: '{line.strip()[:60]}' is not in fractions of the image. Divide by its size.")
    if is_outline:
        return [label + 1, min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])]
    x, y, width, height = numbers[:4]
    return [label + 1, x - width / 2, y - height / 2, x + width / 2, y + height / 2]

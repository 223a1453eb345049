"""Reads COCO detection data, which has a JSON file for each split, in annotations/ or beside the images."""

import json
import os
import re
from collections import defaultdict

import numpy as np

from suite.images.dataset.listing import UNLABELLED, Listing
from suite.images.dataset.targets import BACKGROUND, PixelBoxAnnotations
from suite.images.layouts import labels, splits
from suite.images.layouts.root import Root
from suite.system import files
from suite.system.files import Entry
from suite.values.errors import InputError
from suite.values.spec import Json

_OFFICIAL = re.compile(r"instances_(.+)\.json", re.IGNORECASE)
_OPENING = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_MOST_SNIFFED = 12  # JSON files in a folder; more are one for each image
_TRIED_IMAGES = 20


def recognises(root: Root) -> bool:
    return bool(_annotation_files(root))


def _annotation_files(root: Root) -> list[Entry]:
    if official := [entry for entry in root.files(".json") if _OFFICIAL.fullmatch(entry.name)]:
        return official
    few = [folder.files(".json") for folder in root.nearby if len(folder.files(".json")) <= _MOST_SNIFFED]
    return [entry for entries in few for entry in entries if "coco" in entry.name.lower() or _opens_as_coco(entry)]


def _opens_as_coco(entry: Entry) -> bool:
    if not files.size_now(entry.path):
        return False
    return bool(_OPENING.search(files.start_of(entry.path)))


def read(root: Root) -> dict[str, Listing]:
    by_split: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in reversed(_annotation_files(root)):  # the latest year first
        by_split[splits.named_in(root.relative(entry.path))].append(entry)
    found: dict[str, Listing] = {}
    waiting = dict(by_split)
    categories: dict[str, str] = {}
    for use in (splits.TRAIN, splits.VAL):
        while waiting and use not in found:  # people keep all of COCO's annotations, and only some of its images
            split = splits.chosen({name: name for name in waiting})[splits.TRAIN]
            entries = waiting.pop(split)
            listing = _first_with_images(root, entries, categories) if split or use == splits.TRAIN else None
            if listing is not None:
                found[use] = listing
                listing.notes += splits.serving(split, use)
    if not found:
        first = next(iter(by_split.values()))[0]
        raise InputError(f"{first.path} has COCO annotations, but their images are not near it. Unpack those there.")
    train = found[splits.TRAIN]
    train.notes += [f"Not used: {entries[0].name}." for entries in waiting.values()]
    root.account_for(entries[0].path for entries in waiting.values())
    return found if splits.VAL in found else splits.divided(train, splits.of_files(train.paths))


def _first_with_images(root: Root, entries: list[Entry], categories: dict[str, str]) -> Listing | None:
    if len(entries) > 1 and not all(_OFFICIAL.fullmatch(entry.name) for entry in entries):
        raise InputError(f"Both {entries[1].path} and {entries[0].path} are COCO annotations. Give --data one of them.")
    for entry in entries:
        try:
            document = json.loads(root.text(entry), object_hook=_plain_fields)
            names = _categories(document)
            annotations = document["annotations"]
            if folder := _image_folder(root, entry, document["images"]):
                if not categories:  # the training file's count for all splits
                    categories.update(names)
                listing = _list(folder, document["images"], annotations, names, categories)
                if len(entries) > 1:
                    listing.notes.append(f"The boxes are those of {entry.name}.")
                return listing
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise InputError(
                f"{entry.path} is not COCO's detection format ({cause}). Check the file, or choose with --layout."
            ) from None
    return None


def _plain_fields(fields: Json) -> Json:
    # Masks are most of the file, and of no use for boxes.
    return {name.lower(): value for name, value in fields.items() if name != "segmentation"}


def _id(value: object) -> str:
    """Spell an id in one way. Tools write 7, "7" and 7.0, even in one file."""
    text = labels.whole_number(str(value).strip())
    return str(int(text)) if text.isdecimal() else text


def _categories(document: Json) -> dict[str, str]:
    names = {_id(category["id"]): str(category["name"]) for category in document["categories"]}
    if "0" in names and _is_placeholder(document, names):
        del names["0"]
    in_order = sorted(names, key=int) if all(re.fullmatch(r"-?\d+", id) for id in names) else sorted(names)
    return {id: names[id] for id in in_order}


def _is_placeholder(document: Json, names: dict[str, str]) -> bool:
    """Roboflow's category 0 has no boxes. It is the others' supercategory, and often has the name of one."""
    others = [category for category in document["categories"] if _id(category["id"]) != "0"]
    stands_for_others = any(names["0"] in (other["name"], other.get("supercategory")) for other in others)
    return stands_for_others and all(_id(box["category_id"]) != "0" for box in document["annotations"])


def _file_name(image: Json) -> str:
    return os.fsdecode(image["file_name"].replace("\\", "/").encode())  # as the locale spells it


def _image_folder(root: Root, file: Entry, images: list[Json]) -> tuple[str, bool] | None:
    """Find the images' folder, and whether only the last part of each file_name holds there."""
    beside, stem = os.path.dirname(root.relative(file.path)), os.path.splitext(file.name)[0]
    name = match[1] if (match := _OFFICIAL.fullmatch(file.name)) else stem
    split = splits.named_in(root.relative(file.path))
    nearby = ["/".join(folder.parts) for folder in root.nearby]
    namesakes = [place for place in nearby if split and splits.named_in(place) == split]
    tops = dict.fromkeys([beside, os.path.dirname(beside), *([] if root.is_folder else [".."])])
    places = [os.path.join(top, inner) for inner in (name, f"images/{name}") for top in reversed(tops)]
    places += [beside, *namesakes] if splits.named_in(beside) else [*namesakes, beside]
    places += [os.path.join(top, inner) for top in tops for inner in ("images", "data", "img", "JPEGImages", "")]
    names = [_file_name(image) for image in files.spread(images, _TRIED_IMAGES)]
    for is_moved in (False, True):
        for place in dict.fromkeys(places):
            tried = [os.path.basename(name) for name in names] if is_moved else names
            if (folder := root.find(place)) and any(root.find(os.path.join(place, name)) for name in tried):
                return folder.path, is_moved
    return None


def _list(
    place: tuple[str, bool],
    images: list[Json],
    annotations: list[Json],
    names: dict[str, str],
    categories: dict[str, str],
) -> Listing:
    folder, is_moved = place
    numbers = _numbers(names, categories)
    paths = {
        _id(image["id"]): os.path.basename(_file_name(image)) if is_moved else _file_name(image) for image in images
    }
    boxes: dict[str, list[list[float]]] = {path: [] for path in paths.values()}
    orphans, unknown = 0, set()
    for annotation in annotations:
        left, top, width, height = map(float, annotation["bbox"])
        category, path = _id(annotation["category_id"]), paths.get(_id(annotation["image_id"]))
        if path is None:
            orphans += 1
        elif category not in numbers:
            unknown.add(names[category])
        elif str(annotation.get("iscrowd")).lower() not in ("1", "1.0", "true") and width > 0 and height > 0:
            boxes[path].append([numbers[category], left, top, left + width, top + height])
    sizes = {
        paths[_id(image["id"])]: (float(image.get("width") or 0), float(image.get("height") or 0)) for image in images
    }
    by_path = {path: np.array(rows).reshape(-1, 5) for path, rows in boxes.items()}
    annotated = PixelBoxAnnotations(by_path, {path: size for path, size in sizes.items() if min(size) > 0})
    listing = Listing(folder, [BACKGROUND, *categories.values()], annotations=annotated)
    for path in sorted(by_path):
        listing.add(path, UNLABELLED)
    listing.notes += labels.only_in_validation(unknown)
    if orphans:
        listing.notes.append(f"Not used: {orphans:,} of the boxes, whose image_id no image has.")
    return listing


def _numbers(names: dict[str, str], categories: dict[str, str]) -> dict[str, int]:
    """Map a file's category ids to labels. The ids have gaps, and may differ from the training file's."""
    by_id = {id: label for label, id in enumerate(categories, 1)}
    if names.items() <= categories.items():
        return by_id
    by_name = {name: by_id[id] for id, name in categories.items()}
    return {id: by_name[name] for id, name in names.items() if name in by_name}

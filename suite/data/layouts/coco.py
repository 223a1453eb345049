"""COCO detection: annotations/instances_SPLIT.json beside a folder SPLIT/ or images/SPLIT/."""

import json
import re
from collections import defaultdict
from typing import Any

import numpy as np

from suite.data import files
from suite.data.layouts.root import Root
from suite.data.listing import UNLABELLED, Listing
from suite.data.targets import BoxAnnotations
from suite.values.errors import InputError

BACKGROUND = "__background__"  # label 0, as torchvision's detectors expect


def recognises(root: Root) -> bool:
    return bool(_annotation_files(root))


def _annotation_files(root: Root) -> dict[str, files.Entry]:
    """By the name of their split."""
    entries = files.entries(root.folders["annotations"]) if "annotations" in root.folders else []
    return {match[1]: entry for entry in entries if (match := re.fullmatch(r"instances_(.+)\.json", entry.name))}


def read(root: Root) -> dict[str, Listing]:
    annotations, folders = _annotation_files(root), root.folders
    if "images" in folders:
        folders = files.subfolders(folders["images"]) | folders
    names = [name for name in sorted(annotations, reverse=True) if name in folders]  # the latest year first
    if not names:
        expected = " or ".join(f"{name}/" for name in annotations)
        raise InputError(f"{root.path} has COCO annotations, but no {expected} with their images. Unpack those there.")
    train = next((name for name in names if name.startswith("train")), names[0])
    validation = next((name for name in names if name.startswith("val") and name != train), None)
    splits, categories = {}, dict[Any, str]()
    for split, name in (("train", train), ("val", validation)):
        if name:
            file = annotations[name]
            content = files.read_annotations(file.path, files.version(file)[0])
            try:
                document = json.loads(content, object_hook=_without_masks)
                categories = categories or dict(sorted((own["id"], str(own["name"])) for own in document["categories"]))
                splits[split] = _list(folders[name], document, categories)
            except (ValueError, KeyError, TypeError) as error:
                if isinstance(error, InputError):
                    raise
                cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
                raise InputError(f"{file.path} is not COCO's detection format ({cause}). Check the file.") from None
    return splits


def _without_masks(fields: dict[str, Any]) -> dict[str, Any]:
    fields.pop("segmentation", None)  # most of the file, and of no use for boxes
    return fields


def _list(folder: str, document: dict[str, Any], categories: dict[Any, str]) -> Listing:
    labels = {id: label for label, id in enumerate(categories, 1)}  # COCO's ids have gaps
    boxes = defaultdict(list)
    for annotation in document["annotations"]:
        left, top, width, height = map(float, annotation["bbox"])
        if not annotation.get("iscrowd") and width > 0 and height > 0:
            boxes[annotation["image_id"]].append(
                [labels[annotation["category_id"]], left, top, left + width, top + height]
            )
    by_path = {image["file_name"]: np.array(boxes[image["id"]]).reshape(-1, 5) for image in document["images"]}
    listing = Listing(folder, [BACKGROUND, *categories.values()], annotations=BoxAnnotations(by_path))
    objects = {entry.name: entry for entry in files.entries(folder)} if listing.is_remote else {}
    for path in sorted(by_path):
        listing.add(path, UNLABELLED, objects.get(path))
    return listing

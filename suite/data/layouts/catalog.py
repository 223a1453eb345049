"""The layouts. Of two that the data confirms for one task, the earlier is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from suite.data.layouts import cifar, coco, folders, masks, metadata, parquet, table, tar, tiny_imagenet, yolo
from suite.data.layouts.root import Root
from suite.data.listing import Listing
from suite.data.roles import LABEL, PATH, ROLES, SPLIT


class Reader(Protocol):
    """A module of this package."""

    def recognises(self, root: Root) -> bool: ...

    def read(self, root: Root) -> Mapping[str, Listing]:
        """The files of "train" and, if there is one, of "val"."""


@dataclass(frozen=True)
class Layout:
    name: str  # for --layout
    title: str
    reader: Reader
    needs: str  # for when it is not there, or holds no image
    recipe: str = "imagenet"  # the default
    roles: tuple[str, ...] = ROLES  # that --columns may name
    task: str = "classification"


_LAYOUTS = (
    Layout("table", "a table", table, "a CSV or TSV file, with paths relative to it"),
    Layout("cifar", "CIFAR-10", cifar, "its Python or binary batches", "paper", ()),
    Layout(
        "tiny_imagenet", "Tiny ImageNet", tiny_imagenet, "train/, val/images/ and val/val_annotations.txt", roles=()
    ),
    Layout("yolo", "YOLO", yolo, "a data.yaml, or images/ and labels/", "detection", (SPLIT,), "detection"),
    Layout(
        "coco",
        "COCO",
        coco,
        "a JSON file of annotations, whose file_name each finds an image",
        "detection",
        (),
        "detection",
    ),
    Layout("masks", "images and masks", masks, "a mask of each image's name", "segmentation", task="segmentation"),
    Layout(
        "metadata",
        "images with metadata",
        metadata,
        "a metadata.csv, .jsonl or .parquet whose file_name each finds an image",
    ),
    Layout("parquet", "Parquet", parquet, ".parquet files with a column of images"),
    Layout("tar", "tar shards", tar, ".tar files with an image in each sample", roles=(PATH, LABEL)),
    Layout("folders", "folders", folders, "one folder of images for each class", roles=(SPLIT,)),
)
LAYOUTS = {layout.name: layout for layout in _LAYOUTS}

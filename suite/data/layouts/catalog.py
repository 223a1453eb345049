"""The layouts, in the order in which they are tried."""

from dataclasses import dataclass
from typing import Protocol

from suite.data.layouts import cifar, coco, folders, table
from suite.data.layouts.root import Root
from suite.data.listing import Listing


class Reader(Protocol):
    """A module of this package."""

    def recognises(self, root: Root) -> bool: ...

    def read(self, root: Root) -> dict[str, Listing]:
        """The files of "train" and, if there is one, of "val"."""


@dataclass(frozen=True)
class Layout:
    name: str
    reader: Reader
    remedy: str  # for when it holds no image
    recipe: str = "imagenet"  # the default


LAYOUTS = (
    Layout("table", table, "Paths are relative to the table"),
    Layout("coco", coco, "Check each file_name in the annotations", recipe="detection"),
    Layout("cifar", cifar, "Download it again", recipe="paper"),
    Layout("folders", folders, "Put them in one folder per class"),
)

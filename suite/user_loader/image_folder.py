"""Shows the user's ImageFolder, alone or in Subsets, as the files that it reads."""

import copy
import os
import sys
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

from torch.utils.data import Dataset

from suite.transforms.compose import Obstacle
from suite.user_loader import inspection
from suite.user_loader.aliases import Key

if TYPE_CHECKING:
    from suite.images.dataset.listing import Listing

FilePath: TypeAlias = str | os.PathLike[str]
Entry: TypeAlias = tuple[FilePath, object]  # a file and its target


class Folder:
    """This is a view of an ImageFolder, so whatever the user's code changes in the Dataset shows here at once."""

    def __init__(self, outermost: Dataset) -> None:
        """Raises an Obstacle unless a sample is known to be `transform(a file as Pillow opens it)` and its target."""
        self.subsets = inspection.layers(outermost)
        self.dataset = inspection.innermost(outermost)
        stock = sys.modules.get("torchvision.datasets.folder")  # without that import, it can be none of those
        kind = type(self.dataset)
        if stock is None or not issubclass(kind, stock.DatasetFolder):
            raise Obstacle(f"its Dataset is a {kind.__name__}, not an ImageFolder")
        if kind.__getitem__ is not stock.DatasetFolder.__getitem__ or hasattr(kind, "__getitems__"):
            raise Obstacle(f"{kind.__name__} is a subclass of ImageFolder, which reads in its own way")
        if self.dataset.loader not in (stock.default_loader, stock.pil_loader):
            raise Obstacle("it has a `loader` function of its own")

    def sample(self, key: Key) -> Entry:
        """Returns the path and the target for one of the sampler's keys."""
        for subset in self.subsets:
            key = subset.indices[key]
        return self.dataset.samples[key]

    def samples(self) -> list[Entry]:
        """Lists the paths and targets in the order of the sampler's keys."""
        if not self.subsets:
            return self.dataset.samples
        return [self.sample(key) for key in range(len(self.subsets[0]))]

    def with_samples(self, samples: Sequence[Entry]) -> Dataset:
        """Returns a copy of the ImageFolder that has these samples, without the Subsets."""
        other = copy.copy(self.dataset)
        other.samples = list(samples)
        return other

    def listing(self) -> "Listing":
        """Lists each file once, for the image pipeline."""
        from suite.images.dataset.listing import Listing

        listing = Listing(os.path.abspath(self.dataset.root), list(map(str, self.dataset.classes)))
        for path, target in dict(self.samples()).items():
            listing.add(os.path.abspath(path), int(target) if isinstance(target, Integral) else 0)
        return listing

    def require_one_label_a_file(self) -> None:
        """Raises an Obstacle unless each file has one whole number as its target, which is all that a listing holds."""
        labels: dict[FilePath, int] = {}
        for path, target in self.samples():
            if type(target) is not int:
                raise Obstacle(f"it has a {type(target).__name__} as a target")
            if labels.setdefault(path, target) != target:
                raise Obstacle(f"{path} has two targets")

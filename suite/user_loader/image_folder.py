"""The user's ImageFolder, alone or in Subsets, as the files that it reads."""

import copy
import os
import sys
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from suite.transforms.compose import Obstacle
from suite.user_loader import inspection


class Folder:
    """A view: whatever their code changes in the Dataset shows here at once."""

    def __init__(self, outermost: Any) -> None:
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

    def sample(self, key: Any) -> tuple[Any, Any]:
        """The path and the target for one of the sampler's keys."""
        for subset in self.subsets:
            key = subset.indices[key]
        return self.dataset.samples[key]

    def samples(self) -> list[tuple[Any, Any]]:
        """By key."""
        if not self.subsets:
            return self.dataset.samples
        return [self.sample(key) for key in range(len(self.subsets[0]))]

    def with_samples(self, samples: Sequence[tuple[Any, Any]]) -> Any:
        """A copy of the ImageFolder, without the Subsets."""
        other = copy.copy(self.dataset)
        other.samples = list(samples)
        return other

    def listing(self) -> Any:
        """Each file once."""
        from suite.images.dataset.listing import Listing

        listing = Listing(os.path.abspath(self.dataset.root), list(map(str, self.dataset.classes)))
        for path, target in dict(map(tuple, self.samples())).items():
            listing.add(os.path.abspath(path), int(target) if isinstance(target, Integral) else 0)
        return listing

    def require_one_label_a_file(self) -> None:
        """The image pipeline takes targets from its listing."""
        labels: dict[Any, int] = {}
        for path, target in self.samples():
            if type(target) is not int:
                raise Obstacle(f"it has a {type(target).__name__} as a target")
            if labels.setdefault(path, target) != target:
                raise Obstacle(f"{path} has two targets")

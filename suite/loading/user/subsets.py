"""Looks through PyTorch's Subsets. A subclass may read in its own way, so it counts as a Dataset."""

from typing import Any

from torch.utils.data import Subset


def layers(dataset: Any) -> list[Subset]:
    """From the outside in, which is the way that a key takes."""
    found = []
    while type(dataset) is Subset:
        found.append(dataset)
        dataset = dataset.dataset
    return found


def innermost(dataset: Any) -> Any:
    around = layers(dataset)
    return around[-1].dataset if around else dataset

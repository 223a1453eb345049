"""Describes what is done to an image, apart from any library that does it."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np

from suite.values.errors import InputError

if TYPE_CHECKING:
    from suite.transforms.compose import Sections

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
SIZE = 224
EVAL_RESIZE = 256
CROP_AREA = (0.08, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)
_ATTEMPTS = 10  # at a random box, before the central one will do

Box = tuple[int, int, int, int]  # left, top, width, height
ChooseBox = Callable[[int, int], Box]  # in an image of this width and height
CropKind = Literal["random", "center", "window", "whole"]
UsersRecipe = str | Callable[..., object]  # a transform, or a reference to one


class Resolution(NamedTuple):
    """An image needs this much for the recipe's smallest crop not to be enlarged."""

    pixels: float = 0
    short_side: int = 0

    def scale_for(self, width: int, height: int) -> float:
        """Return how far an image of this size may be shrunk, or 1 if it may not be."""
        least = max(math.sqrt(self.pixels / (width * height)), self.short_side / min(width, height))
        return least if 0 < least < 1 else 1.0


class Reading(NamedTuple):
    """This says which fast paths a recipe allows. For the user's own, a process that has PyTorch works it out."""

    obstacle: str | None = None  # why it cannot be fused with the decoder
    is_wholly_ours: bool = True  # none of their steps is left, and the GPU's kernel can do it all
    resolution: Resolution = Resolution()

    @property
    def is_known(self) -> bool:
        return self.obstacle is None


@dataclass(frozen=True)
class Recipe:
    # random: a random box, resized. center, window: resized to `short_side`, then cut there or anywhere.
    crop: CropKind | None = None
    flip: float = 0.0  # its chance
    cutout: int = 0
    resize: int = 0  # the whole image, to a square of this side, by a task that moves its targets along
    size: tuple[int, int] = (SIZE, SIZE)  # height and width, after a crop
    short_side: int = EVAL_RESIZE
    area: tuple[float, float] = CROP_AREA
    aspect: tuple[float, float] = CROP_ASPECT
    interpolation: str = "bilinear"
    antialias: bool = True
    mean: tuple[float, ...] = MEAN
    std: tuple[float, ...] = STD
    between: "Sections | None" = None  # of the user's Compose, if it has more steps after the crop and the flip
    ends_itself: bool = False  # they convert and normalise too, and may give anything
    custom: UsersRecipe | None = None  # it replaces all the rest

    @property
    def for_validation(self) -> "Recipe":
        """This gives the same shape without randomness. We cannot tell what is random in a user's transform."""
        plain = replace(self, flip=0.0, cutout=0, between=None, ends_itself=False)
        if self.crop == "random":
            return replace(plain, crop="center", short_side=round(max(self.size) * EVAL_RESIZE / SIZE))
        return replace(plain, crop="center") if self.crop == "window" else plain

    @property
    def shape(self) -> tuple[int, int] | None:
        """Every output has this height and width. It is None if images keep their size."""
        if self.crop:
            return self.size
        return (self.resize, self.resize) if self.resize else None

    @property
    def is_opaque(self) -> bool:
        """The user's code makes the final sample, so we do not know its type."""
        return bool(self.custom or self.ends_itself)

    def require_equal_outputs(self, widths: Iterable[int], heights: Iterable[int]) -> None:
        may_resize = self.shape or self.custom or self.between  # the user's own steps may
        if not may_resize and len(set(zip(widths, heights, strict=True))) > 1:
            raise InputError("This recipe does not resize, and these images differ in size. Use the imagenet recipe.")

    @property
    def resolution(self) -> Resolution:
        if self.crop == "random":
            squarest = min(self.aspect[0], 1 / self.aspect[1], 1.0)
            return Resolution(pixels=max(self.size) ** 2 / (self.area[0] * squarest))
        if self.crop in ("center", "window"):
            return Resolution(short_side=self.short_side)
        return Resolution(short_side=max(self.shape or [0]))

    @property
    def scale_and_shift(self) -> tuple[np.ndarray, np.ndarray]:
        """A byte is normalised as `byte * scale + shift`. Both are float32, with the shape 3 x 1 x 1."""
        mean, std = (np.broadcast_to(values, 3).reshape(3, 1, 1) for values in (self.mean, self.std))
        return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)


class BoxDraws(Protocol):
    """This is the source of the random numbers for a box."""

    def uniform(self, low: float, high: float) -> float: ...

    def log_uniform(self, low: float, high: float) -> float: ...

    def corner(self, rightmost: int, lowest: int) -> tuple[int, int]:
        """Draw the box's left and top."""


class PythonDraws:
    """This makes the draws of a random box with Python's generator, which is much faster than PyTorch's."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng

    def uniform(self, low: float, high: float) -> float:
        return self._rng.uniform(low, high)

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self._rng.uniform(math.log(low), math.log(high)))

    def corner(self, rightmost: int, lowest: int) -> tuple[int, int]:
        return self._rng.randint(0, rightmost), self._rng.randint(0, lowest)


def random_box(width: int, height: int, areas: Sequence[float], aspects: Sequence[float], draws: BoxDraws) -> Box:
    """Draw a box by the rule of torchvision's RandomResizedCrop."""
    narrowest, widest = aspects
    for _ in range(_ATTEMPTS):
        area = width * height * draws.uniform(*areas)
        aspect = draws.log_uniform(narrowest, widest)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            return *draws.corner(width - across, height - down), across, down
    across, down = min(width, round(height * widest)), min(height, round(width / narrowest))
    return (width - across) // 2, (height - down) // 2, across, down


def random_boxes(widths: np.ndarray, heights: np.ndarray, recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
    """Draw a whole batch's boxes, as four rows: beside a GPU, drawing one by one would be the slowest part."""
    shape, images = (_ATTEMPTS, len(widths)), np.arange(len(widths))
    area = widths * heights * rng.uniform(*recipe.area, shape)
    aspect = np.exp(rng.uniform(math.log(recipe.aspect[0]), math.log(recipe.aspect[1]), shape))
    across, down = np.sqrt(area * aspect).round(), np.sqrt(area / aspect).round()
    fits = (across > 0) & (across <= widths) & (down > 0) & (down <= heights)
    first, found = fits.argmax(axis=0), fits.any(axis=0)
    across = np.where(found, across[first, images], np.minimum(widths, (heights * recipe.aspect[1]).round()))
    down = np.where(found, down[first, images], np.minimum(heights, (widths / recipe.aspect[0]).round()))
    lefts = np.where(found, rng.integers(widths - across + 1), (widths - across) // 2)
    tops = np.where(found, rng.integers(heights - down + 1), (heights - down) // 2)
    return np.array([lefts, tops, across, down])

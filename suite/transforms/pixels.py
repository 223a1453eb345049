"""Crops, resizes, flips and normalises on the CPU, for built-in recipes and for the user's Compose alike.

An image is a uint8 tensor with its channels first, in whichever memory layout the next operation is fastest on.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate

from suite.catalog import recipes
from suite.catalog.recipes import Box, ChooseBox, Recipe
from suite.system import draws

# We only read the bytes and mapped pixels that we wrap in tensors.
warnings.filterwarnings("ignore", "The given (NumPy array|buffer) is not writable", module="suite\\.")

Operation = tuple[np.ufunc, np.ndarray]  # such as a subtraction, and each channel's mean


class Geometry(ABC):
    """A cropped image is resized, cut and flipped. Subclasses differ only in how they draw those.

    The crop itself comes before, in `cut_box` or in a decoder that can skip what lies outside the box.
    """

    def __init__(self, interpolation: str, antialias: bool, resizes: bool = True) -> None:
        self._interpolation, self._antialias, self._resizes = interpolation, antialias, resizes

    @abstractmethod
    def resized(self, width: int, height: int) -> tuple[int, int]:
        """Return the height and width to which a box of this size is resized."""

    @abstractmethod
    def cut(self, image: torch.Tensor) -> torch.Tensor:
        """Return the part to keep of the resized image."""

    @abstractmethod
    def is_flipped(self) -> bool:
        """Draw whether to mirror the image."""

    def after_crop(self, image: torch.Tensor) -> torch.Tensor:
        """Resize, cut and flip a cropped image. The result is a contiguous copy."""
        if self._resizes:
            size = self.resized(image.shape[2], image.shape[1])
            image = self.cut(resize(image, size, self._interpolation, self._antialias))
        return planar(image, self.is_flipped())


class RecipeGeometry(Geometry):
    """This draws with Python's generator, which is faster than PyTorch's and leaves the training's state alone."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe.interpolation, recipe.antialias, resizes=recipe.shape is not None)
        self._recipe = recipe

    def box(self, width: int, height: int) -> Box:
        """Draw the part to keep of an image of this size."""
        if self._recipe.crop == "random":
            source = recipes.PythonDraws(draws.generator())
            return recipes.random_box(width, height, self._recipe.area, self._recipe.aspect, source)
        return 0, 0, width, height

    def resized(self, width: int, height: int) -> tuple[int, int]:
        if self._recipe.crop in ("center", "window"):
            return with_short_side(self._recipe.short_side, width, height)
        return self._recipe.shape or (height, width)

    def cut(self, image: torch.Tensor) -> torch.Tensor:
        height, width = self._recipe.size
        spare_rows, spare_columns = image.shape[1] - height, image.shape[2] - width
        if self._recipe.crop == "center":
            top, left = round(spare_rows / 2), round(spare_columns / 2)
        elif self._recipe.crop == "window":
            top, left = draws.generator().randint(0, spare_rows), draws.generator().randint(0, spare_columns)
        else:
            return image
        return image[:, top : top + height, left : left + width]

    def is_flipped(self) -> bool:
        return self._recipe.flip > 0 and draws.generator().random() < self._recipe.flip


def with_short_side(side: int, width: int, height: int) -> tuple[int, int]:
    """Return the height and width that torchvision's `Resize(side)` gives."""
    short = min(width, height)
    return int(side * height / short), int(side * width / short)


def channels_first(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels.transpose(2, 0, 1))


def rgb_image_over(memory: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Make a Pillow image whose pixels are this memory, at the four bytes that Pillow keeps for each.

    `Image.frombuffer` makes the same call, but only for a mode with a fourth channel. For RGB it copies.
    """
    return Image.Image()._new(Image.core.map_buffer(memory, size, "raw", 0, ("RGB", 0, 1)))


def rgbx_of(image: Image.Image, box: Box) -> np.ndarray:
    """Copy a box of an RGB image once, as height x width x 4, where `crop` and `tobytes` would copy it three times."""
    left, top, width, height = box
    memory = np.empty((height, width, 4), np.uint8)
    rgb_image_over(memory, (width, height)).paste(image, (-left, -top))
    return memory


def cut_box(image: torch.Tensor, choose_box: ChooseBox) -> torch.Tensor:
    left, top, width, height = choose_box(image.shape[2], image.shape[1])
    return image[:, top : top + height, left : left + width]


def resize(image: torch.Tensor, size: tuple[int, int], mode: str, antialias: bool) -> torch.Tensor:
    """PyTorch's uint8 kernel works on interleaved pixels. Any other layout it repacks byte by byte, at both ends."""
    pixels = np.ascontiguousarray(image.numpy().transpose(1, 2, 0))
    batch = torch.from_numpy(pixels.reshape(1, *pixels.shape).transpose(0, 3, 1, 2))
    return interpolate(batch, size, mode=mode, antialias=antialias)[0]


def planar(image: torch.Tensor, mirrored: bool) -> torch.Tensor:
    """NumPy separates the channels faster than PyTorch, and mirrors them in the same pass."""
    pixels = image.numpy()
    return torch.from_numpy((pixels[:, :, ::-1] if mirrored else pixels).copy())


def normalization(recipe: Recipe) -> list[Operation]:
    """Return the fewest operations that take bytes to this recipe's normalised floats."""
    scale, shift = recipe.scale_and_shift
    return [(np.multiply, scale), (np.add, shift)]


def to_floats(pixels: np.ndarray, operations: Sequence[Operation], into: np.ndarray) -> None:
    """Convert an image or a batch to float32, and then apply each operation in place.

    NumPy does this, because PyTorch's threads would spin on the cores that the workers need.
    """
    np.copyto(into, pixels)
    for function, operand in operations:
        function(into, operand, out=into)


def normalized(image: torch.Tensor, operations: Sequence[Operation]) -> torch.Tensor:
    result = torch.empty(image.shape, dtype=torch.float32)
    to_floats(image.numpy(), operations, result.numpy())
    return result

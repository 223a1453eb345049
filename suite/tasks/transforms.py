"""From one stored image to one tensor: the part of a recipe that runs in the workers."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate
from torchvision import transforms as stock
from torchvision.io import ImageReadMode, decode_jpeg

from suite.data import images
from suite.system import references
from suite.tasks import draws, recipes, turbo
from suite.tasks.recipes import EVAL_RESIZE, MEAN, SIZE, STD, Box, Recipe

Stored = bytes | np.ndarray  # encoded, or decoded as height x width x RGB

# We only read the bytes and mapped pixels that we wrap in tensors.
warnings.filterwarnings("ignore", "The given (NumPy array|buffer) is not writable", module=__name__)


class Decoding(NamedTuple):
    decoder: str
    as_float: bool  # normalised in the workers, not with the batch
    cpus: int = 1  # that this rank may use


def for_recipe(recipe: Recipe, decoding: Decoding) -> "Transform":
    if recipe.custom or decoding.decoder == "pillow":
        return PillowTransform(recipe, decoding.as_float)
    if decoding.decoder == "nvjpeg":
        return Transform(recipe, as_float=False)
    return TensorTransform(recipe, decoding.as_float, turbo=decoding.decoder == "turbojpeg")


class Transform:
    """Decodes, then augments. This base does neither, and leaves both to the GPU."""

    def __init__(self, recipe: Recipe, as_float: bool) -> None:
        self.recipe, self.as_float = recipe, as_float

    def __call__(self, stored: Stored) -> Any:
        return self.augment(self.decode(stored))

    def decode(self, stored: Stored) -> Any:
        return stored

    def augment(self, image: Any) -> Any:
        return image


class PillowTransform(Transform):
    """torchvision's classic transforms on Pillow images: the baseline, and the audit's reference."""

    def __init__(self, recipe: Recipe, as_float: bool) -> None:
        super().__init__(recipe, as_float)
        if recipe.custom:
            self._apply = references.build(recipe.custom)
            return
        steps: list[Any] = []
        if recipe.crop == "random":
            steps += [stock.RandomResizedCrop(SIZE, recipes.CROP_AREA, recipes.CROP_ASPECT)]
        if recipe.crop == "center":
            steps += [stock.Resize(EVAL_RESIZE), stock.CenterCrop(SIZE)]
        if recipe.resize:
            steps += [stock.Resize((recipe.resize, recipe.resize))]
        if recipe.flip:
            steps += [stock.RandomHorizontalFlip()]
        steps += [stock.ToTensor(), stock.Normalize(MEAN, STD)] if as_float else [stock.PILToTensor()]
        self._apply = stock.Compose(steps)

    def decode(self, stored: Stored) -> Image.Image:
        return Image.fromarray(stored) if isinstance(stored, np.ndarray) else images.decode(stored)

    def augment(self, image: Image.Image) -> Any:
        return self._apply(image)


class TensorTransform(Transform):
    """The same recipe on uint8 tensors, cropping as early as the decoder allows."""

    def __init__(self, recipe: Recipe, as_float: bool, turbo: bool) -> None:
        super().__init__(recipe, as_float)
        self._turbo = turbo
        self._normalize = stock.Normalize([255 * mean for mean in MEAN], [255 * std for std in STD], inplace=True)

    def decode(self, stored: Stored) -> torch.Tensor:
        if isinstance(stored, np.ndarray):
            return self.crop(channels_first(stored))
        if self._turbo:
            cropped = turbo.decode(stored, self._box)
            if cropped is not None:
                return channels_first(cropped)
        elif stored.startswith(b"\xff\xd8"):
            try:
                return self.crop(decode_jpeg(as_tensor(stored), ImageReadMode.RGB))
            except RuntimeError:
                pass  # Pillow reads every file that passed the check
        return self.crop(reference_pixels(stored))

    def augment(self, image: torch.Tensor) -> torch.Tensor:
        if self.recipe.crop == "random":
            image = _resize(image, SIZE, SIZE)
        elif self.recipe.crop == "center":
            short = min(image.shape[1:])
            height, width = (int(EVAL_RESIZE * side / short) for side in image.shape[1:])
            top, left = round((height - SIZE) / 2), round((width - SIZE) / 2)
            image = _resize(image, height, width)[:, top : top + SIZE, left : left + SIZE]
        image = image.contiguous()  # flipping interleaved pixels is many times slower
        if self.recipe.flip and draws.generator().random() < 0.5:
            image = image.flip(-1)
        return self._normalize(image.float()) if self.as_float else image

    def crop(self, image: torch.Tensor) -> torch.Tensor:
        left, top, width, height = self._box(image.shape[2], image.shape[1])
        return image[:, top : top + height, left : left + width]

    def _box(self, width: int, height: int) -> Box:
        if self.recipe.crop == "random":
            return recipes.random_box(width, height, draws.generator())
        return 0, 0, width, height


def as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(data, dtype=torch.uint8)


def channels_first(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).permute(2, 0, 1)


def reference_pixels(data: bytes) -> torch.Tensor:
    return channels_first(np.asarray(images.decode(data)))


def _resize(image: torch.Tensor, height: int, width: int) -> torch.Tensor:
    if image.is_cuda:  # only the CPU has a uint8 kernel
        return interpolate(image[None].float(), (height, width), mode="bilinear", antialias=True)[0].round_().byte()
    return interpolate(image[None], (height, width), mode="bilinear", antialias=True)[0]

"""From one stored image to one tensor: the part of a recipe that runs in the workers.

torchvision is imported where it is used: a script without images may run in a Python that lacks it.
"""

import warnings
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from PIL import Image

from suite.data import images
from suite.system import references
from suite.tasks import draws, recipes, turbo
from suite.tasks.pixels import channels_first, planar, resize
from suite.tasks.recipes import Box, Recipe
from suite.values.errors import UnsupportedError

Stored = bytes | np.ndarray  # encoded, or decoded as height x width x RGB
JPEG = b"\xff\xd8"

warnings.filterwarnings("ignore", ".*TorchCodec", module=__name__)


class Decoding(NamedTuple):
    decoder: str
    as_float: bool  # normalised in the workers, not with the batch
    downscales: bool = False
    cpus: int = 1  # that this rank may use
    pins: bool = False  # finished batches that stay on the host


def for_recipe(recipe: Recipe, decoding: Decoding) -> "Transform":
    if recipe.custom or (decoding.decoder == "pillow" and recipe.antialias and not recipe.between):
        return PillowTransform(recipe, decoding.as_float)
    if decoding.decoder == "nvjpeg":
        return Transform(recipe, as_float=False)
    return TensorTransform(recipe, decoding)


class Transform:
    """Decodes, then augments. This base leaves both to the GPU, but for files that it could not decode."""

    def __init__(self, recipe: Recipe, as_float: bool) -> None:
        self.recipe, self.as_float = recipe, as_float

    def __call__(self, stored: Stored) -> Any:
        return self.augment(self.decode(stored))

    def decode(self, stored: Any) -> Any:
        return stored if stored.startswith(JPEG) else reference_pixels(stored)

    def augment(self, image: Any) -> Any:
        return image


class PillowTransform(Transform):
    """torchvision's classic transforms on Pillow images: the baseline, and the audit's reference."""

    def __init__(self, recipe: Recipe, as_float: bool) -> None:
        from torchvision import transforms as stock

        super().__init__(recipe, as_float)
        if recipe.custom:
            self._apply = references.build(recipe.custom)
            return
        steps = self._geometry(recipe)
        if recipe.flip:
            steps += [stock.RandomHorizontalFlip(recipe.flip)]
        steps += [stock.ToTensor(), stock.Normalize(recipe.mean, recipe.std)] if as_float else [stock.PILToTensor()]
        self._apply = stock.Compose(steps)

    @staticmethod
    def _geometry(recipe: Recipe) -> list[Any]:
        from torchvision import transforms as stock

        mode = stock.InterpolationMode(recipe.interpolation)
        match recipe.crop:
            case "random":
                return [stock.RandomResizedCrop(recipe.size, recipe.area, recipe.aspect, mode)]
            case "center":
                return [stock.Resize(recipe.short_side, mode), stock.CenterCrop(recipe.size)]
            case "window":
                return [stock.Resize(recipe.short_side, mode), stock.RandomCrop(recipe.size)]
        return [stock.Resize(recipe.shape, mode)] if recipe.shape else []

    def decode(self, stored: Stored) -> Image.Image:
        return Image.fromarray(stored) if isinstance(stored, np.ndarray) else images.decode(stored)

    def augment(self, image: Image.Image) -> Any:
        return self._apply(image)


class TensorTransform(Transform):
    """The same recipe on uint8 tensors, cropping as early as the decoder allows."""

    def __init__(self, recipe: Recipe, decoding: Decoding) -> None:
        from torchvision import transforms as stock

        super().__init__(recipe, decoding.as_float)
        self._decoder = decoding.decoder
        self._needed = recipe.resized if decoding.downscales and recipe.crop else None
        mean, std = ([255 * value for value in values] for values in (recipe.mean, recipe.std))
        self._normalize = stock.Normalize(mean, std, inplace=True)

    def decode(self, stored: Stored) -> torch.Tensor:
        cropped = decode_box(stored, self._decoder, self._box, self._needed)
        return cut_box(reference_pixels(cast(bytes, stored)), self._box) if cropped is None else cropped

    def augment(self, image: torch.Tensor) -> Any:
        recipe = self.recipe
        if recipe.crop:
            size = recipe.resized(image.shape[2], image.shape[1])
            image = resize(image, size, recipe.interpolation, recipe.antialias)
        if recipe.crop in ("center", "window"):
            image = self._cut(image)
        image = planar(image, mirrored=bool(recipe.flip) and draws.generator().random() < recipe.flip)
        if recipe.between:
            from suite.tasks.fusion import between_steps

            image = between_steps(image, recipe.between)
        is_finished = recipe.ends_itself or image.dtype != torch.uint8
        return self._normalize(image.float()) if self.as_float and not is_finished else image

    def _cut(self, image: torch.Tensor) -> torch.Tensor:
        height, width = self.recipe.size
        spare = (image.shape[1] - height, image.shape[2] - width)
        if self.recipe.crop == "center":
            top, left = (round(room / 2) for room in spare)
        else:
            top, left = (draws.generator().randint(0, room) for room in spare)
        return image[:, top : top + height, left : left + width]

    def _box(self, width: int, height: int) -> Box:
        if self.recipe.crop == "random":
            return recipes.random_box(width, height, self.recipe, draws.generator())
        return 0, 0, width, height


def decode_box(
    stored: Stored, decoder: str, choose_box: turbo.ChooseBox, needed: turbo.Needed | None
) -> torch.Tensor | None:
    """The chosen part of an image. None for a file that is left to Pillow."""
    if isinstance(stored, np.ndarray):
        return cut_box(channels_first(stored), choose_box)
    if decoder == "turbojpeg":
        cropped = turbo.decode(stored, choose_box, needed)
        return None if cropped is None else channels_first(cropped)
    if decoder == "torchvision" and stored.startswith(JPEG):
        with suppress(RuntimeError):
            return cut_box(decode_jpeg(as_tensor(stored), "cpu"), choose_box)
    return None


def cut_box(image: torch.Tensor, choose_box: turbo.ChooseBox) -> torch.Tensor:
    left, top, width, height = choose_box(image.shape[2], image.shape[1])
    return image[:, top : top + height, left : left + width]


def decode_jpeg(encoded: Any, device: str | torch.device) -> Any:
    import torchvision

    if not hasattr(torchvision.io, "decode_jpeg"):  # it is deprecated from 0.29
        raise UnsupportedError(f"torchvision {torchvision.__version__} has no JPEG decoder. Use decoder=turbojpeg")
    return torchvision.io.decode_jpeg(encoded, torchvision.io.ImageReadMode.RGB, device)


def as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(data, dtype=torch.uint8)


def reference_pixels(data: bytes) -> torch.Tensor:
    return channels_first(np.asarray(images.decode(data)))

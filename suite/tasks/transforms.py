"""Takes one stored image to one tensor, which is the part of a recipe that runs in the workers.

torchvision is imported where it is used: a script without images may run in a Python that lacks it.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
import torch
from PIL import Image

from suite.data import images
from suite.system import references
from suite.tasks import turbo
from suite.tasks.pixels import RecipeGeometry, channels_first, cut_box, normalization, normalized
from suite.tasks.recipes import ChooseBox, Recipe
from suite.values.errors import UnsupportedError

Stored = bytes | np.ndarray  # encoded, or decoded as height x width x RGB
Decoded: TypeAlias = Image.Image | torch.Tensor | bytes  # bytes: a JPEG that is left to the GPU
Input: TypeAlias = torch.Tensor | bytes  # as it leaves a worker. The user's own recipe may give anything
Tensors = TypeVar("Tensors", torch.Tensor, list[torch.Tensor])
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
    """A transform decodes, then augments. This base leaves both to the GPU, but decodes what is not a JPEG."""

    def __init__(self, recipe: Recipe, as_float: bool) -> None:
        self.recipe, self.as_float = recipe, as_float

    def __call__(self, stored: Stored) -> Input:
        return self.augment(self.decode(stored))

    def decode(self, stored: Stored) -> Decoded:
        file = cast(bytes, stored)
        return file if file.startswith(JPEG) else reference_pixels(file)

    def augment(self, image: Decoded) -> Input:
        return image


class PillowTransform(Transform):
    """This runs torchvision's own transforms on Pillow images. It is the baseline, and the audit's reference."""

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
    def _geometry(recipe: Recipe) -> list[Callable[[Image.Image], Image.Image]]:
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

    def augment(self, image: Decoded) -> Input:
        return self._apply(image)


class TensorTransform(Transform):
    """This runs the recipe on uint8 tensors, and crops as early as the decoder allows."""

    def __init__(self, recipe: Recipe, decoding: Decoding) -> None:
        super().__init__(recipe, decoding.as_float)
        self._decoder = decoding.decoder
        self._geometry, self._normalization = RecipeGeometry(recipe), normalization(recipe)
        self._needed = self._geometry.resized if decoding.downscales and recipe.crop else None

    def decode(self, stored: Stored) -> torch.Tensor:
        cropped = decode_box(stored, self._decoder, self._geometry.box, self._needed)
        return cut_box(reference_pixels(cast(bytes, stored)), self._geometry.box) if cropped is None else cropped

    def augment(self, image: Decoded) -> Input:
        image = self._geometry.after_crop(image)
        if self.recipe.between:
            from suite.tasks.fusion import between_steps

            image = cast(torch.Tensor, between_steps(image, self.recipe.between))  # unless the recipe ends itself
        is_finished = self.recipe.ends_itself or image.dtype != torch.uint8
        return normalized(image, self._normalization) if self.as_float and not is_finished else image


def decode_box(stored: Stored, decoder: str, choose_box: ChooseBox, needed: turbo.Needed | None) -> torch.Tensor | None:
    """Decode the chosen part of an image. Return None for a file that is left to Pillow."""
    if isinstance(stored, np.ndarray):
        return cut_box(channels_first(stored), choose_box)
    if decoder == "turbojpeg":
        cropped = turbo.decode(stored, choose_box, needed)
        return None if cropped is None else channels_first(cropped)
    if decoder == "torchvision" and stored.startswith(JPEG):
        with suppress(RuntimeError):
            return cut_box(decode_jpeg(as_tensor(stored), "cpu"), choose_box)
    return None


def decode_jpeg(encoded: Tensors, device: str | torch.device) -> Tensors:
    import torchvision

    if not hasattr(torchvision.io, "decode_jpeg"):  # it is deprecated from 0.29
        raise UnsupportedError(f"torchvision {torchvision.__version__} has no JPEG decoder. Use decoder=turbojpeg")
    return torchvision.io.decode_jpeg(encoded, torchvision.io.ImageReadMode.RGB, device)


def as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(data, dtype=torch.uint8)


def reference_pixels(data: bytes) -> torch.Tensor:
    return channels_first(np.asarray(images.decode(data)))

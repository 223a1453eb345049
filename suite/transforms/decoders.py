"""Takes one stored image to one tensor, decoding no more of it than the crop needs.

No wheel wraps libjpeg-turbo's cropping call, so we reach it through ctypes, which also releases the GIL.

torchvision is imported where it is used: a script without images may run in a Python that lacks it.
"""

import ctypes
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
import torch
from PIL import Image

from suite.catalog.recipes import ChooseBox, Recipe
from suite.system import libjpeg, references
from suite.transforms import reference
from suite.transforms.pixels import RecipeGeometry, channels_first, cut_box, normalization, normalized
from suite.values.errors import UnsupportedError

_DECOMPRESS, _RGB = 1, 0
_STOP_ON_WARNING, _SUBSAMPLING, _WIDTH, _HEIGHT = 0, 4, 5, 6
_BLOCK_WIDTHS = (8, 16, 16, 8, 8, 32, 8)  # by subsampling; a crop must start on a block

Needed = Callable[[int, int], tuple[int, int]]  # the height and width that a box is resized to


class _Region(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in "xywh"]


class _Scale(ctypes.Structure):
    _fields_ = [("numerator", ctypes.c_int), ("denominator", ctypes.c_int)]


@cache
def _library() -> ctypes.CDLL:
    library = libjpeg.library()
    if library is None:
        raise UnsupportedError("decoder=turbojpeg needs libjpeg-turbo 3. Install it, or use decoder=pillow")
    handle, number = ctypes.c_void_p, ctypes.c_int
    library.tj3Init.restype = handle
    library.tj3Destroy.argtypes = [handle]
    library.tj3Get.argtypes = [handle, number]
    library.tj3Set.argtypes = [handle, number, number]
    library.tj3SetCroppingRegion.argtypes = [handle, _Region]
    library.tj3SetScalingFactor.argtypes = [handle, _Scale]
    library.tj3DecompressHeader.argtypes = [handle, ctypes.c_char_p, ctypes.c_size_t]
    library.tj3Decompress8.argtypes = [handle, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_void_p, number, number]
    return library


class _Decompressor:
    def __init__(self) -> None:
        self.library = _library()
        self.handle = self.library.tj3Init(_DECOMPRESS)
        self.library.tj3Set(self.handle, _STOP_ON_WARNING, 1)

    def __del__(self) -> None:
        self.library.tj3Destroy(self.handle)


_per_thread = threading.local()


def decode(data: bytes, choose_box: ChooseBox, needed: Needed | None = None) -> np.ndarray | None:
    """Return the chosen box as height x width x RGB, or None for a file that this decoder cannot take."""
    if not data.startswith(b"\xff\xd8"):
        return None
    if not hasattr(_per_thread, "decompressor"):
        _per_thread.decompressor = _Decompressor()
    pixels = _decode(_per_thread.decompressor, data, choose_box, needed)
    if pixels is None:
        del _per_thread.decompressor  # an error can leave it in the middle of an image
    return pixels


def _decode(
    decompressor: _Decompressor, data: bytes, choose_box: ChooseBox, needed: Needed | None
) -> np.ndarray | None:
    library, handle = decompressor.library, decompressor.handle
    if library.tj3DecompressHeader(handle, data, len(data)):
        return None
    subsampling, full_width = library.tj3Get(handle, _SUBSAMPLING), library.tj3Get(handle, _WIDTH)
    if not 0 <= subsampling < len(_BLOCK_WIDTHS) or full_width < 1:
        return None
    left, top, width, height = choose_box(full_width, library.tj3Get(handle, _HEIGHT))
    divisor = 1
    if needed:
        least_height, least_width = needed(width, height)
        divisor = next((by for by in (8, 4, 2) if width >= by * least_width and height >= by * least_height), 1)
    if divisor > 1:
        left, width = _scaled(left, width, divisor)
        top, height = _scaled(top, height, divisor)
    library.tj3SetScalingFactor(handle, _Scale(1, divisor))
    margin = left % (_BLOCK_WIDTHS[subsampling] // divisor)
    if library.tj3SetCroppingRegion(handle, _Region(left - margin, top, width + margin, height)):
        return None
    pixels = np.empty((height, width + margin, 3), np.uint8)
    if library.tj3Decompress8(handle, data, len(data), pixels.ctypes.data, 0, _RGB):
        return None
    return pixels[:, margin:]


def _scaled(start: int, length: int, divisor: int) -> tuple[int, int]:
    first = round(start / divisor)
    return first, round((start + length) / divisor) - first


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
        return Image.fromarray(stored) if isinstance(stored, np.ndarray) else reference.decode(stored)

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
            from suite.transforms.fusion import between_steps

            image = cast(torch.Tensor, between_steps(image, self.recipe.between))  # unless the recipe ends itself
        is_finished = self.recipe.ends_itself or image.dtype != torch.uint8
        return normalized(image, self._normalization) if self.as_float and not is_finished else image


def decode_box(stored: Stored, decoder: str, choose_box: ChooseBox, needed: Needed | None) -> torch.Tensor | None:
    """Decode the chosen part of an image. Return None for a file that is left to Pillow."""
    if isinstance(stored, np.ndarray):
        return cut_box(channels_first(stored), choose_box)
    if decoder == "turbojpeg":
        cropped = decode(stored, choose_box, needed)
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
    return channels_first(np.asarray(reference.decode(data)))

"""Runs a torchvision Compose for less, with one resize on bytes and one pass to floats.

Every draw is made by the user's own step, or as that step makes it, so a seed gives the same crops and flips.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, TypeGuard

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from suite.catalog.recipes import Box, random_box
from suite.system import batch_memory
from suite.transforms import compose
from suite.transforms.compose import Sections, Step, run_steps
from suite.transforms.pixels import (
    Geometry,
    Operation,
    channels_first,
    normalized,
    planar,
    rgbx_of,
    to_floats,
    with_short_side,
)


class _TorchvisionDraws:
    """This takes the numbers that RandomResizedCrop would, in v1 and v2, and spares its `get_params`' tensors."""

    def __init__(self) -> None:
        self._number = torch.empty(1)

    def uniform(self, low: float, high: float) -> float:
        return self._number.uniform_(low, high).item()

    def log_uniform(self, low: float, high: float) -> float:
        return self._number.uniform_(*_logarithms(low, high)).exp_().item()

    def corner(self, rightmost: int, lowest: int) -> tuple[int, int]:
        top = torch.randint(lowest + 1, (1,)).item()
        return torch.randint(rightmost + 1, (1,)).item(), top


@cache
def _logarithms(*values: float) -> list[float]:
    return torch.tensor(values).log().tolist()  # rounded as torchvision's are


class Crop:
    """This is the part of one image that the first step keeps. It is drawn once, however many decoders ask for it."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._drawn: Box | None = None

    def box(self, width: int, height: int) -> Box:
        if self._drawn is None:
            self._drawn = self._draw(width, height)
        return self._drawn

    def _draw(self, width: int, height: int) -> Box:
        step = self._step
        if compose.kind(step) != "RandomResizedCrop":
            return 0, 0, width, height
        return random_box(width, height, step.scale, step.ratio, _TorchvisionDraws())

    def resized(self) -> tuple[int, int]:
        """Return the height and width to which the box is resized."""
        assert self._drawn
        width, height = self._drawn[2:]
        size = compose.sides(self._step.size)
        if len(size) == 2:
            return size[0], size[1]
        return with_short_side(size[0], width, height)

    def of_image(self, image: Image.Image) -> torch.Tensor:
        """Crop for `after_decoding`, with a fourth channel: Pillow holds one, and PyTorch's resize wants one."""
        return channels_first(rgbx_of(image, self.box(*image.size)))

    def resized_by_pillow(self, image: Image.Image) -> Image.Image:
        left, top, width, height = self.box(*image.size)
        resampling = Image.Resampling[compose.interpolation(self._step).upper()]
        return image.crop((left, top, left + width, top + height)).resize(self.resized()[::-1], resampling)


class _ComposeGeometry(Geometry):
    """This draws from PyTorch's generator, just as the user's steps would."""

    def __init__(self, crop: Crop, sections: Sections) -> None:
        super().__init__(compose.interpolation(sections.resize), sections.antialias)
        self._crop, self._sections = crop, sections

    def resized(self, width: int, height: int) -> tuple[int, int]:
        return self._crop.resized()  # by the box in the source file, of which this may be a smaller copy

    def cut(self, image: torch.Tensor) -> torch.Tensor:
        colours = image[:3]  # `Crop.of_image` adds a fourth channel
        return self._sections.cut(colours) if self._sections.cut else colours

    def is_flipped(self) -> bool:
        return self._sections.flip is not None and _draws_a_flip(self._sections.flip)


def _draws_a_flip(flip: Step) -> bool:
    return bool(torch.rand(1) < flip.p)


class Unconverted(NamedTuple):
    """This image lacks only its conversion to floats, which can then write straight into a batch."""

    pixels: torch.Tensor
    operations: list[Operation]
    is_tv_image: bool  # the user's steps would end with that subclass of a tensor


def _exact_operations(sections: Sections) -> list[Operation]:
    """Return the very arithmetic of the closing steps, so that no bit differs."""
    operations: list[Operation]
    if any(isinstance(step, (v2.ToDtype, v2.ConvertImageDtype)) for step in sections.closing):
        operations = [(np.multiply, np.array(1 / 255, np.float32))]
    else:
        operations = [(np.divide, np.array(255, np.float32))]
    if normalize := sections.normalize:
        operations.append((np.subtract, np.asarray(normalize.mean, np.float32).reshape(-1, 1, 1)))
        operations.append((np.divide, np.asarray(normalize.std, np.float32).reshape(-1, 1, 1)))
    return operations


def apply(steps: Sequence[Step], value: object) -> object:
    """Return what these steps make of `value`, which is left as it is."""
    sections = compose.sections_of(compose.flattened(steps))
    if not _is_colour_image(value) or not (sections.resize or sections.closing):
        return run_steps(steps, value)
    _calls.fused_any = True
    if sections.resize:
        crop = Crop(sections.resize)
        return finished(after_decoding(crop.of_image(value), crop, sections, lambda: value.info))
    if compose.kind(sections.closing[0]) == "ToTensor":
        return apply_exactly(steps, value)
    leading = [step for step in (sections.to_tensor, sections.flip) if step is not None]
    return finished(_close(run_steps([*leading, *sections.between], value), sections))


def apply_exactly(steps: Sequence[Step], value: object) -> object:
    """Apply the steps with only those savings that change no bit, so Pillow still resizes."""
    steps = compose.flattened(steps)
    sections = compose.sections_of(steps)
    if compose.kind(sections.resize) == "RandomResizedCrop" and steps[0] is sections.resize and _is_colour_image(value):
        value, steps = Crop(sections.resize).resized_by_pillow(value), steps[1:]
    # The other conversions give a tensor with Pillow's layout, on which the last bit of a later sum may depend.
    if not (_converts(sections, is_tensor=False) and compose.kind(sections.closing[0]) == "ToTensor"):
        return run_steps(steps, value)
    leading = steps[: -len(sections.closing)]
    if not (_is_colour_image(value) and all(map(compose.only_moves_pixels, leading))):
        return finished(_close(run_steps(leading, value), sections))
    pixels = channels_first(rgbx_of(value, (0, 0, *value.size))[..., :3])
    return finished(_unconverted(_moved(pixels, leading), sections, is_tv_image=False))


def _moved(pixels: torch.Tensor, steps: Sequence[Step]) -> torch.Tensor:
    """Run steps that only crop or flip on the bytes."""
    for step in steps:
        is_flip = compose.kind(step) == "RandomHorizontalFlip"
        pixels = planar(pixels, _draws_a_flip(step)) if is_flip else step(pixels)
    return pixels


def after_decoding(pixels: torch.Tensor, crop: Crop, sections: Sections, metadata: Callable[[], Mapping]) -> object:
    """Run the steps that follow the crop. `metadata` gives Pillow's `info`, which a user's step may look at."""
    pixels = _ComposeGeometry(crop, sections).after_crop(pixels)
    if not sections.between and _converts(sections, is_tensor=sections.to_tensor is not None):
        return _unconverted(pixels, sections, compose.kind(sections.to_tensor) == "ToImage")
    image = _as_the_steps_expect(pixels, sections)
    if isinstance(image, Image.Image) and (not sections.closing or any(map(compose.has_own_steps, sections.between))):
        image.info = dict(metadata())
    return _close(run_steps(sections.between, image), sections)


def _close(image: object, sections: Sections) -> object:
    pixels = _bytes_of(image) if _converts(sections, isinstance(image, torch.Tensor)) else None
    if pixels is None:
        return run_steps(sections.closing, image)
    return _unconverted(pixels, sections, isinstance(image, tv_tensors.Image))


def _converts(sections: Sections, is_tensor: bool) -> bool:
    """Tell whether the closing steps make float32 of this kind of image. They pass over the other kind, or raise."""
    if not sections.closing or torch.get_default_dtype() != torch.float32:
        return False
    takes_tensors = compose.kind(sections.closing[0]) in ("ToDtype", "ConvertImageDtype")
    return takes_tensors == is_tensor


def _unconverted(pixels: torch.Tensor, sections: Sections, is_tv_image: bool) -> Unconverted:
    for step in sections.closing:
        if compose.kind(step) == "ToImage":
            is_tv_image = True
        elif compose.kind(step) == "ToPureTensor" or isinstance(step, v1.ConvertImageDtype):
            is_tv_image = False
    return Unconverted(pixels, _exact_operations(sections), is_tv_image)


def finished(sample: object) -> object:
    if not isinstance(sample, Unconverted):
        return sample
    floats = normalized(sample.pixels, sample.operations)
    return tv_tensors.Image(floats) if sample.is_tv_image else floats


def collate(samples: Sequence[tuple[object, object]]) -> object:
    """Give what `default_collate` gives for the finished samples, but convert them straight into the batch."""
    images, targets = zip(*samples, strict=True)
    if not all(isinstance(image, Unconverted) and image.pixels.shape == images[0].pixels.shape for image in images):
        return batch_memory.collate([(finished(image), target) for image, target in samples])

    def convert(batch: torch.Tensor) -> None:
        for place, image in zip(batch.numpy(), images, strict=True):
            to_floats(image.pixels.numpy(), image.operations, into=place)

    shape = (len(images), *images[0].pixels.shape)
    return [batch_memory.filled(shape, torch.float32, convert), batch_memory.collate(targets)]


def between_steps(pixels: torch.Tensor, sections: Sections) -> object:
    """Run the user's further steps for the image pipeline, which crops and flips before, and converts bytes after."""
    image = run_steps(sections.between, _as_the_steps_expect(pixels, sections))
    unconverted = _bytes_of(image) if sections.closing else None
    return run_steps(sections.closing, image) if unconverted is None else unconverted


def _as_the_steps_expect(pixels: torch.Tensor, sections: Sections) -> Image.Image | torch.Tensor:
    """Return the pixels as the kind of image that the steps after the flip would have been given."""
    if sections.to_tensor is None:
        return Image.merge("RGB", [Image.fromarray(plane) for plane in pixels.numpy()])
    return tv_tensors.Image(pixels) if compose.kind(sections.to_tensor) == "ToImage" else pixels


def _bytes_of(image: object) -> torch.Tensor | None:
    """Return the pixels of a colour image with 8 bits, or None for anything else."""
    if _is_colour_image(image):
        return _pixels_of(image)
    if not isinstance(image, torch.Tensor) or type(image) not in (torch.Tensor, tv_tensors.Image):
        return None
    if image.is_cpu and image.dtype == torch.uint8 and image.dim() == 3 and len(image) == 3:
        return image.as_subclass(torch.Tensor)
    return None


def _is_colour_image(value: object) -> TypeGuard[Image.Image]:
    return isinstance(value, Image.Image) and value.mode == "RGB"


def _pixels_of(image: Image.Image) -> torch.Tensor:
    return channels_first(np.asarray(image))


class _Calls(threading.local):
    are_fused = False
    fused_any = False


_calls, _lock, _readers = _Calls(), threading.Lock(), 0
_PLAIN_V1, _PLAIN_V2 = map(inspect.unwrap, (v1.Compose.__call__, v2.Compose.forward))  # the cache may have hooked them


def _call_v1(self: v1.Compose, img: object) -> object:
    return apply(self.transforms, img) if _calls.are_fused else _PLAIN_V1(self, img)


def _call_v2(self: v2.Compose, *inputs: object) -> object:
    return apply(self.transforms, inputs[0]) if _calls.are_fused and len(inputs) == 1 else _PLAIN_V2(self, *inputs)


@contextmanager
def every_compose() -> Iterator[None]:
    """Fuse each Compose that this thread calls meanwhile, wherever it is held. No object of the user's is changed."""
    global _readers
    with _lock:
        _readers += 1
        v1.Compose.__call__, v2.Compose.forward = _call_v1, _call_v2
    were_fused, _calls.are_fused = _calls.are_fused, True
    try:
        yield
    finally:
        _calls.are_fused = were_fused
        with _lock:
            _readers -= 1
            if not _readers:
                v1.Compose.__call__, v2.Compose.forward = _PLAIN_V1, _PLAIN_V2


def acts_on(read: Callable[[], object]) -> bool:
    """Tell whether `read` calls a Compose that can be fused."""
    _calls.fused_any = False
    with every_compose():
        read()
    return _calls.fused_any

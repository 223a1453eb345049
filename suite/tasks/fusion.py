"""Runs a torchvision Compose for less: one resize on bytes, and one pass to floats.

Every draw is made by the user's own step, or as that step makes it, so a seed gives the same crops and flips.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from suite.system import batch_memory
from suite.tasks import compose
from suite.tasks.compose import Sections, run_steps
from suite.tasks.pixels import channels_first, planar, resize
from suite.tasks.recipes import Box


class Crop:
    """The part of one image that the first step keeps. It is drawn once, however many decoders ask for it."""

    def __init__(self, step: Any) -> None:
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
        shape_alone = torch.empty((3, height, width), device="meta")
        top, left, down, across = v1.RandomResizedCrop.get_params(shape_alone, step.scale, step.ratio)  # as v2 draws
        return left, top, across, down

    def resized(self) -> tuple[int, int]:
        """The height and width to which the box is resized."""
        assert self._drawn
        width, height = self._drawn[2:]
        size = compose.sides(self._step.size)
        if len(size) == 2:
            return size[0], size[1]
        short = min(width, height)
        return int(size[0] * height / short), int(size[0] * width / short)

    def of_image(self, image: Image.Image) -> torch.Tensor:
        left, top, width, height = self.box(*image.size)
        if (width, height) != image.size:
            image = image.crop((left, top, left + width, top + height))
        return channels_first(np.asarray(image))


class Unconverted(NamedTuple):
    """An image that lacks only its conversion to floats, which can then write straight into a batch."""

    pixels: torch.Tensor
    sections: Sections
    is_tv_image: bool  # their steps would end with that subclass of a tensor

    def converted(self, into: torch.Tensor | None = None) -> torch.Tensor:
        """The very arithmetic of their steps, so no bit differs. In NumPy, which needs no copy between them."""
        result = torch.empty(self.pixels.shape) if into is None else into
        values, normalize = result.numpy(), self.sections.normalize
        np.copyto(values, self.pixels.numpy())
        if any(isinstance(step, (v2.ToDtype, v2.ConvertImageDtype)) for step in self.sections.closing):
            values *= np.float32(1 / 255)
        else:
            values /= np.float32(255)
        if normalize:
            values -= np.asarray(normalize.mean, np.float32).reshape(-1, 1, 1)
            values /= np.asarray(normalize.std, np.float32).reshape(-1, 1, 1)
        return result


def apply(steps: Sequence[Any], value: Any) -> Any:
    """What these steps make of `value`, which is left as it is."""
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


def apply_exactly(steps: Sequence[Any], value: Any) -> Any:
    """With only those savings that change no bit: Pillow still resizes."""
    steps = compose.flattened(steps)
    sections = compose.sections_of(steps)
    # The other conversions give a tensor with Pillow's layout, on which the last bit of a later sum may depend.
    if not (_converts(sections, is_tensor=False) and compose.kind(sections.closing[0]) == "ToTensor"):
        return run_steps(steps, value)
    leading = steps[: -len(sections.closing)]
    if not (_is_colour_image(value) and all(map(compose.only_moves_pixels, leading))):
        return finished(_close(run_steps(leading, value), sections))
    return finished(_unconverted(_moved(_pixels_of(value), leading), sections, is_tv_image=False))


def _moved(pixels: torch.Tensor, steps: Sequence[Any]) -> torch.Tensor:
    for step in steps:
        pixels = _flipped(pixels, step) if compose.kind(step) == "RandomHorizontalFlip" else step(pixels)
    return pixels


def _flipped(pixels: torch.Tensor, flip: Any) -> torch.Tensor:
    """Or not, as that step draws, if there is one. Either way with its channels apart."""
    return planar(pixels, mirrored=bool(flip and torch.rand(1) < flip.p))


def after_decoding(pixels: torch.Tensor, crop: Crop, sections: Sections, metadata: Callable[[], Any]) -> Any:
    """The steps that follow the crop. `metadata` gives Pillow's `info`, which a step of the user's may look at."""
    mode = compose.interpolation(sections.resize)
    pixels = resize(pixels, crop.resized(), mode, sections.antialias)
    if sections.cut:
        pixels = sections.cut(pixels)
    pixels = _flipped(pixels, sections.flip)
    if not sections.between and _converts(sections, is_tensor=sections.to_tensor is not None):
        return _unconverted(pixels, sections, compose.kind(sections.to_tensor) == "ToImage")
    image = as_their_kind(pixels, sections)
    if isinstance(image, Image.Image) and (not sections.closing or any(map(compose.has_own_steps, sections.between))):
        image.info = dict(metadata())
    return _close(run_steps(sections.between, image), sections)


def _close(image: Any, sections: Sections) -> Any:
    pixels = bytes_of(image) if _converts(sections, isinstance(image, torch.Tensor)) else None
    if pixels is None:
        return run_steps(sections.closing, image)
    return _unconverted(pixels, sections, isinstance(image, tv_tensors.Image))


def _converts(sections: Sections, is_tensor: bool) -> bool:
    """Whether the closing steps make float32 of this kind of image. They would pass over the other kind, or raise."""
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
    return Unconverted(pixels, sections, is_tv_image)


def finished(sample: Any) -> Any:
    if not isinstance(sample, Unconverted):
        return sample
    return tv_tensors.Image(sample.converted()) if sample.is_tv_image else sample.converted()


def collate(samples: Sequence[tuple[Any, Any]]) -> Any:
    """As `default_collate` on the finished samples, without their copy into the batch."""
    images, targets = zip(*samples, strict=True)
    if not all(isinstance(image, Unconverted) and image.pixels.shape == images[0].pixels.shape for image in images):
        return batch_memory.collate([(finished(image), target) for image, target in samples])

    def convert(batch: torch.Tensor) -> None:
        for place, image in zip(batch, images, strict=True):
            image.converted(into=place)

    shape = (len(images), *images[0].pixels.shape)
    return [batch_memory.filled(shape, torch.float32, convert), batch_memory.collate(targets)]


def between_steps(pixels: torch.Tensor, sections: Sections) -> Any:
    """For the image pipeline, which has cropped and flipped, and converts whatever is still bytes afterwards."""
    image = run_steps(sections.between, as_their_kind(pixels, sections))
    unconverted = bytes_of(image) if sections.closing else None
    return run_steps(sections.closing, image) if unconverted is None else unconverted


def as_their_kind(pixels: torch.Tensor, sections: Sections) -> Any:
    if sections.to_tensor is None:
        return Image.merge("RGB", [Image.fromarray(plane) for plane in pixels.numpy()])
    return tv_tensors.Image(pixels) if compose.kind(sections.to_tensor) == "ToImage" else pixels


def bytes_of(image: Any) -> torch.Tensor | None:
    """Of a colour image with 8 bits; None for anything else."""
    if _is_colour_image(image):
        return _pixels_of(image)
    is_tensor = type(image) in (torch.Tensor, tv_tensors.Image) and image.is_cpu
    if is_tensor and image.dtype == torch.uint8 and image.dim() == 3 and len(image) == 3:
        return image.as_subclass(torch.Tensor)
    return None


def _is_colour_image(value: Any) -> bool:
    return isinstance(value, Image.Image) and value.mode == "RGB"


def _pixels_of(image: Any) -> torch.Tensor:
    return channels_first(np.asarray(image))


class _Calls(threading.local):
    are_fused = False
    fused_any = False


_calls, _lock, _readers = _Calls(), threading.Lock(), 0
_PLAIN_V1, _PLAIN_V2 = map(inspect.unwrap, (v1.Compose.__call__, v2.Compose.forward))  # the cache may have hooked them


def _call_v1(self: Any, img: Any) -> Any:
    return apply(self.transforms, img) if _calls.are_fused else _PLAIN_V1(self, img)


def _call_v2(self: Any, *inputs: Any) -> Any:
    return apply(self.transforms, inputs[0]) if _calls.are_fused and len(inputs) == 1 else _PLAIN_V2(self, *inputs)


@contextmanager
def every_compose() -> Iterator[None]:
    """Fuses each Compose that this thread calls meanwhile, wherever it is held. No object of the user's is changed."""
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


def acts_on(read: Callable[[], Any]) -> bool:
    """Whether `read` calls a Compose that can be fused."""
    _calls.fused_any = False
    with every_compose():
        read()
    return _calls.fused_any

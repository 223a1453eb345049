"""Runs a recipe on a whole batch of unequal images at once, on the device that holds them."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch

from suite.catalog import recipes
from suite.catalog.recipes import Recipe
from suite.system import draws
from suite.transforms import pixels
from suite.values.errors import UnsupportedError


class Images(NamedTuple):
    """These are uint8 RGB images, anywhere in the device's memory."""

    places: np.ndarray  # for each: its address, and the strides of its rows, pixels and channels
    widths: np.ndarray
    heights: np.ndarray
    tensor: Callable[[int], torch.Tensor]  # one of them, channels first

    @classmethod
    def of(cls, tensors: list[torch.Tensor]) -> "Images":
        places = np.array(
            [(tensor.data_ptr(), tensor.stride(1), tensor.stride(2), tensor.stride(0)) for tensor in tensors]
        )
        heights, widths = np.array([tensor.shape[1:] for tensor in tensors]).T
        return cls(places, widths, heights, tensors.__getitem__)


class Resampling(NamedTuple):
    """These arrays tell the kernel where each image's output comes from.

    Output pixel n is centred on `origin + (n + 0.5) * step`, and sees nothing outside the box.
    """

    x_origin: np.ndarray
    y_origin: np.ndarray
    x_step: np.ndarray
    y_step: np.ndarray
    left: np.ndarray
    top: np.ndarray
    right: np.ndarray
    bottom: np.ndarray
    flipped: np.ndarray


def draw(recipe: Recipe, widths: np.ndarray, heights: np.ndarray, rng: np.random.Generator) -> Resampling:
    """Draw the crop and the flip of each image of a batch."""
    height, width = recipe.shape or (int(heights[0]), int(widths[0]))
    left, top, across, down = np.zeros_like(widths), np.zeros_like(heights), widths, heights
    if recipe.crop == "random":
        left, top, across, down = recipes.random_boxes(widths, heights, recipe, rng)
    x_step, y_step, x_cut, y_cut = across / width, down / height, np.zeros(1), np.zeros(1)
    if recipe.crop in ("center", "window"):
        short = np.minimum(widths, heights)
        wide, high = recipe.short_side * widths // short, recipe.short_side * heights // short
        x_step, y_step = widths / wide, heights / high
        if recipe.crop == "center":
            x_cut, y_cut = ((wide - width) / 2).round(), ((high - height) / 2).round()
        else:
            x_cut, y_cut = rng.integers(wide - width + 1), rng.integers(high - height + 1)
    flipped = rng.random(len(widths)) < recipe.flip
    return Resampling(
        left + x_cut * x_step, top + y_cut * y_step, x_step, y_step, left, top, left + across, top + down, flipped
    )


class BatchTransform:
    """This runs a recipe with one kernel on a GPU. Without one, it takes each image through the CPU's code."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self._recipe, self._device = recipe, device
        self._scale_and_shift = torch.from_numpy(np.stack(recipe.scale_and_shift)).to(device)

    def __call__(self, images: Images) -> torch.Tensor:
        if self._device.type != "cuda":
            return self._on_cpu(images).to(self._device)
        rng = np.random.default_rng(draws.generator().getrandbits(64))
        return self.with_kernel(draw(self._recipe, images.widths, images.heights, rng), images)

    def normalize(self, batch: torch.Tensor) -> torch.Tensor:
        """Convert a uint8 batch that the workers have already cropped and flipped."""
        scale, shift = self._scale_and_shift
        return torch.addcmul(shift, batch.contiguous(), scale)

    def with_kernel(self, resampling: Resampling, images: Images) -> torch.Tensor:
        output = torch.empty(self._batch_shape(images), device=self._device)
        tables = (np.ascontiguousarray(images.places, np.int64), np.column_stack(resampling).astype(np.float32))
        places, geometry = (to_device(torch.from_numpy(table), self._device) for table in tables)
        try:
            from suite.transforms import kernel

            # Triton's interpreter runs the kernel on the CPU.
            with torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext():
                kernel.launch(places, geometry, self._scale_and_shift, output)
        except Exception as error:  # no Triton, no C compiler, or a GPU that it does not know
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise UnsupportedError(f"the Triton kernel for the batch's transform cannot be built ({cause})") from error
        return output

    def _on_cpu(self, images: Images) -> torch.Tensor:
        geometry, normalization = pixels.RecipeGeometry(self._recipe), pixels.normalization(self._recipe)
        output = torch.empty(self._batch_shape(images), dtype=torch.float32)
        for index, place in enumerate(output.numpy()):
            cropped = pixels.cut_box(images.tensor(index).cpu(), geometry.box)
            pixels.to_floats(geometry.after_crop(cropped).numpy(), normalization, into=place)
        return output

    def _batch_shape(self, images: Images) -> tuple[int, ...]:
        height, width = self._recipe.shape or (int(images.heights[0]), int(images.widths[0]))
        return len(images.places), 3, height, width


def to_device(small: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy through pinned memory, so that the host does not wait for the step that is running."""
    return small.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else small

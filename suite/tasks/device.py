"""A recipe on a whole batch of unequal images at once, on the device that holds them."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import interpolate

from suite.tasks import draws, recipes
from suite.tasks.recipes import Recipe
from suite.values.errors import UnsupportedError


class Images(NamedTuple):
    """uint8 RGB, somewhere in the device's memory."""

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


class Plan(NamedTuple):
    """For each image. Output pixel n is centred on `origin + (n + 0.5) * step`, and sees nothing outside the box."""

    x_origin: np.ndarray
    y_origin: np.ndarray
    x_step: np.ndarray
    y_step: np.ndarray
    left: np.ndarray
    top: np.ndarray
    right: np.ndarray
    bottom: np.ndarray
    flipped: np.ndarray


def plan(recipe: Recipe, widths: np.ndarray, heights: np.ndarray, rng: np.random.Generator) -> Plan:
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
    return Plan(
        left + x_cut * x_step, top + y_cut * y_step, x_step, y_step, left, top, left + across, top + down, flipped
    )


class BatchTransform:
    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self._recipe, self._device = recipe, device
        mean, std = (np.broadcast_to(values, 3) for values in (recipe.mean, recipe.std))
        self._constants = torch.tensor([*(1 / (255 * std)), *(-mean / std)], dtype=torch.float32, device=device)

    def __call__(self, images: Images) -> torch.Tensor:
        rng = np.random.default_rng(draws.generator().getrandbits(64))
        return self.following(plan(self._recipe, images.widths, images.heights, rng), images)

    def following(self, planned: Plan, images: Images) -> torch.Tensor:
        shape = self._recipe.shape or (int(images.heights[0]), int(images.widths[0]))
        output = torch.empty((len(images.places), 3, *shape), device=self._device)
        if self._device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1":
            self._with_kernel(planned, images, output)
        else:
            self._one_by_one(planned, images, output)
        return output

    def _with_kernel(self, planned: Plan, images: Images, output: torch.Tensor) -> None:
        tables = (np.ascontiguousarray(images.places, np.int64), np.column_stack(planned).astype(np.float32))
        places, geometry = (to_device(torch.from_numpy(table), self._device) for table in tables)
        try:
            from suite.tasks import kernel

            with torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext():
                kernel.launch(places, geometry, self._constants, output)
        except Exception as error:  # no Triton, no C compiler, or a GPU that it does not know
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise UnsupportedError(f"the Triton kernel for the batch's transform cannot be built ({cause})") from error

    def _one_by_one(self, planned: Plan, images: Images, output: torch.Tensor) -> None:
        height, width = output.shape[2:]
        for index, plan in enumerate(map(Plan._make, zip(*planned, strict=True))):
            box = images.tensor(index)[:, int(plan.top) : int(plan.bottom), int(plan.left) : int(plan.right)]
            size = (round(box.shape[1] / plan.y_step), round(box.shape[2] / plan.x_step))
            top, left = (
                round((plan.y_origin - plan.top) / plan.y_step),
                round((plan.x_origin - plan.left) / plan.x_step),
            )
            resized = interpolate(box[None], size, mode="bilinear", antialias=True)[0]
            image = resized[:, top : top + height, left : left + width]
            output[index] = image.flip(-1) if plan.flipped else image
        output.mul_(self._constants[:3, None, None]).add_(self._constants[3:, None, None])


def to_device(small: torch.Tensor, device: torch.device) -> torch.Tensor:
    """From pinned memory, so that the host does not wait for the step that is running."""
    return small.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else small

"""Reads a torchvision Compose, v1 or v2. Steps are known by name, so that torchvision need not be imported."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import torch

from suite.catalog.recipes import CropKind, Reading, Recipe
from suite.system import references

Step: TypeAlias = Any  # a callable in a Compose. Only `kind` tells which attributes it has

_INTERPOLATIONS = ("bilinear", "bicubic")  # for which PyTorch's kernels give Pillow's pixels
_PILLOW_INTERPOLATIONS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_TO_TENSOR = ("ToImage", "PILToTensor")
_NEED_NO_RESIZING = ("RandomHorizontalFlip", "ToTensor", "ToDtype", "ConvertImageDtype")


class Obstacle(Exception):
    """Something keeps a pipeline off the fast paths. The text says what, in words that follow "because"."""


@dataclass
class Sections:
    """These are a Compose's steps, by what can be done about them. They run in this order, and any may be missing."""

    to_tensor: Step = None  # at the very start, so that the rest works on tensors
    resize: Step = None  # a RandomResizedCrop or a Resize
    cut: Step = None  # a CenterCrop or an unpadded RandomCrop
    flip: Step = None
    between: list[Step] = field(default_factory=list)  # these run as they are
    closing: list[Step] = field(default_factory=list)  # the conversion to floats, and Normalize

    @property
    def normalize(self) -> Step:
        return next((step for step in self.closing if kind(step) == "Normalize"), None)

    @property
    def antialias(self) -> bool:
        return self.to_tensor is None or bool(self.resize.antialias)  # Pillow always antialiases


def run_steps(steps: Sequence[Step], value: object) -> object:
    """Apply the steps in order, as a Compose does."""
    for step in steps:
        value = step(value)
    return value


def kind(step: Step) -> str | None:
    """Return the name of one of torchvision's own transforms. A subclass has none, as it may do anything."""
    step_class: type = type(step)
    return _name_in_torchvision(step_class)


@cache
def _name_in_torchvision(step_class: type) -> str | None:
    return step_class.__name__ if step_class.__module__.startswith("torchvision.transforms.") else None


def steps_of(transform: Step) -> list[Step] | None:
    """Return a Compose's steps, with nested ones laid flat, or None for anything but a Compose."""
    return flattened(transform.transforms) if kind(transform) == "Compose" else None


def flattened(steps: Sequence[Step]) -> list[Step]:
    return [inner for step in steps for inner in steps_of(step) or [step]]


def has_own_steps(transform: Step) -> bool:
    """Tell whether any step is the user's code, which may look at more than the pixels, and may change unseen."""
    if kind(transform) in (None, "Lambda"):
        return True
    return any(map(has_own_steps, getattr(transform, "transforms", ())))


def sections_of(steps: Sequence[Step]) -> Sections:
    sections, rest = Sections(), list(steps)
    if rest and kind(rest[0]) in _TO_TENSOR:
        sections.to_tensor = rest.pop(0)
    if rest and _is_known_resize(rest[0]):
        sections.resize = rest.pop(0)
        if rest and _is_plain_crop(rest[0]):
            sections.cut = rest.pop(0)
    if rest and kind(rest[0]) == "RandomHorizontalFlip":
        sections.flip = rest.pop(0)
    end = _start_of_closing(rest, on_tensors=sections.to_tensor is not None)
    sections.between, sections.closing = rest[:end], rest[end:]
    return sections


def interpolation(step: Step) -> str:
    mode = getattr(step.interpolation, "value", step.interpolation)
    return _PILLOW_INTERPOLATIONS.get(mode, mode)


def sides(size: int | Sequence[int]) -> list[int]:
    """Return a step's size as a list: the shorter side alone, or the height and the width."""
    return [size] if isinstance(size, int) else list(map(int, size))


def _is_known_resize(step: Step) -> bool:
    is_resize = kind(step) == "RandomResizedCrop" or (kind(step) == "Resize" and step.max_size is None)
    return is_resize and interpolation(step) in _INTERPOLATIONS


def only_moves_pixels(step: Step) -> bool:
    """Tell whether the step only crops or flips, and so does the same to a tensor as to Pillow's image."""
    return _is_plain_crop(step) or kind(step) == "RandomHorizontalFlip"


def _is_plain_crop(step: Step) -> bool:
    return kind(step) == "CenterCrop" or (kind(step) == "RandomCrop" and not (step.padding or step.pad_if_needed))


def _start_of_closing(steps: list[Step], on_tensors: bool) -> int:
    """Find where the conversion to floats begins. That is past the last step if they end in an unknown way."""
    end = len(steps)
    if end and kind(steps[end - 1]) == "ToPureTensor":
        end -= 1
    if end and _normalizes_channels(steps[end - 1]):
        end -= 1
    if end and kind(steps[end - 1]) == "ToTensor" and not on_tensors:
        return end - 1
    if not (end and _scales_to_float(steps[end - 1])):
        return len(steps)
    if end > 1 and kind(steps[end - 2]) in _TO_TENSOR:
        return end - 2
    return end - 1


def _normalizes_channels(step: Step) -> bool:
    if kind(step) != "Normalize":
        return False
    return all(tuple(np.shape(values)) in ((), (1,), (3,)) for values in (step.mean, step.std))


def _scales_to_float(step: Step) -> bool:
    scales = kind(step) == "ConvertImageDtype" or (kind(step) == "ToDtype" and step.scale)
    return scales and step.dtype == torch.float32


def recognise(transform: Step) -> Recipe:
    """Express a Compose as a recipe of the image pipeline, which draws crops in its own way."""
    steps = steps_of(transform)
    if steps is None:
        raise Obstacle(f"its transform is {_name(transform)}, not a torchvision Compose")
    sections = sections_of(steps)
    recipe = _geometry(sections) if sections.resize else _without_resizing(sections)
    if sections.flip:
        recipe = replace(recipe, flip=float(sections.flip.p))
    if not sections.closing:  # something follows Normalize, or they convert in a way of their own
        return replace(recipe, between=sections, ends_itself=True)
    normalize = sections.normalize
    mean, std = (_numbers(normalize.mean), _numbers(normalize.std)) if normalize else ((0.0,), (1.0,))
    return replace(recipe, mean=mean, std=std, between=sections if sections.between else None)


def fused(recipe: Recipe) -> Recipe:
    """Express the user's own recipe as a built-in one, if we can read it. Any other stays as it is."""
    try:
        return recognise(references.build(recipe.custom)) if recipe.custom else recipe
    except Obstacle:
        return recipe


def reading_of(recipe: Recipe) -> Reading:
    return reading_of_transform(references.build(recipe.custom)) if recipe.custom else _reading(recipe)


def reading_of_transform(transform: Step) -> Reading:
    try:
        return _reading(recognise(transform))
    except Obstacle as obstacle:
        return Reading(str(obstacle), is_wholly_ours=False)


def _reading(ours: Recipe) -> Reading:
    is_plain = ours.between is None and ours.interpolation == "bilinear" and ours.antialias
    return Reading(None, is_plain, ours.resolution)


def _geometry(sections: Sections) -> Recipe:
    resize, cut = sections.resize, sections.cut
    size = sides(resize.size)
    recipe = Recipe(size=(size[0], size[-1]), interpolation=interpolation(resize), antialias=sections.antialias)
    if kind(resize) == "Resize" and len(size) == 1:
        if cut is None or max(sides(cut.size)) > size[0]:
            raise Obstacle("its Resize is not followed by a CenterCrop or an unpadded RandomCrop within it")
        crop: CropKind = "center" if kind(cut) == "CenterCrop" else "window"
        return replace(recipe, crop=crop, size=(sides(cut.size)[0], sides(cut.size)[-1]), short_side=size[0])
    if cut is not None:  # a recipe has no place for it, so it runs as it is, and the flip after it
        sections.between = [step for step in (cut, sections.flip, *sections.between) if step is not None]
        sections.cut = sections.flip = None
    if kind(resize) == "Resize":
        return replace(recipe, crop="whole")
    return replace(recipe, crop="random", area=tuple(resize.scale), aspect=tuple(resize.ratio))


def _without_resizing(sections: Sections) -> Recipe:
    first = sections.flip or next(iter(sections.between + sections.closing), None)
    if kind(first) in _NEED_NO_RESIZING:
        return Recipe()
    if kind(first) in ("RandomResizedCrop", "Resize") and interpolation(first) not in _INTERPOLATIONS:
        raise Obstacle(f"its {kind(first)} uses {interpolation(first)} interpolation")
    raise Obstacle(f"its transform starts with {_name(first)}, not with a crop or a resize that we know")


def _name(step: Step) -> str:
    return getattr(step, "__name__", type(step).__name__)


def _numbers(values: float | Sequence[float] | torch.Tensor) -> tuple[float, ...]:
    return tuple(torch.as_tensor(values, dtype=torch.float64).reshape(-1).tolist())

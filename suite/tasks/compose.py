"""Reads a torchvision Compose, v1 or v2, as a recipe: its start joins the decoder, and its end moves to the batch."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from suite.system import references
from suite.tasks.recipes import Reading, Recipe

_INTERPOLATIONS = ("bilinear", "bicubic")  # for which PyTorch's kernels give Pillow's pixels


class Obstacle(Exception):
    """What keeps a pipeline on the plain path, in words that follow "because"."""


def recognise(transform: Any) -> Recipe:
    steps = _flattened(transform)
    takes_tensors = bool(steps) and _is(steps[0], "ToImage", "PILToTensor")
    rest = steps[1:] if takes_tensors else steps
    recipe, rest = _start(rest, takes_tensors)
    if rest and _is(rest[0], "RandomHorizontalFlip"):
        recipe, rest = replace(recipe, flip=float(rest[0].p)), rest[1:]
    between, closing = _split_off_the_end(rest, takes_tensors)
    if not closing:  # something follows Normalize, or they convert in a way of their own
        return replace(recipe, between=_Between(rest, [], takes_tensors), ends_itself=True)
    normalize = next((step for step in closing if _is(step, "Normalize")), None)
    mean, std = (_numbers(normalize.mean), _numbers(normalize.std)) if normalize else ((0.0,), (1.0,))
    return replace(recipe, mean=mean, std=std, between=_Between(between, closing, takes_tensors) if between else None)


def fused(recipe: Recipe) -> Recipe:
    """The user's own recipe as ours, if we can read it. Any other stays as it is."""
    try:
        return recognise(references.build(recipe.custom)) if recipe.custom else recipe
    except Obstacle:
        return recipe


def reading_of(recipe: Recipe) -> Reading:
    try:
        ours = recognise(references.build(recipe.custom)) if recipe.custom else recipe
    except Obstacle as obstacle:
        return Reading(str(obstacle), is_wholly_ours=False)
    is_plain = ours.between is None and ours.interpolation == "bilinear" and ours.antialias
    return Reading(None, is_plain, ours.resolution)


def has_own_steps(transform: Any) -> bool:
    """Whether any is the user's code, in which a change between epochs cannot be seen."""
    if not type(transform).__module__.startswith("torchvision.") or _is(transform, "Lambda"):
        return True
    return any(map(has_own_steps, getattr(transform, "transforms", ())))


def without_chance(transform: Any, seed: int) -> Any:
    """A copy that takes the central crop, always flips, and then seeds the rest: for comparing it with our reading."""
    steps = list(map(copy.copy, _flattened(transform)))
    start = len(steps) - len(_start(steps[1:] if _is(steps[0], "ToImage", "PILToTensor") else steps, False)[1])
    for position, step in enumerate(steps[: start + 1]):
        if _is(step, "RandomResizedCrop") and position < start:
            step.scale = (9.0, 9.0)  # no such box fits, which leaves the central one
        elif _is(step, "RandomCrop") and position < start:
            steps[position] = v2.CenterCrop(step.size)
        elif _is(step, "RandomHorizontalFlip") and position == start:
            step.p, start = float(step.p > 0), start + 1
    return v1.Compose([*steps[:start], _Seed(seed), *steps[start:]])


class _Seed:
    def __init__(self, seed: int) -> None:
        self._seed = seed

    def __call__(self, image: Any) -> Any:
        torch.default_generator.manual_seed(self._seed)
        return image


class _Between:
    """Runs the user's steps as they are, on the kind of image that they would have had."""

    def __init__(self, steps: Sequence[Any], closing: Sequence[Any], takes_tensors: bool) -> None:
        self._steps, self._closing, self._takes_tensors = steps, closing, takes_tensors

    def __call__(self, pixels: torch.Tensor) -> Any:
        image = v2.functional.to_image(pixels) if self._takes_tensors else v2.functional.to_pil_image(pixels)
        for step in self._steps:
            image = step(image)
        if not self._closing:
            return image
        converted = v2.functional.to_image(image).as_subclass(torch.Tensor)
        return converted if converted.dtype == torch.uint8 else v1.Compose(self._closing)(image)


def _flattened(transform: Any) -> list[Any]:
    if not _is(transform, "Compose"):
        raise Obstacle(f"its transform is {_name(transform)}, not a torchvision Compose")
    nested = (_flattened(step) if _is(step, "Compose") else [step] for step in transform.transforms)
    return [step for steps in nested for step in steps]


def _start(steps: list[Any], takes_tensors: bool) -> tuple[Recipe, list[Any]]:
    padded: list[Any] = [*steps, None, None]
    first, second = padded[:2]
    if _is(first, "RandomResizedCrop"):
        resampling = _resampling(first, takes_tensors)
        recipe = Recipe(
            "random", size=_pair(first.size), area=tuple(first.scale), aspect=tuple(first.ratio), **resampling
        )
        return recipe, steps[1:]
    if _is(first, "Resize") and first.max_size is None:
        size = [first.size] if isinstance(first.size, int) else first.size
        resampling = _resampling(first, takes_tensors)
        if len(size) == 2:
            return Recipe("whole", size=_pair(size), **resampling), steps[1:]
        cuts = _is(second, "CenterCrop") or (_is(second, "RandomCrop") and not (second.padding or second.pad_if_needed))
        if cuts and max(_pair(second.size)) <= size[0]:
            crop: Any = "center" if _is(second, "CenterCrop") else "window"
            return Recipe(crop, size=_pair(second.size), short_side=size[0], **resampling), steps[2:]
        raise Obstacle("its Resize is not followed by a CenterCrop or an unpadded RandomCrop within it")
    if _is(first, "RandomHorizontalFlip", "ToTensor", "ToDtype", "ConvertImageDtype"):
        return Recipe(), steps
    raise Obstacle(f"its transform starts with {_name(first)}, not with a crop or a resize that we know")


def _resampling(step: Any, takes_tensors: bool) -> dict[str, Any]:
    mode = getattr(step.interpolation, "value", step.interpolation)
    mode = {2: "bilinear", 3: "bicubic"}.get(mode, mode)  # Pillow's numbers
    if mode not in _INTERPOLATIONS:
        raise Obstacle(f"its {type(step).__name__} uses {mode} interpolation")
    return {"interpolation": mode, "antialias": not takes_tensors or bool(step.antialias)}  # Pillow always antialiases


def _split_off_the_end(steps: list[Any], takes_tensors: bool) -> tuple[list[Any], list[Any]]:
    """The steps before the closing conversion and Normalize, and those themselves; none if it ends otherwise."""
    end = len(steps)
    for optional in ("ToPureTensor", "Normalize"):
        if end and _is(steps[end - 1], optional):
            end -= 1
    if end and _is(steps[end - 1], "ToTensor") and not takes_tensors:
        return steps[: end - 1], steps[end - 1 :]
    if not (end and _scales_to_float(steps[end - 1])):
        return steps, []
    if end > 1 and _is(steps[end - 2], "ToImage", "PILToTensor"):
        end -= 1
    return steps[: end - 1], steps[end - 1 :]


def _scales_to_float(step: Any) -> bool:
    scales = _is(step, "ConvertImageDtype") or (_is(step, "ToDtype") and step.scale)
    return scales and step.dtype == torch.float32


def _is(step: Any, *names: str) -> bool:
    """A subclass may do anything."""
    return any(type(step) is getattr(package, name, None) for package in (v1, v2) for name in names)


def _name(step: Any) -> str:
    return getattr(step, "__name__", type(step).__name__)


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (int(size[0]), int(size[-1]))


def _numbers(values: Any) -> tuple[float, ...]:
    return tuple(torch.as_tensor(values, dtype=torch.float64).reshape(-1).tolist())

"""Remembers what the known fixed steps at the start of a Compose make, and runs the other steps as ever."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from PIL import Image

from suite.caching import hooks, keys
from suite.caching.call import Call
from suite.transforms import compose

_TORCHVISION_SHRINKING = ("Resize", "CenterCrop")
_TORCHVISION_FIXED = (*_TORCHVISION_SHRINKING, "Grayscale", "RGB", "Pad", "ToImage", "PILToTensor", "ToPILImage")
_MONAI_FIXED = re.compile(  # each also for dictionaries
    "(LoadImage|EnsureChannelFirst|EnsureType|Orientation|Spacing|Resize|CropForeground|CenterSpatialCrop|SpatialCrop"
    "|SpatialPad|BorderPad|DivisiblePad|ResizeWithPadOrCrop|ScaleIntensity|ScaleIntensityRange|NormalizeIntensity"
    "|ScaleIntensityRangePercentiles|ThresholdIntensity|GaussianSmooth|CastToType|ToTensor|SqueezeDim|Transpose)d?"
)
_SINGLE_FILES = (".nii", ".nii.gz", ".npy", ".npz", ".png", ".jpg", ".jpeg", ".bmp")  # others may name more files


def torchvision(call: Call, whole: Any, /, *inputs: Any, **kwargs: Any) -> Any:
    steps = compose.flattened(whole.transforms)
    if len(inputs) != 1 or kwargs or not steps:
        return call.real(whole, *inputs, **kwargs)
    (value,), fixed = inputs, list(takewhile(lambda step: compose.kind(step) in _TORCHVISION_FIXED, steps))
    while fixed and compose.kind(fixed[-1]) not in _TORCHVISION_SHRINKING:
        fixed.pop()  # it is cheap, and its result no smaller
    if fixed:
        if isinstance(value, Image.Image):
            value.load()
        value = call.remember((fixed, value), lambda: compose.run_steps(fixed, inputs[0]))
    return _rest(steps[len(fixed) :], lambda: call.run_steps(steps[len(fixed) :], value))


def _rest(steps: Sequence[Any], run: Callable[[], Any]) -> Any:
    """Nothing recurs after a random step, so the calls that follow one are not looked at."""
    is_random = bool(steps) and type(steps[0]).__name__.startswith("Rand")
    return hooks.run(run, None) if is_random else run()


def monai(call: Call, /, *args: Any, **kwargs: Any) -> Any:
    options = inspect.signature(call.real).bind(*args, **kwargs).arguments
    data, steps = options.pop("data"), options.pop("transforms")
    fixed = list(takewhile(_is_fixed_in_monai, steps[: options.get("end")]))
    if not fixed or options.get("start") or options.get("lazy") is not False or options.get("threading"):
        return call.real(*args, **kwargs)
    objects: list[Any] = []
    settings = keys.digest((fixed, options, sys.modules["monai.data"].get_track_meta()), objects)
    ids = list(map(id, objects))

    def run_fixed() -> Any:
        return call.real(data, steps, **options | {"end": len(fixed)}), ids

    opened, their_ids = call.remember((settings or NotImplemented, _with_files(data)), run_fixed)
    if their_ids != ids:
        _renumber(opened, dict(zip(their_ids, ids, strict=True)))
    return _rest(steps[len(fixed) :], lambda: call.real(opened, steps, **options | {"start": len(fixed)}))


def _is_fixed_in_monai(step: Any) -> bool:
    return type(step).__module__.startswith("monai.transforms.") and bool(_MONAI_FIXED.fullmatch(type(step).__name__))


def _with_files(data: Any) -> object:
    """Any text in the data may be a path that a step loads."""
    if type(data) is dict:
        return {name: _with_files(value) for name, value in data.items()}
    if type(data) in (list, tuple):
        return type(data)(map(_with_files, data))
    if isinstance(data, (str, os.PathLike)) and os.path.exists(path := os.path.expanduser(data)):
        return (data, keys.File(path)) if path.lower().endswith(_SINGLE_FILES) else NotImplemented
    return data


def _renumber(value: Any, ids: dict[int, int]) -> None:
    """MONAI notes the `id` of each step that it applies, and inverts only a step that has the same."""
    if isinstance(value, dict) and "class" in value and value.get("id") in ids:
        value["id"] = ids[value["id"]]
    is_container = isinstance(value, (dict, list, tuple))
    parts = value if is_container else getattr(value, "applied_operations", ())
    for part in parts.values() if isinstance(parts, dict) else parts:
        _renumber(part, ids)

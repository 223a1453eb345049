"""Decides where batches are finished when no Trainer says, and warns wherever that wastes a GPU's pipeline."""

import warnings

import torch

from suite.catalog.knobs import DECODER, DEVICE, NORMALIZE, STORAGE
from suite.catalog.recipes import Recipe
from suite.values.spec import Settings

_REMEDY = 'Ask for batches("cuda"), or under Fabric for batches(fabric.device).'


def needs_gpu(settings: Settings) -> str | None:
    """Names the setting, if any, that takes the recipe away from the workers and gives it to the GPU."""
    if STORAGE.of(settings) == DEVICE:
        return f"{STORAGE.name}={DEVICE}"
    return f"{DECODER.name}=nvjpeg" if DECODER.of(settings) == "nvjpeg" else None


def warn_if_on_one_thread(settings: Settings, device: torch.device) -> None:
    setting = needs_gpu(settings)
    if setting and device.type == "cpu":
        remedy = _REMEDY if torch.cuda.device_count() else "This machine has no GPU: tune again on it."
        warnings.warn(f"{setting} is meant for a GPU, and now runs on one CPU thread. {remedy}", stacklevel=2)


def warn_if_beside_a_gpu(settings: Settings, recipe: Recipe) -> None:
    """Warns of batches that stay on the CPU only because no device was named."""
    normalises_batches = NORMALIZE.of(settings) == NORMALIZE.default and not recipe.is_opaque
    if normalises_batches and not needs_gpu(settings) and torch.cuda.device_count():
        warnings.warn(
            f"No device was named, so each batch is normalised on the CPU. A study does that on the GPU. {_REMEDY}",
            stacklevel=3,
        )

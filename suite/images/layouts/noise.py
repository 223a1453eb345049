"""Generates RANDOM, the dataset of the published study, which is seeded noise JPEGs in 20 classes."""

import re
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from suite.system import cache, files, progress
from suite.system.machine import usable_cpus
from suite.values.errors import InputError, unknown

CLASSES = 20
_DEFAULTS = {"count": 2000, "size": 256}


def is_named_by(text: str) -> bool:
    return text == "random" or text.startswith("random:")


def generate(text: str) -> Path:
    """Return the folder for `random` or `random:count=5000,size=128`, and write it if need be."""
    shape = dict(_DEFAULTS)
    for part in filter(None, text.partition(":")[2].split(",")):
        match = re.fullmatch(r"\s*(\w+)=([1-9]\d*)\s*", part)
        if not match:
            raise InputError(f"Cannot read '{text}'. Write it as random:count=5000,size=128, with positive numbers.")
        if match[1] not in shape:
            raise unknown("property of random", match[1], shape)
        shape[match[1]] = int(match[2])
    return cache.entry("generated", "random", shape, partial(_write, shape["count"], shape["size"]), about=text)


def _write(count: int, size: int, folder: Path) -> None:
    total = count + count // 9  # the study's split: 45,000 to train, 5,000 to validate

    def write_one(index: int) -> None:
        file = folder / ("train" if index < count else "val") / f"{index % CLASSES:02}" / f"{index:07}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(index).integers(0, 256, (size, size, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(file)

    for _ in progress.track(files.in_threads(write_one, range(total), usable_cpus()), "Generating noise images", total):
        pass

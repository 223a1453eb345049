"""Writes the format of `storage=shrunk`, a copy of each image just large enough for the recipe's smallest crop."""

import io
import math
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from suite.data import images
from suite.data.manifest import Manifest
from suite.system import progress
from suite.system.forks import in_processes

WORTH_IT = 0.75  # of the sides: an image that would stay larger than this keeps its own bytes
_QUALITY = 92


def write(manifest: Manifest, folder: Path, scale_for: Callable[[int, int], float]) -> None:
    def write_image(id: int) -> None:
        width, height, data = int(manifest.widths[id]), int(manifest.heights[id]), manifest.data(id)
        scale = scale_for(width, height)
        if scale < WORTH_IT:
            size = (math.ceil(width * scale), math.ceil(height * scale))
            shrunk = images.decode(data, at_least=size).resize(size, Image.Resampling.BICUBIC)
            shrunk.save(encoded := io.BytesIO(), "JPEG", quality=_QUALITY)
            data = encoded.getvalue()
        (folder / str(id)).write_bytes(data)

    for _ in progress.track(in_processes(write_image, range(len(manifest))), "Shrinking images", len(manifest)):
        pass

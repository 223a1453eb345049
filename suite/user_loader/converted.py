"""Turns the user's ImageFolder into image data: listed, checked and perhaps converted. This imports Lightning."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from suite.catalog import knobs
from suite.catalog.library import Library
from suite.catalog.recipes import Recipe
from suite.images import datamodule
from suite.images.dataset.formats import PixelFile
from suite.images.dataset.manifest import Manifest
from suite.transforms import decoders
from suite.user_loader.image_folder import FilePath, Folder
from suite.values.spec import Settings


def datamodule_over(
    folder: Folder, library: Library, settings: Settings, manifest: Manifest | None = None, seed: int = 0
) -> Any:
    """Builds a library's DataModule over the folder's files. Without a `manifest`, they are listed and checked."""
    recipe = Recipe(custom=folder.dataset.transform)
    images = datamodule.Images({"train": manifest or folder.listing()}, recipe, seed=seed % 2**31)
    image_settings = {name: value for name, value in settings.items() if name not in knobs.SHORTCUT_NAMES}
    return datamodule.build(library, image_settings, images)


class ConvertedCopy:
    """Finds what `storage=decoded` or `shrunk` has written, by each source file's path."""

    def __init__(self, manifest: Manifest, folder: str, storage: str) -> None:
        self.manifest, self.folder = manifest, folder
        self._pixels = PixelFile(Path(folder)) if storage == knobs.DECODED else None
        usable = np.setdiff1d(np.arange(len(manifest)), deep_images(manifest))
        paths = np.array([os.fsencode(manifest.path(id)) for id in usable], bytes)
        order = np.argsort(paths)
        self._paths, self._ids = paths[order], usable[order]  # not a dict, which each worker would come to copy

    def id_of(self, path: FilePath) -> int | None:
        wanted = os.fsencode(os.path.abspath(path))
        place = self._paths.searchsorted(wanted)
        return int(self._ids[place]) if place < len(self._paths) and self._paths[place] == wanted else None

    def stored(self, id: int) -> decoders.Stored:
        return Path(self.folder, str(id)).read_bytes() if self._pixels is None else self._pixels[id]


def deep_images(manifest: Manifest) -> list[int]:
    """Returns the ids of images with more than 8 bits, which an ImageFolder clips and the image pipeline scales."""

    def is_deep(id: int) -> bool:
        with Image.open(manifest.path(id)) as image:
            return image.mode.startswith("I")

    return list(filter(is_deep, np.flatnonzero(~manifest.plain).tolist()))

"""Reads an ImageFolder's samples for less: it decodes only the crop, or takes the pixels from a converted copy."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from suite.catalog import knobs
from suite.catalog.recipes import Box
from suite.transforms import compose, decoders, fusion
from suite.user_loader.aliases import Key
from suite.user_loader.image_folder import FilePath, Folder
from suite.values.spec import Settings

if TYPE_CHECKING:
    from suite.user_loader.converted import ConvertedCopy

Transform = Callable[[Image.Image], object]


class FolderSamples:
    """Reads in an ImageFolder's place. A file that our decoders decline goes to the folder's own `loader`."""

    def __init__(self, folder: Folder, settings: Settings, copy: "ConvertedCopy | None", converts: bool) -> None:
        """Unless this `converts` the images to floats, `fusion.collate` has to."""
        self._folder, self._copy, self._converts = folder, copy, converts
        self._decoder, self._downscales = knobs.DECODER.of(settings), knobs.DOWNSCALE.of(settings)

    def __getitem__(self, key: Key) -> tuple[object, object]:
        dataset, (path, target) = self._folder.dataset, self._folder.sample(key)
        image = self._transformed(path, dataset.transform)
        if dataset.target_transform is not None:
            target = dataset.target_transform(target)
        return fusion.finished(image) if self._converts else image, target

    def _transformed(self, path: FilePath, transform: Transform | None) -> object:
        id = self._copy.id_of(path) if self._copy else None
        sections = compose.sections_of(compose.steps_of(transform) or [])
        if not sections.resize:
            image = self._whole(path, id, transform)
            return image if transform is None else transform(image)
        crop = fusion.Crop(sections.resize)
        pixels = self._of_file(path, crop) if id is None else self._of_copy(id, crop)
        if pixels is None:
            pixels = crop.of_image(self._folder.dataset.loader(path))
        return fusion.after_decoding(pixels, crop, sections, lambda: _metadata(path))

    def _whole(self, path: FilePath, id: int | None, transform: Transform | None) -> Image.Image:
        stored = self._copy.stored(id) if self._copy and id is not None else None
        if not isinstance(stored, np.ndarray):
            return self._folder.dataset.loader(path)
        image = Image.fromarray(stored)
        if compose.has_own_steps(transform):
            image.info = _metadata(path)
        return image

    def _of_file(self, path: FilePath, crop: fusion.Crop) -> torch.Tensor | None:
        if self._decoder == knobs.STOCK_PIPELINE[knobs.DECODER.name]:
            return None
        with open(path, "rb") as file:
            return self._decode(file.read(), crop, crop.box)

    def _of_copy(self, id: int, crop: fusion.Crop) -> torch.Tensor | None:
        """Draws the box for the source file's size, as the user's transform would, and scales it to the copy's."""
        assert self._copy
        full_width, full_height = int(self._copy.manifest.widths[id]), int(self._copy.manifest.heights[id])
        left, top, width, height = crop.box(full_width, full_height)

        def scaled_box(stored_width: int, stored_height: int) -> Box:
            x, across = _scaled(left, width, stored_width, full_width)
            y, down = _scaled(top, height, stored_height, full_height)
            return x, y, across, down

        stored = self._copy.stored(id)
        pixels = self._decode(stored, crop, scaled_box)
        if pixels is None and isinstance(stored, bytes) and stored.startswith(decoders.JPEG):
            return decoders.cut_box(decoders.reference_pixels(stored), scaled_box)
        return pixels

    def _decode(
        self, stored: decoders.Stored, crop: fusion.Crop, choose_box: Callable[[int, int], Box]
    ) -> torch.Tensor | None:
        needed = (lambda width, height: crop.resized()) if self._downscales else None
        return decoders.decode_box(stored, self._decoder, choose_box, needed)


def _scaled(start: int, length: int, stored: int, full: int) -> tuple[int, int]:
    first = min(round(start * stored / full), stored - 1)
    return first, max(1, round((start + length) * stored / full) - first)


def _metadata(path: FilePath) -> dict[Any, Any]:
    with Image.open(path) as image:
        return image.info

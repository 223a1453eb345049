"""The listing of images that are packed, many to a file."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from suite.data import files, images
from suite.data.file_systems import Version
from suite.data.listing import Listing
from suite.data.packings import BLOCK, Packing, by_block
from suite.data.targets import Columns
from suite.values.errors import InputError
from suite.values.spec import Json, digest

_LEAST_BLOCKS = 8  # that a sample comes from, if there are so many
_MOST_REQUESTS = 8  # at once, as each holds a large part of a file in memory
_GROWTH = 1.2  # of what is taken from each block, until the blocks give enough


@dataclass(kw_only=True)
class PackedListing(Listing):
    """It is known by its files, not by its samples, so that a part of it has the fingerprint of the whole."""

    packed: Packing
    places: np.ndarray  # in stored order
    split: str
    versions: dict[str, Version]  # of each file
    listed_share: float = 1.0
    selection: str = ""  # differs with what `keeping` has left out

    @property
    def packing(self) -> str:
        return self.packed.format

    @property
    def share(self) -> float:
        return self.listed_share

    def image_files(self) -> list[str]:
        return []

    def keeping(self, kept: Sequence[bool]) -> Listing:
        fewer = super().keeping(kept)
        assert isinstance(fewer, PackedListing)
        selection = digest(self.selection, np.packbits(kept).tobytes().hex())
        return replace(fewer, places=self.places[np.array(kept)], selection=selection)

    def choose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The first samples of a few blocks. Scattered ones could be reached only by reading all the rest."""
        starts = np.flatnonzero(np.diff(self.places[:, BLOCK], prepend=-1))
        lengths, order = np.diff(starts, append=len(self)), rng.permutation(len(starts))
        most = math.ceil(count / _LEAST_BLOCKS)
        while np.minimum(lengths, most).sum() < count:
            most = math.ceil(_GROWTH * most)
        taken = (range(starts[block], starts[block] + min(most, lengths[block])) for block in order)
        return np.sort(np.fromiter(chain.from_iterable(taken), np.int64, count))

    def inspections(self, chosen: np.ndarray) -> Iterator[images.Inspection]:
        blocks = by_block(self.places[chosen])
        return chain.from_iterable(self.file_system.decode_each(self._inspect_block, blocks, _MOST_REQUESTS))

    def _inspect_block(self, places: np.ndarray) -> list[images.Inspection]:
        file = self.packed.file(places[0, BLOCK])
        try:
            with self.file_system.explained(file):
                return [images.inspect(io.BytesIO(data))._replace(size=len(data)) for data in self.packed.read(places)]
        except InputError:
            raise
        except Exception as error:  # zlib and Arrow each have their own
            raise InputError(f"{file} is damaged ({error}). Fetch it again, or move it away.") from None

    def for_manifest(self, kept: np.ndarray) -> tuple[Columns, Json]:
        return {"places": self.places[kept]}, {"packing": asdict(self.packed)}

    def has_changed(self, index: int) -> bool:
        block = self.places[index, BLOCK]
        name, _ = self.packed.blocks[block]
        return files.size_now(self.packed.file(block)) != self.versions[name].size

    @cached_property
    def content_key(self) -> str:
        return digest(self.split, self.selection, {name: size for name, (size, _) in self.versions.items()})

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.root, self.content_key, self.versions)

    @property
    def manifest_key(self) -> str:
        return digest(self.fingerprint, len(self), self.classes)

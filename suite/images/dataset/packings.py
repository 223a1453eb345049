"""Reads images out of the large files that hold many: tar shards and Parquet."""

import gzip
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from suite.catalog.library import PARQUET, TAR
from suite.system import files

COMPRESSED_TAR = "compressed tar"
# A sample's place is a row of four numbers. In a tar, START is where the image's header begins, and DATA and SIZE
# give its bytes. In Parquet, START is its row in the row group.
BLOCK, START, DATA, SIZE = range(4)
_LONGEST_STRETCH = 32  # samples: long enough to read in sequence, and short enough to mix a sorted shard
_LEAST_STRETCHES = 256  # so that a small dataset is mixed too
_ROWS_AT_ONCE = 64
_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class Packing:
    """This says which large files hold a dataset's images, and reads the images out of them."""

    format: str
    root: str
    blocks: list[tuple[str, int]]  # what is read from its start: a file and, in Parquet, one of its row groups
    column: str = ""

    def file(self, block: int) -> str:
        return os.path.join(self.root, self.blocks[block][0])

    def read(self, places: np.ndarray) -> Iterator[bytes]:
        """Yield the images at these places, which must be in stored order."""
        read_block = self._rows if self.format == PARQUET else self._members
        for in_one_block in by_block(places):
            yield from read_block(in_one_block)

    def stretches(self, places: np.ndarray) -> np.ndarray:
        """Number the run in which each of these places is read. They are in stored order; runs are shuffled."""
        begins = np.diff(places[:, BLOCK], prepend=places[0, BLOCK]) != 0
        if self.format == TAR:
            length = int(np.clip(len(places) // _LEAST_STRETCHES, 1, _LONGEST_STRETCH))
            begins[length::length] = True
        return np.cumsum(begins)

    def _members(self, places: np.ndarray) -> Iterator[bytes]:
        with files.opened(self.file(places[0, BLOCK])) as opened:
            shard = gzip.GzipFile(fileobj=opened) if self.format == COMPRESSED_TAR else opened
            for start, size in places[:, [DATA, SIZE]].tolist():
                shard.seek(start)
                yield shard.read(size)

    def _rows(self, places: np.ndarray) -> Iterator[bytes]:
        import pyarrow.parquet

        block, rows, first = places[0, BLOCK], places[:, START], 0
        with files.opened(self.file(block)) as opened:
            # With a buffer it reads page by page. One row group may hold the whole dataset.
            table = pyarrow.parquet.ParquetFile(opened, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            for batch in table.iter_batches(_ROWS_AT_ONCE, [self.blocks[block][1]], [self.column], use_threads=False):
                cells, (start, stop) = batch.column(0), np.searchsorted(rows, [first, first + len(batch)])
                for row in rows[start:stop].tolist():
                    cell = cells[row - first].as_py()
                    yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""
                first += len(batch)
                if stop == len(rows):
                    return


def by_block(places: np.ndarray) -> list[np.ndarray]:
    return np.split(places, np.flatnonzero(np.diff(places[:, BLOCK])) + 1)

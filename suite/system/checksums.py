"""Tells whether the files of a cache entry are still what was written, at a cost that does not grow with their size."""

import os
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from suite.system.machine import usable_cpus

_CHUNK = 1 << 20
_SPOT_BYTES, _MOST_SPOTS = 16 << 20, 256


class File(NamedTuple):
    name: str
    size: int
    written: int
    sums: list[int]  # a CRC-32 for each chunk


def record(folder: Path, written: Iterable[Path]) -> list[File]:
    states = [(str(file.relative_to(folder)), file.stat()) for file in written]
    chunks = [(name, start) for name, state in states for start in range(0, state.st_size, _CHUNK)]
    sums = iter(_sums(folder, chunks))
    return [
        File(name, state.st_size, state.st_mtime_ns, [next(sums) for _ in range(0, state.st_size, _CHUNK)])
        for name, state in states
    ]


def verify(folder: Path, files: list[File]) -> tuple[str | None, list[File]]:
    """Return what is wrong, if anything, and the record with the files' present times.

    It reads every file that has been written to or copied since, and spots of the others.
    """
    now = []
    touched: dict[tuple[str, int], int] = {}
    others: dict[tuple[str, int], int] = {}
    for file in files:
        try:
            state = os.stat(f"{folder}/{file.name}")
        except OSError:
            return f"{file.name} is missing", files
        if state.st_size != file.size:
            return f"{file.name} has {state.st_size:,} of its {file.size:,} bytes", files
        now.append(file._replace(written=state.st_mtime_ns))
        chunks = {(file.name, number * _CHUNK): checksum for number, checksum in enumerate(file.sums)}
        (others if state.st_mtime_ns == file.written else touched).update(chunks)
    stride = 1 + max(sum(file.size for file in files) // _SPOT_BYTES, len(others) // _MOST_SPOTS)
    expected = touched | dict(list(others.items())[::stride])
    for chunk, found in zip(expected, _sums(folder, list(expected)), strict=True):
        if found != expected[chunk]:
            return f"the content of {chunk[0]} has changed", files
    return None, now


def _sums(folder: Path, chunks: list[tuple[str, int]]) -> list[int]:
    def of_part(part: list[tuple[str, int]]) -> list[int]:
        sums = []
        for name, start in part:
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                sums.append(zlib.crc32(os.pread(file.fileno(), _CHUNK, start)))
        return sums

    with ThreadPoolExecutor(min(16, usable_cpus())) as pool:
        parts = pool.map(of_part, [chunks[start : start + 64] for start in range(0, len(chunks), 64)])
        return [checksum for part in parts for checksum in part]

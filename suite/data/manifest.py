"""A checked, ordered selection of a dataset. A sample's id is its position here."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from suite import cache, progress
from suite.data import images
from suite.data.listing import Listing, skipped_file
from suite.errors import InputError
from suite.machine import usable_cpus


class Record(NamedTuple):
    id: int
    data: bytes
    target: int | bytes  # a label, or packed boxes


class Manifest:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        facts = cache.read_json(folder / "manifest.json")
        self.root: str = facts["root"]
        self.classes: list[str] = facts["classes"]
        self.skipped: list[dict[str, str]] = facts["skipped"]
        # Arrays, not lists: counting references to a million strings would copy them into every worker.
        with np.load(folder / "columns.npz") as columns:
            self._paths, self.targets, self.sizes = columns["paths"], columns["targets"], columns["sizes"]
            self.widths, self.heights, self.plain = columns["widths"], columns["heights"], columns["plain"]

    def __reduce__(self) -> tuple[type[Manifest], tuple[Path]]:
        return Manifest, (self.folder,)

    def __len__(self) -> int:
        return len(self.targets)

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Record:
        with open(self.path(index), "rb", buffering=0) as file:
            return Record(index, file.read(), self.target(index))

    def target(self, index: int) -> int | bytes:
        return int(self.targets[index])

    def path(self, index: int) -> str:
        return os.path.join(self.root, os.fsdecode(self._paths[index]))

    @property
    def fingerprint(self) -> str:
        return self.folder.parent.name


def select(listing: Listing, limit: int | None = None, seed: int = 0, *, mix: bool = True) -> Manifest:
    """The readable files among a stratified sample of `limit`, or among all.

    With `mix` they are put in a random order, so that no format's shards hold a single class.
    """
    if limit is None or limit >= len(listing):
        limit, seed = len(listing), 0  # whatever the seed, one conversion serves the whole dataset
    key = [listing.fingerprint, limit, seed, mix]
    build = partial(_write, listing, limit, seed, mix)
    manifest = Manifest(cache.entry("manifests", "manifest", key, build, about=str(listing.root)))
    if not len(manifest):
        first = manifest.skipped[0]
        raise InputError(
            f"No image in {listing.root} can be read ({first['path']}: {first['reason']}). Check the files."
        )
    return manifest


def stratified(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` positions, with each class in proportion."""
    by_class = np.lexsort((rng.random(len(labels)), labels))
    return by_class[((np.arange(count) + rng.random()) * len(labels) / count).astype(np.int64)]


def _write(listing: Listing, limit: int, seed: int, mix: bool, folder: Path) -> None:
    rng = np.random.default_rng(seed)
    labels = np.asarray(listing.labels)
    chosen = np.sort(stratified(labels, limit, rng))
    paths = [os.path.join(listing.root, listing.paths[index]) for index in chosen]
    found = list(progress.track(_inspect(paths), "Checking images", limit))
    good = np.flatnonzero([image.problem is None for image in found])
    if mix:
        rng.shuffle(good)
    np.savez(
        folder / "columns.npz",
        paths=np.array([os.fsencode(listing.paths[index]) for index in chosen[good]], dtype=bytes),
        targets=labels[chosen[good]],
        sizes=np.asarray(listing.sizes)[chosen[good]],
        widths=np.array([image.width for image in found])[good],
        heights=np.array([image.height for image in found])[good],
        plain=np.array([image.plain for image in found])[good],
    )
    skipped = [skipped_file(path, image.problem) for path, image in zip(paths, found, strict=True) if image.problem]
    facts = {"root": str(listing.root), "classes": listing.classes, "skipped": skipped}
    (folder / "manifest.json").write_text(json.dumps(facts))


def _inspect(paths: list[str], chunk: int = 4096) -> Iterator[images.Inspection]:
    with ThreadPoolExecutor(min(32, 2 * usable_cpus())) as pool:
        for start in range(0, len(paths), chunk):  # `map` alone would queue a million futures
            yield from pool.map(images.inspect, paths[start : start + chunk])

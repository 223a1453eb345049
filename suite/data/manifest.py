"""A checked, ordered selection of a dataset. A sample's id is its position here."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from suite.data import files, images, remote
from suite.data.listing import Listing, skipped_file
from suite.data.targets import TARGETS
from suite.system import cache, progress
from suite.system.forks import in_processes
from suite.values.errors import InputError
from suite.values.spec import Json, digest

_REMOTE_READERS = 32
_SAMPLES_TRIED = 20


class Record(NamedTuple):
    id: int
    data: bytes
    target: int | str  # see `Targets.encoded`


class Manifest:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        facts = cache.read_json(folder / "manifest.json")
        self.root: str = facts["root"]
        self.classes: list[str] = facts["classes"]
        self.skipped: list[dict[str, str]] = facts["skipped"]
        self.content_key: str = facts["content_key"]  # equal for the same selection of a copy of the dataset
        # Arrays, not lists: counting references to a million strings would copy them into every worker.
        with np.load(folder / "columns.npz") as columns:
            self._paths, self.sizes = columns["paths"], columns["sizes"]
            self.widths, self.heights, self.plain = columns["widths"], columns["heights"], columns["plain"]
            self.targets = TARGETS[_target_kind(facts)](columns)

    def __reduce__(self) -> tuple[type[Manifest], tuple[Path]]:
        return Manifest, (self.folder,)

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Record]:
        if remote.is_remote(self.root):
            return files.in_threads(self.__getitem__, range(len(self)), _REMOTE_READERS)
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Record:
        return Record(index, files.read(self.path(index)), self.targets.encoded(index))

    def ids_with(self, labels: Collection[int]) -> np.ndarray:
        """The samples that show one of these labels. With no labels, all."""
        return self.targets.ids_with(labels) if labels else np.arange(len(self))

    def ids_of(self, paths: Sequence[str]) -> np.ndarray:
        """As a listing has them. All must be here."""
        by_path = np.argsort(self._paths)
        return by_path[np.searchsorted(self._paths, np.array(list(map(os.fsencode, paths)), bytes), sorter=by_path)]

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
    manifest = Manifest(cache.entry("manifests", "manifest", key, build, about=listing.root))
    if not len(manifest):
        first = manifest.skipped[0]
        raise InputError(
            f"No image in {listing.root} can be read ({first['path']}: {first['reason']}). Check the files."
        )
    return manifest


def stratified(labels: np.ndarray, sizes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` positions, with each class in proportion.

    Large files are slow, so of several such samples this is the one whose mean size is nearest to the dataset's.
    """
    by_class = np.lexsort((rng.random(len(labels)), labels))
    offsets = rng.random(_SAMPLES_TRIED if count < len(labels) else 1)
    samples = (by_class[((np.arange(count) + offset) * len(labels) / count).astype(np.int64)] for offset in offsets)
    mean = sizes.mean()
    return min(samples, key=lambda sample: abs(sizes[sample].mean() - mean))


def _write(listing: Listing, limit: int, seed: int, mix: bool, folder: Path) -> None:
    rng = np.random.default_rng(seed)
    labels = np.asarray(listing.labels)
    chosen = np.sort(stratified(labels, np.asarray(listing.sizes), limit, rng))
    paths = [os.path.join(listing.root, listing.paths[index]) for index in chosen]
    opened = files.in_threads(_inspect, paths, _REMOTE_READERS) if listing.is_remote else in_processes(_inspect, paths)
    found = list(progress.track(opened, "Checking images", limit))
    good = np.flatnonzero([image.problem is None for image in found])
    if mix:
        rng.shuffle(good)
    kept = [listing.paths[index] for index in chosen[good]]
    np.savez(
        folder / "columns.npz",
        allow_pickle=False,
        paths=np.array(list(map(os.fsencode, kept)), dtype=bytes),
        targets=labels[chosen[good]],
        sizes=np.asarray(listing.sizes)[chosen[good]],
        widths=np.array([image.width for image in found])[good],
        heights=np.array([image.height for image in found])[good],
        plain=np.array([image.plain for image in found])[good],
        **listing.annotations.columns(kept, [found[index] for index in good]),
    )
    skipped = [skipped_file(path, image.problem) for path, image in zip(paths, found, strict=True) if image.problem]
    facts = {"root": listing.root, "classes": listing.classes, "skipped": skipped, "targets": listing.annotations.kind}
    content_key = digest(listing.content_key, limit, seed, mix, len(good))
    (folder / "manifest.json").write_text(json.dumps(facts | {"content_key": content_key}))


def _inspect(path: str) -> images.Inspection:
    if not remote.is_remote(path):
        return images.inspect(path)
    with remote.explained(path):  # a lost server must not pass for a damaged file
        return images.inspect(io.BytesIO(files.read(path)))


def _target_kind(facts: Json) -> str:
    if "has_boxes" in facts:  # as version 0.1 wrote it
        return "boxes" if facts["has_boxes"] else "labels"
    return facts["targets"]

"""A checked, ordered selection of a dataset. A sample's id is its position here."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from suite import cache, progress
from suite.data import files, images, remote
from suite.data.listing import Listing, skipped_file
from suite.errors import InputError
from suite.machine import usable_cpus
from suite.spec import digest

_REMOTE_READERS = 32
_LEAST_BOX = 1e-4  # of the image's side; detectors refuse a box without area


class Record(NamedTuple):
    id: int
    data: bytes
    target: int | str  # a label or, as JSON, rows of `Manifest.boxes`


class Manifest:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        facts = cache.read_json(folder / "manifest.json")
        self.root: str = facts["root"]
        self.classes: list[str] = facts["classes"]
        self.skipped: list[dict[str, str]] = facts["skipped"]
        self.has_boxes: bool = facts["has_boxes"]
        self.content_key: str = facts["content_key"]  # equal for the same selection of a copy of the dataset
        # Arrays, not lists: counting references to a million strings would copy them into every worker.
        with np.load(folder / "columns.npz") as columns:
            self._paths, self.targets, self.sizes = columns["paths"], columns["targets"], columns["sizes"]
            self.widths, self.heights, self.plain = columns["widths"], columns["heights"], columns["plain"]
            self._boxes, self._box_starts = columns["boxes"], columns["box_starts"]

    def __reduce__(self) -> tuple[type[Manifest], tuple[Path]]:
        return Manifest, (self.folder,)

    def __len__(self) -> int:
        return len(self.targets)

    def __iter__(self) -> Iterator[Record]:
        if remote.is_remote(self.root):
            return files.in_threads(self.__getitem__, range(len(self)), _REMOTE_READERS)
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Record:
        return Record(index, files.read(self.path(index)), self.target(index))

    def target(self, index: int) -> int | str:
        return json.dumps(self.boxes(index).tolist()) if self.has_boxes else int(self.targets[index])

    def boxes(self, index: int) -> np.ndarray:
        """Rows of label, left, top, right, bottom, in fractions of the image."""
        return self._boxes[self._box_starts[index] : self._box_starts[index + 1]]

    def ids_with(self, labels: Collection[int]) -> np.ndarray:
        """The samples that have one of these labels, or a box with one. With no labels, all."""
        ids = np.arange(len(self))
        if labels and self.has_boxes:
            return np.unique(ids.repeat(np.diff(self._box_starts))[np.isin(self._boxes[:, 0], list(labels))])
        return ids[np.isin(self.targets, list(labels))] if labels else ids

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


def stratified(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` positions, with each class in proportion."""
    by_class = np.lexsort((rng.random(len(labels)), labels))
    return by_class[((np.arange(count) + rng.random()) * len(labels) / count).astype(np.int64)]


def _write(listing: Listing, limit: int, seed: int, mix: bool, folder: Path) -> None:
    rng = np.random.default_rng(seed)
    labels = np.asarray(listing.labels)
    chosen = np.sort(stratified(labels, limit, rng))
    paths = [os.path.join(listing.root, listing.paths[index]) for index in chosen]
    threads = _REMOTE_READERS if listing.is_remote else min(32, 2 * usable_cpus())
    found = list(progress.track(files.in_threads(_inspect, paths, threads), "Checking images", limit))
    good = np.flatnonzero([image.problem is None for image in found])
    if mix:
        rng.shuffle(good)
    boxes = [_fractions(listing.boxes[listing.paths[chosen[at]]], found[at]) for at in good] if listing.boxes else []
    np.savez(
        folder / "columns.npz",
        paths=np.array([os.fsencode(listing.paths[index]) for index in chosen[good]], dtype=bytes),
        targets=labels[chosen[good]],
        sizes=np.asarray(listing.sizes)[chosen[good]],
        widths=np.array([image.width for image in found])[good],
        heights=np.array([image.height for image in found])[good],
        plain=np.array([image.plain for image in found])[good],
        boxes=np.concatenate([np.empty((0, 5)), *boxes]),
        box_starts=np.cumsum([0, *map(len, boxes)]),
    )
    skipped = [skipped_file(path, image.problem) for path, image in zip(paths, found, strict=True) if image.problem]
    facts = {"root": listing.root, "classes": listing.classes, "skipped": skipped, "has_boxes": bool(listing.boxes)}
    content_key = digest(listing.content_key, limit, seed, mix, len(good))
    (folder / "manifest.json").write_text(json.dumps(facts | {"content_key": content_key}))


def _inspect(path: str) -> images.Inspection:
    if not remote.is_remote(path):
        return images.inspect(path)
    with remote.explained(path):  # a lost server must not pass for a damaged file
        return images.inspect(io.BytesIO(files.read(path)))


def _fractions(boxes: np.ndarray, image: images.Inspection) -> np.ndarray:
    """Cut to the image, without those that lie outside it."""
    corners = (boxes[:, 1:] / ([image.width, image.height] * 2)).clip(0, 1).round(6)
    return np.column_stack([boxes[:, 0], corners])[(corners[:, 2:] - corners[:, :2] > _LEAST_BOX).all(axis=1)]

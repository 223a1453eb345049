"""A checked, ordered selection of a dataset. A sample's id is its position here."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from suite.catalog.library import TAR
from suite.images.dataset.listing import Listing, skipped_file
from suite.images.dataset.masks import MaskTargets
from suite.images.dataset.packings import BLOCK, START, Packing
from suite.images.dataset.targets import BoxTargets, Targets
from suite.system import cache, files, progress
from suite.values import migrations
from suite.values.errors import InputError
from suite.values.spec import digest

_COPIERS = 32  # threads
_TARGETS = {targets.kind: targets for targets in (Targets, BoxTargets, MaskTargets)}


class Record(NamedTuple):
    id: int
    data: bytes
    target: int | str  # see `Targets.encoded`


class Manifest:
    def __init__(self, folder: Path, copies: Path | None = None) -> None:
        """`copies` has each image as a file, named by its id."""
        self.folder, self._copies = folder, copies
        facts = self.facts = migrations.manifest(cache.read_json(folder / "manifest.json"))
        self.root: str = facts["root"]
        self.file_system = files.file_system(self.root)
        self.classes: list[str] = facts["classes"]
        self.skipped: list[dict[str, str]] = facts["skipped"]
        self.content_key: str = facts["content_key"]  # equal for the same selection of a copy of the dataset
        # Arrays, not lists: counting references to a million strings would copy them into every worker.
        with np.load(folder / "columns.npz") as columns:
            self._paths, self.sizes = columns["paths"], columns["sizes"]
            self.widths, self.heights, self.plain = columns["widths"], columns["heights"], columns["plain"]
            self.targets = _TARGETS[facts["targets"]](columns)
            self.places = columns.get("places")
        self.packing = Packing(**facts["packing"]) if "packing" in facts else None

    def __reduce__(self) -> tuple[type[Manifest], tuple[Path, Path | None]]:
        return Manifest, (self.folder, self._copies)

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Record]:
        return self.file_system.read_each(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Record:
        return Record(index, self.data(index), self.targets.encoded(index))

    def data(self, id: int) -> bytes:
        if self._copies:
            return files.read(str(self._copies / str(id)))
        if self.packing:
            (data,) = self.packing.read(self.places[[id]])
            return data
        return files.read(self.path(id))

    def require_visible_images(self) -> None:
        """Refuses 16-bit data that would be nearly black in 8 bits. A few dark images are only warned of."""
        crushed = self.facts.get("crushed")
        if crushed and 2 * crushed["count"] > len(self):
            raise InputError(
                f"Most images, such as {crushed['path']}, have 16 bits but use few of them, so 8 bits would leave them "
                "nearly black. Scale them to the full range, or read them in a Dataset of your own."
            )

    def in_stored_order(self, ids: np.ndarray) -> np.ndarray:
        """As they lie in the user's own shards."""
        return ids[np.lexsort((self.places[ids, START], self.places[ids, BLOCK]))]

    def copy_to(self, folder: Path) -> None:
        """Each image as a file, named by its id."""
        ids = self.in_stored_order(np.arange(len(self))) if self.packing else np.arange(len(self))
        if self.packing:
            contents = self.packing.read(self.places[ids])
        else:
            contents = files.in_threads(self.data, ids.tolist(), _COPIERS)
        for id, content in zip(progress.track(ids, "Copying images", len(self)), contents, strict=True):
            (folder / str(id)).write_bytes(content)

    @contextmanager
    def at_random(self, scratch: Path) -> Iterator[Manifest]:
        """One that is quick to read in any order. What can be read only in sequence is unpacked for the while."""
        if self.packing is None or (self.packing.format == TAR and not self.file_system.is_remote):
            yield self
            return
        with tempfile.TemporaryDirectory(dir=scratch) as copies:
            self.copy_to(Path(copies))
            yield Manifest(self.folder, Path(copies))

    def source_files(self) -> list[str]:
        if self.packing:
            return list(dict.fromkeys(map(self.packing.file, np.unique(self.places[:, BLOCK]))))
        return list(map(self.path, range(len(self))))

    def warm(self) -> None:
        """Reads the images into the page cache, but not the rest of a large file that holds them."""
        if self.packing is None:
            return files.warm(self.source_files())
        for _ in self.packing.read(self.places[self.in_stored_order(np.arange(len(self)))]):
            pass
        return None

    def listed_paths(self) -> list[str]:
        return list(map(os.fsdecode, self._paths))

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
    key: list[object] = [listing.manifest_key, limit, seed, mix]
    build = partial(_write, listing, limit, seed, mix)
    manifest = Manifest(cache.entry("manifests", "manifest", key, build, about=listing.root))
    if migrations.has_misplaced_boxes(manifest.facts, _annotations_fit(manifest, listing)):
        manifest = Manifest(cache.entry("manifests", "manifest", [*key, "annotated sizes"], build, about=listing.root))
    if not len(manifest):
        first = manifest.skipped[0]
        raise InputError(
            f"No image in {listing.root} can be read ({first['path']}: {first['reason']}). Check the files."
        )
    return manifest


def _annotations_fit(manifest: Manifest, listing: Listing) -> Iterator[bool]:
    for path, width, height in zip(manifest.listed_paths(), manifest.widths, manifest.heights, strict=True):
        yield listing.annotations.fit(path, int(width), int(height))


def _write(listing: Listing, limit: int, seed: int, mix: bool, folder: Path) -> None:
    rng = np.random.default_rng(seed)
    chosen = listing.choose(limit, rng)
    found = list(progress.track(listing.inspections(chosen), "Checking images", limit))
    good = np.flatnonzero([image.problem is None for image in found])
    if mix:
        rng.shuffle(good)
    kept, opened = chosen[good], [found[index] for index in good]
    paths, (columns, facts) = [listing.paths[index] for index in kept], listing.for_manifest(kept)
    np.savez(
        folder / "columns.npz",
        allow_pickle=False,
        paths=np.array(list(map(os.fsencode, paths)), dtype=bytes),
        targets=np.asarray(listing.labels)[kept],
        sizes=np.array([image.size or listing.sizes[index] for index, image in zip(kept, opened, strict=True)]),
        widths=np.array([image.width for image in opened]),
        heights=np.array([image.height for image in opened]),
        plain=np.array([image.plain for image in opened]),
        **listing.annotations.columns(paths, opened),
        **columns,
    )

    def named(index: int, reason: str) -> dict[str, str]:
        return skipped_file(os.path.join(listing.root, listing.paths[index]), reason)

    top_label = max((image.top_label for image in opened), default=0) if listing.annotations.may_add_classes else -1
    crushed = [index for index, image in zip(kept, opened, strict=True) if image.is_crushed]
    facts |= {
        "root": listing.root,
        "classes": [*listing.classes, *map(str, range(len(listing.classes), top_label + 1))],
        "skipped": [named(index, image.problem) for index, image in zip(chosen, found, strict=True) if image.problem],
        "crushed": {"count": len(crushed), "path": named(crushed[0], "")["path"]} if crushed else None,
        "targets": listing.annotations.kind,
        "content_key": digest(listing.content_key, limit, seed, mix, len(good)),
    }
    (folder / "manifest.json").write_text(json.dumps(facts))

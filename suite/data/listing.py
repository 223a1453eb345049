"""The files of a dataset, before any of them is opened."""

from __future__ import annotations

import hashlib
import os
import stat
from array import array
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

from suite.data import remote
from suite.data.files import Entry
from suite.data.targets import Annotations

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
UNLABELLED = -1


@dataclass
class Listing:
    root: str  # a folder, or s3://
    classes: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)  # relative to `root`, or absolute
    labels: array[int] = field(default_factory=lambda: array("q"))
    sizes: array[int] = field(default_factory=lambda: array("q"))
    stamps: array[int] = field(default_factory=lambda: array("q"))
    skipped: list[dict[str, str]] = field(default_factory=list)
    annotations: Annotations = field(default_factory=Annotations)

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def is_remote(self) -> bool:
        return remote.is_remote(self.root)

    def add(self, path: str, label: int, entry: Entry | None = None) -> None:
        if isinstance(entry, remote.Entry):
            size, stamp = entry.size, entry.stamp
        else:
            full = entry.path if entry else os.path.join(self.root, path)
            try:
                status = os.stat(full)  # an entry's own `stat` would keep a million results
            except OSError as error:
                return self.skip(path, "broken link" if os.path.islink(full) else str(error.strerror).lower())
            if not stat.S_ISREG(status.st_mode):
                return self.skip(path, "not a regular file")
            size, stamp = status.st_size, status.st_mtime_ns
        if not size:
            return self.skip(path, "empty file")
        self.paths.append(path)
        self.labels.append(label)
        self.sizes.append(size)
        return self.stamps.append(stamp)

    def skip(self, path: str, reason: str) -> None:
        self.skipped.append(skipped_file(os.path.join(self.root, path), reason))

    def only(self, labels: Collection[int]) -> Listing:
        """The files that show one of these labels. With no labels, all."""
        if not labels:
            return self
        wanted = set(labels)
        shown = map(self.annotations.labels_of, self.paths, self.labels)
        kept = [not wanted.isdisjoint(own) for own in shown]
        classes, sizes, stamps = (array("q", compress(own, kept)) for own in (self.labels, self.sizes, self.stamps))
        return replace(self, paths=list(compress(self.paths, kept)), labels=classes, sizes=sizes, stamps=stamps)

    @cached_property
    def content_key(self) -> str:
        """Equal for copies of a dataset, wherever they lie."""
        hashed = hashlib.sha256(os.fsencode("\0".join([*self.classes, *self.paths])))
        hashed.update(self.labels.tobytes() + self.sizes.tobytes())
        for part in self.annotations.content():
            hashed.update(part)
        return hashed.hexdigest()[:16]

    @cached_property
    def fingerprint(self) -> str:
        """Changes when a file is added, removed, renamed, relabelled or rewritten."""
        return hashlib.sha256(os.fsencode(self.root + self.content_key) + self.stamps.tobytes()).hexdigest()[:16]


def skipped_file(path: str, reason: str) -> dict[str, str]:
    # A file name need not be valid Unicode, but a report must.
    return {"path": os.fsencode(path).decode(errors="replace"), "reason": reason}

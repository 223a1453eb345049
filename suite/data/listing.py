"""The files of a dataset, before any of them is opened."""

from __future__ import annotations

import hashlib
import os
import stat
from array import array
from dataclasses import dataclass, field
from pathlib import Path

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
UNLABELLED = -1


@dataclass
class Listing:
    root: Path
    classes: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)  # relative to `root`, or absolute
    labels: array[int] = field(default_factory=lambda: array("q"))
    sizes: array[int] = field(default_factory=lambda: array("q"))
    stamps: array[int] = field(default_factory=lambda: array("q"))
    skipped: list[dict[str, str]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.paths)

    def add(self, path: str, label: int) -> None:
        full = os.path.join(self.root, path)
        try:
            status = os.stat(full)
        except OSError as error:
            self.skip(path, "broken link" if os.path.islink(full) else str(error.strerror).lower())
            return
        if not stat.S_ISREG(status.st_mode) or status.st_size == 0:
            self.skip(path, "empty file" if stat.S_ISREG(status.st_mode) else "not a regular file")
            return
        self.paths.append(path)
        self.labels.append(label)
        self.sizes.append(status.st_size)
        self.stamps.append(status.st_mtime_ns)

    def skip(self, path: str, reason: str) -> None:
        self.skipped.append(skipped_file(os.path.join(self.root, path), reason))

    @property
    def fingerprint(self) -> str:
        """Changes when a file is added, removed, renamed, relabelled or rewritten."""
        hashed = hashlib.sha256(os.fsencode("\0".join([str(self.root), *self.classes, *self.paths])))
        for column in (self.labels, self.sizes, self.stamps):
            hashed.update(column.tobytes())
        return hashed.hexdigest()[:16]


def skipped_file(path: str, reason: str) -> dict[str, str]:
    # A file name need not be valid Unicode, but a report must.
    return {"path": os.fsencode(path).decode(errors="replace"), "reason": reason}

"""What `--data` points at, as a layout's reader sees it."""

import os
from dataclasses import dataclass
from functools import cached_property

from suite.data import files, remote


@dataclass
class Root:
    path: str  # a file, a folder or s3://

    @cached_property
    def is_folder(self) -> bool:
        return remote.is_remote(self.path) or os.path.isdir(self.path)

    @cached_property
    def entries(self) -> list[files.Entry]:
        """Listed once for all readers: a folder may hold a million files."""
        return files.entries(self.path) if self.is_folder else []

    @cached_property
    def folders(self) -> dict[str, str]:
        return files.folders_among(self.entries)

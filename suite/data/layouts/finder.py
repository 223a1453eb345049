"""Finds the file that a table's cell means, beside the table or in a folder of images next to it."""

import os
import unicodedata

from suite.data import files, remote
from suite.data.layouts.labels import whole_number
from suite.data.listing import IMAGE_SUFFIXES
from suite.values.errors import InputError

_LIKELY = ("images", "train", "train_images", "img", "data", "val", "valid", "validation", "test", "test_images")


class Finder:
    def __init__(self, table: str) -> None:
        self._table, self._home = table, os.path.dirname(table)
        self._indexes: dict[str, dict[str, list[str]]] = {}
        beside = {name.casefold(): name for name in self._list("")[1]}
        likely = dict.fromkeys([os.path.splitext(os.path.basename(table))[0].casefold(), *_LIKELY])
        self._bases = ["", *(beside[name] for name in likely if name in beside)]

    def find(self, cell: str, line: int, split: str = "") -> str | None:
        """Where the splits' folders have files of one name, a row means that of its own split."""
        name = cell.replace("\\", "/")
        bases = sorted(self._bases, key=lambda base: bool(base) and not (split and base.lower().startswith(split)))
        for base in bases if name else []:
            matches = self._matches(os.path.normpath(os.path.join(base, name)))
            if len(matches) > 1:
                options = " or ".join(matches)
                raise InputError(f"{self._table}, line {line}: '{cell}' could be {options}. Write the full file name.")
            if matches:
                return matches[0]
        return None

    def _matches(self, path: str) -> list[str]:
        if not remote.is_remote(self._home) and os.path.isfile(os.path.join(self._home, path)):
            return [path]
        found = ["/" if os.path.isabs(path) else ""]
        for part in filter(None, path.split("/")):
            found = [
                os.path.join(folder, name) for folder in found for name in self._index(folder).get(_fold(part), [])
            ]
        return [match for match in found if match.lower().endswith(IMAGE_SUFFIXES)]

    def _index(self, folder: str) -> dict[str, list[str]]:
        """A folder's names, by each way in which a table may spell them."""
        if folder not in self._indexes:
            index = self._indexes[folder] = {"..": [".."]}
            for name in self._list(folder)[0]:
                stem = os.path.splitext(name)[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
                for key in {_fold(name), _fold(stem)}:
                    index.setdefault(key, []).append(name)
        return self._indexes[folder]

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        """All names, and those of folders."""
        path = os.path.join(self._home, folder) if folder else self._home
        entries = files.entries(path) if remote.is_remote(path) or os.path.isdir(path) else []
        return [entry.name for entry in entries], list(files.folders_among(entries))


def _fold(name: str) -> str:
    # Spreadsheets take an id such as 000123 for a number and drop its zeros.
    name = whole_number(unicodedata.normalize("NFC", name).casefold())
    if name.isdigit():
        return name.lstrip("0") or "0"
    return name

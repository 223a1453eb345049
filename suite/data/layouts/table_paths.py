"""Finds the file that a table's cell means, beside the table or in a folder of images next to it."""

import os
from collections.abc import Mapping
from itertools import groupby

from suite.data import files
from suite.data.layouts import mask_names, splits
from suite.data.layouts.labels import whole_number
from suite.data.layouts.root import Root, folded, stem
from suite.data.listing import is_image_name
from suite.values.errors import InputError


class ImageFinder:
    def __init__(self, root: Root, table: str) -> None:
        self._root, self._table, self._home = root, table, os.path.dirname(table)
        self._indexes: dict[str, dict[str, list[str]]] = {}
        beside = self._image_folders("")
        self._bases = ["", *beside, *(inner for base in beside for inner in self._image_folders(base))]

    def anywhere(self, cell: str) -> str | None:
        return next(iter(self._matches_in(self._bases, cell)), None)

    def find(self, cells: Mapping[int, str], split: str | None) -> dict[int, str]:
        """The file for each line of one split, from the likeliest folder that has it."""
        wanted = split or splits.named_in(stem(self._table)) or splits.TRAIN
        likeliest_first = [wanted, None, splits.TRAIN, splits.VAL, splits.TEST]

        def rank(base: str) -> tuple[bool, int, bool, bool, int]:
            is_namesake, says_more = folded(base) == stem(self._table), bool(splits.other_words(base))
            return bool(base), likeliest_first.index(splits.named_in(base)), not is_namesake, says_more, base.count("/")

        found: dict[int, str] = {}
        for _, equally_likely in groupby(sorted(self._bases, key=rank), rank):
            bases = list(equally_likely)
            here = {line: paths for line, cell in cells.items() if (paths := self._matches_in(bases, cell))}
            if splits.named_in(bases[0]) not in (wanted, None):
                if not here or here.keys() & found.keys():  # splits often number their files alike
                    continue
                if not split:
                    self._refuse_other_split(bases[0])
            for line in sorted(here.keys() - found.keys()):
                if len(here[line]) > 1:
                    options = " or ".join(here[line])
                    raise InputError(f"{self._table}, line {line}: '{cells[line]}' could be {options}. Write its path.")
                found[line] = here[line][0]
            if len(found) == len(cells):
                break
        return found

    def _refuse_other_split(self, base: str) -> None:
        """Validation data is often taken from train/. Test data never is, nor the reverse."""
        split = splits.named_in(stem(self._table))
        if {split, splits.named_in(base)} == {splits.TRAIN, splits.TEST}:
            raise InputError(
                f"{self._table} is named as {split} data, but only {base}/ has images of some of its names. "
                f"Unpack the {split} images beside it or, if those are meant, begin its paths with {base}/."
            )

    def _image_folders(self, base: str) -> list[str]:
        def is_likely(name: str) -> bool:
            says_images = folded(name) in (stem(self._table), "data") or mask_names.IMAGE_WORDS & set(
                splits.words(name)
            )
            return bool(says_images or name in named_splits) and not mask_names.could_be_a_mask(f"{name}/")

        names = files.folders_among(self._root.readable(self._full(base)))
        named_splits = splits.among(names)
        return [os.path.join(base, name) for name in names if is_likely(name)]

    def _full(self, path: str) -> str:
        return files.joined(self._home, path)

    def _matches_in(self, bases: list[str], cell: str) -> list[str]:
        return [path for base in bases for path in self._matches(base, cell)] if cell else []

    def _matches(self, base: str, cell: str) -> list[str]:
        path = os.path.normpath(os.path.join(base, cell.replace("\\", "/")))
        if os.path.isfile(self._full(path)):
            return [path]
        found = ["/" if os.path.isabs(path) else ""]
        for part in filter(None, path.split("/")):
            key = _without_zeros(part)
            found = [os.path.join(folder, name) for folder in found for name in self._index(folder).get(key, [])]
        images = list(filter(is_image_name, found))
        return [path] if path in images else images

    def _index(self, folder: str) -> dict[str, list[str]]:
        """A folder's names, by each way in which a table may spell them."""
        if folder not in self._indexes:
            index = self._indexes[folder] = {"..": [".."]}
            for entry in self._root.readable(self._full(folder)):
                spellings = (entry.name, stem(entry.name)) if is_image_name(entry.name) else (entry.name,)
                for key in set(map(_without_zeros, spellings)):
                    index.setdefault(key, []).append(entry.name)
        return self._indexes[folder]


def _without_zeros(name: str) -> str:
    # Spreadsheets take an id such as 000123 for a number and drop its zeros.
    name = whole_number(folded(name))
    return (name.lstrip("0") or "0") if name.isdigit() else name

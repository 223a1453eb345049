"""Finds the file that a table's cell means, beside the table or in a folder of images next to it."""

import os
from collections.abc import Mapping

from suite.data import files
from suite.data.layouts import pairs, splits
from suite.data.layouts.labels import whole_number
from suite.data.layouts.root import Root, folded, stem
from suite.data.listing import IMAGE_SUFFIXES
from suite.values.errors import InputError


class Finder:
    def __init__(self, root: Root, table: str) -> None:
        self._root, self._table, self._home = root, table, os.path.dirname(table)
        self._indexes: dict[str, dict[str, list[str]]] = {}
        beside = self._image_folders("")
        self._bases = ["", *beside, *(inner for base in beside for inner in self._image_folders(base))]

    def anywhere(self, cell: str) -> str | None:
        return next((match for base in self._bases for match in self._matches(base, cell)), None)

    def find(self, cells: Mapping[int, str], split: str | None) -> dict[int, str]:
        """The file for each line of one split.

        Splits often number their files alike. So a folder is passed over if it repeats a name of a likelier one.
        """
        found: dict[int, str] = {}
        ranks = {base: self._rank(base, split) for base in self._bases}
        source: dict[int, str] = {}
        for base in sorted(self._bases, key=ranks.__getitem__):
            if len(found) == len(cells) and ranks[base] not in map(ranks.get, set(source.values())):
                break
            here = {line: matches for line, cell in cells.items() if (matches := self._matches(base, cell))}
            for line, matches in here.items():
                is_rival = line in found and ranks[source[line]] == ranks[base]
                if len(matches) > 1 and here.keys().isdisjoint(found) or is_rival:
                    options = " or ".join([found[line], *matches] if is_rival else matches)
                    raise InputError(f"{self._table}, line {line}: '{cells[line]}' could be {options}. Write its path.")
            if here and here.keys().isdisjoint(found):
                self._refuse_training_images(base, split)
                found |= {line: matches[0] for line, matches in here.items()}
                source |= dict.fromkeys(here, base)
        return found

    def _rank(self, base: str, split: str | None) -> tuple[bool, int, bool, bool, int]:
        wanted = split or splits.named_in(stem(self._table)) or splits.TRAIN
        likeliest_first = [wanted, None, splits.TRAIN, splits.VAL, splits.TEST]
        is_namesake, is_plain = folded(base) == stem(self._table), not splits.other_words(base)
        return bool(base), likeliest_first.index(splits.named_in(base)), not is_namesake, not is_plain, base.count("/")

    def _refuse_training_images(self, base: str, split: str | None) -> None:
        if not split and (splits.named_in(stem(self._table)), splits.named_in(base)) == (splits.TEST, splits.TRAIN):
            raise InputError(
                f"{self._table} is named as test data, but only {base}/ has images of its names. "
                f"Unpack the test images beside it or, if those are meant, begin its paths with {base}/."
            )

    def _image_folders(self, base: str) -> list[str]:
        def is_likely(name: str) -> bool:
            says_images = folded(name) in (stem(self._table), "data") or pairs.IMAGE_WORDS & set(splits.words(name))
            return bool(says_images or name in named_splits) and not pairs.could_be_a_mask(f"{name}/")

        names = files.folders_among(self._root.readable(self._full(base)))
        named_splits = splits.among(names)
        return [os.path.join(base, name) for name in names if is_likely(name)]

    def _full(self, path: str) -> str:
        return files.joined(self._home, path)

    def _matches(self, base: str, cell: str) -> list[str]:
        path = os.path.normpath(os.path.join(base, cell.replace("\\", "/")))
        if not cell or os.path.isfile(self._full(path)):
            return [path] if cell else []
        found = ["/" if os.path.isabs(path) else ""]
        for part in filter(None, path.split("/")):
            key = _without_zeros(part)
            found = [os.path.join(folder, name) for folder in found for name in self._index(folder).get(key, [])]
        return [path] if path in found and cell.lower().endswith(IMAGE_SUFFIXES) else list(filter(is_file_name, found))

    def _index(self, folder: str) -> dict[str, list[str]]:
        """A folder's names, by each way in which a table may spell them."""
        if folder not in self._indexes:
            index = self._indexes[folder] = {"..": [".."]}
            for entry in self._root.readable(self._full(folder)):
                spellings = (entry.name, stem(entry.name)) if is_file_name(entry.name) else (entry.name,)
                for key in set(map(_without_zeros, spellings)):
                    index.setdefault(key, []).append(entry.name)
        return self._indexes[folder]


def is_file_name(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _without_zeros(name: str) -> str:
    # Spreadsheets take an id such as 000123 for a number and drop its zeros.
    name = whole_number(folded(name))
    return (name.lstrip("0") or "0") if name.isdigit() else name

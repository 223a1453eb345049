"""A table of paths and labels, read as spreadsheets save it."""

import codecs
import csv
import io
import os
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from suite.data import files
from suite.data.layouts.root import Root
from suite.data.listing import IMAGE_SUFFIXES, Listing
from suite.values.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
_PATH_NAMES = (
    ("path", "filepath", "imagepath", "imgpath", "file", "filename", "fname", "imagefile", "imagename", "image", "img"),
    ("imageid", "imgid", "id", "name"),
)
_LABEL_NAMES = (
    ("label", "labels", "class", "target", "category"),
    ("classname", "labelname", "classid", "labelid", "categoryid", "y"),
)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def recognises(root: Root) -> bool:
    return not root.is_folder and root.path.lower().endswith(SUFFIXES)


def read(root: Root) -> dict[str, Listing]:
    table = Path(root.path)
    finder = _Finder(table)
    rows, path_column, label_column = _locate_columns(table, _rows(table), finder)
    listing = Listing(str(table.parent))
    labelled: dict[str, tuple[str, int]] = {}
    for row in rows:
        name, label = row.cell(path_column), _whole_number(row.cell(label_column))
        path = finder.find(name, row.line)
        if path is None:
            listing.skip(name or table.name, f"line {row.line}: no such image" if name else f"line {row.line}: no path")
        elif not label:
            listing.skip(path, f"line {row.line}: no label")
        elif labelled.setdefault(path, (label, row.line))[0] != label:
            earlier, line = labelled[path]
            raise InputError(
                f"{table} labels {name} '{earlier}' on line {line} and '{label}' on line {row.line}. Keep one."
            )
    listing.classes = _classes(table, labelled)
    numbers = {label: number for number, label in enumerate(listing.classes)}
    for path in sorted(labelled):
        listing.add(path, numbers[labelled[path][0]])
    return {"train": listing}


def _text(table: Path) -> str:
    raw = files.read_annotations(str(table), table.stat().st_size)
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def _rows(table: Path) -> list[Row]:
    """The rows that hold anything, split by the separator that divides most of them evenly."""
    text = _text(table).rstrip("\x1a")

    def split(separator: str, text: str) -> list[Row]:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        rows = (
            Row(reader.line_num, [unicodedata.normalize("NFC", cell.strip()) for cell in cells]) for cells in reader
        )
        return [row for row in rows if any(row.cells)]

    def evenness(separator: str) -> int:
        widths = Counter(len(row.cells) for row in split(separator, text[:50_000]) if sum(map(bool, row.cells)) > 1)
        return max(widths.values(), default=0)

    try:
        separator = max("\t;,|", key=evenness)
        return split(separator if evenness(separator) else " ", text)
    except csv.Error as error:
        raise InputError(f"{table} is not a table of text ({error}). Save it as CSV.") from None


def _locate_columns(table: Path, rows: list[Row], finder: "_Finder") -> tuple[list[Row], int, int]:
    """The data rows, and which of their columns are the path and the label."""
    for position, row in enumerate(rows[:50]):
        names = [re.sub(r"[\W_]", "", cell.lower()) for cell in row.cells]
        paths, labels = _matching(names, _PATH_NAMES), _matching(names, _LABEL_NAMES)
        if not (paths and labels):
            continue
        for kind, columns in (("path", paths), ("label", labels)):
            if len(columns) > 1:
                titles = " and ".join(f"'{row.cells[column]}'" for column in columns)
                raise InputError(f"{table}, line {row.line}: both {titles} could be the {kind}. Rename or remove one.")
        body = [later for later in rows[position + 1 :] if later.cells != row.cells]
        return body, paths[0], labels[0]
    for position, row in enumerate(rows[:50]):  # no header that we know: two columns speak for themselves
        filled = [column for column, cell in enumerate(row.cells) if cell]
        paths = [column for column in filled if finder.find(row.cells[column], row.line)]
        if len(filled) == 2 and len(paths) == 1:
            missing = [above for above in rows[:position] if above.cell(paths[0]).lower().endswith(IMAGE_SUFFIXES)]
            return missing + rows[position:], paths[0], next(column for column in filled if column != paths[0])
    raise InputError(
        f"Cannot tell which columns of {table} hold the image and its label. Name them 'path' and 'label', "
        "with paths relative to the table."
    )


def _matching(names: list[str], tiers: tuple[tuple[str, ...], ...]) -> list[int]:
    matches = ([column for column, name in enumerate(names) if name in tier] for tier in tiers)
    return next(filter(None, matches), [])


def _whole_number(label: str) -> str:
    """A column of integers with one gap is saved as 3.0."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", label)


def _classes(table: Path, labelled: dict[str, tuple[str, int]]) -> list[str]:
    spellings: dict[str, tuple[str, int]] = {}
    for label, line in labelled.values():
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".\0")
        first, first_line = spellings.setdefault(plain, (label, line))
        if first != label:
            raise InputError(
                f"{table} has the label '{first}' on line {first_line} and '{label}' on line {line}. "
                "Spell one class alike, or name two classes apart."
            )
    labels = [label for label, _ in spellings.values()]
    if all(re.fullmatch(r"-?\d+", label) for label in labels):
        return sorted(labels, key=int)
    return sorted(labels, key=str.casefold)


class _Finder:
    """Finds the file that a cell means, beside the table or in a folder of images next to it."""

    def __init__(self, table: Path) -> None:
        self._table = table
        self._indexes: dict[str, dict[str, list[str]]] = {}
        likely = dict.fromkeys([table.stem, "images", "train", "train_images", "img", "data"])
        self._bases = ["", *(name for name in likely if (table.parent / name).is_dir())]

    def find(self, cell: str, line: int) -> str | None:
        name = cell.replace("\\", "/")
        for base in self._bases if name else []:
            matches = self._matches(os.path.normpath(os.path.join(base, name)))
            if len(matches) > 1:
                options = " or ".join(matches)
                raise InputError(f"{self._table}, line {line}: '{cell}' could be {options}. Write the full file name.")
            if matches:
                return matches[0]
        return None

    def _matches(self, path: str) -> list[str]:
        if os.path.isfile(os.path.join(self._table.parent, path)):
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
            path = self._table.parent / folder
            for name in sorted(os.listdir(path)) if path.is_dir() else []:
                stem = os.path.splitext(name)[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
                for key in {_fold(name), _fold(stem)}:
                    index.setdefault(key, []).append(name)
        return self._indexes[folder]


def _fold(name: str) -> str:
    # Spreadsheets take an id such as 000123 for a number and drop its zeros.
    name = _whole_number(unicodedata.normalize("NFC", name).casefold())
    if name.isdigit():
        return name.lstrip("0") or "0"
    return name

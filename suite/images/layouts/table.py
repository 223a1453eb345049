"""Reads a table of paths and labels: the image that a cell means, and the role of each column."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from suite.images.dataset import roles
from suite.images.dataset.listing import NOT_IN_TRAINING, UNLABELLED, Listing, is_image_name
from suite.images.layouts import labels, mask_names, splits
from suite.images.layouts.root import Root, folded, stem
from suite.images.layouts.rows import Row, read_rows, unclosed_quote
from suite.images.layouts.splits import TEST, TRAIN, VAL
from suite.system import files
from suite.values.errors import InputError, unknown

SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
_PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "fname", "imagefile", "imagename"),
    *("image", "img", "imagefilename"),
)
_ID_NAMES = ("imageid", "imgid", "id", "name")
SPLIT_NAMES = ("split", "datasplit", "partition", "subset")
_FLAGS = {  # for each such title, the split that "no" means, and the one that "yes" means
    **dict.fromkeys(["isvalid", "isval", "isvalidation", "validation"], (TRAIN, VAL)),
    **dict.fromkeys(["istrain", "istraining", "istrainingimage", "istrainingimg", "train"], (TEST, TRAIN)),
    **dict.fromkeys(["istest", "test"], (TRAIN, TEST)),
}
_TRUTH = {"false": 0, "0": 0, "no": 0, "true": 1, "1": 1, "yes": 1}
_CAPTIONS = ("text", "caption", "captions", "prompt", "description", "sentence", "additionalfeature", "groundtruth")
_NO_LABELS = (*_CAPTIONS, *_ID_NAMES, "width", "height", "index", "unnamed0")
OTHER_TASKS = ("xmin", "x1", "xcenter", "bbox", "bboxes", "boxes", "objects", "mask", "encodedpixels", "segmentation")
_TITLE_ROWS = 50  # the header is among so many first rows
_JUDGED_ROWS = 500  # enough to tell which column finds images
_MOST_SPLITS = 6  # a column with more values holds something else


_NO_HEADER = Row(0, [])


def recognises(root: Root) -> bool:
    return not root.is_folder and root.path.lower().endswith(SUFFIXES)


def read(root: Root) -> dict[str, Listing]:
    labelled = Labelled(root)
    labelled.add(root.path, read_rows(root.path, files.read_text(root.path, files.size_now(root.path) or 0)))
    return labelled.listings()


class _Sample(NamedTuple):
    label: str | None  # None: its table has none
    split: str | None
    line: int


@dataclass
class Labelled:
    """This gathers the samples of one table, or of several, into listings."""

    root: Root
    _samples: dict[str, _Sample] = field(default_factory=dict)
    _skipped: list[tuple[str, str]] = field(default_factory=list)
    _origin: str = ""  # the first table that has labels
    _title: str = ""  # of their column

    def add(self, table: str, rows: list[Row], split: str | None = None, needs_labels: bool = True) -> None:
        finder, folder = _ImageFinder(self.root, table), os.path.dirname(self.root.relative(table))
        found = _find_columns(table, rows, finder, self.root.roles, needs_labels)
        texts = [None if found.label is None else labels.whole_number(row.cell(found.label)) for row in found.body]
        missing = labels.missing_among({text for text in texts if text is not None})
        if found.label is not None and not self._origin:
            self._origin, self._title = table, found.header.cell(found.label)
        row_splits = [found.split_of(table, row) or split for row in found.body]
        paths: dict[int, str] = {}
        for name, its_rows in splits.grouped(found.body, row_splits).items():
            paths |= finder.find({row.line: row.cell(found.path) for row in its_rows}, name)
        for row, label, row_split in zip(found.body, texts, row_splits, strict=True):
            name = row.cell(found.path)
            if "\n" in name + (label or ""):
                raise unclosed_quote(table, row.line)
            path = os.path.join(folder, paths.get(row.line) or name or os.path.basename(table))
            if row.line not in paths:
                self._skipped.append((path, f"line {row.line}: {'no such image' if name else 'no path'}"))
            elif label in missing:
                self._skipped.append((path, f"line {row.line}: no label"))
            else:
                self._keep(table, name, path, _Sample(label, row_split, row.line))

    def _keep(self, table: str, name: str, path: str, sample: _Sample) -> None:
        earlier = self._samples.setdefault(path, sample)
        if earlier.label != sample.label:
            conflict = f"labels {name} '{earlier.label}' on line {earlier.line} and '{sample.label}'"
        elif earlier.split != sample.split:
            conflict = f"has {name} '{earlier.split}' on line {earlier.line} and '{sample.split}'"
        else:
            return
        raise InputError(f"{table} {conflict} on line {sample.line}. Keep one.")

    def listings(self) -> dict[str, Listing]:
        by_split = self._by_split()
        chosen = splits.chosen(by_split)
        where = self._labels(chosen[TRAIN])
        held_out = self._labels(chosen.get(VAL, []))
        in_class_folders = all(f"/{sample.label}/" in f"/{path}" for path, sample in self._samples.items())
        are_names = in_class_folders or roles.LABEL in self.root.roles
        names = labels.classes(self._origin, where, len(chosen[TRAIN]), self._title, are_names)
        labels.refuse_other_spellings(self._origin, held_out | where)
        found = {split: self._listing(paths, names) for split, paths in chosen.items()}
        train = found[TRAIN]
        for path, reason in self._skipped:
            train.skip(path, reason)
        train.notes += labels.renumbering(names)
        train.notes += labels.only_in_validation(held_out.keys() - where.keys())
        train.notes += splits.left_out(by_split, "rows")
        self.root.account_for(path for paths in by_split.values() if paths not in chosen.values() for path in paths)
        return found

    def _labels(self, paths: list[str]) -> dict[str, str]:
        """Map each label to where it first stands."""
        where: dict[str, str] = {}
        for sample in map(self._samples.__getitem__, paths):
            if sample.label is not None:
                where.setdefault(sample.label, f"on line {sample.line}")
        return where

    def _by_split(self) -> dict[str | None, list[str]]:
        """Without a column of splits, the paths' folders may name them. One that is named as the label is a class."""
        names = [sample.split for sample in self._samples.values()]
        if not any(names) and roles.SPLIT not in self.root.roles:
            names = splits.of_files([_without_class(path, sample.label) for path, sample in self._samples.items()])
        return splits.grouped(self._samples, names)

    def _listing(self, paths: list[str], names: list[str]) -> Listing:
        listing = Listing(self.root.home, names)
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)} or {None: UNLABELLED}
        for path in sorted(paths):
            label = self._samples[path].label
            if label in numbers:
                listing.add(path, numbers[label])
            else:
                listing.skip(path, NOT_IN_TRAINING if label else "no label")
        return listing


def _without_class(path: str, label: str | None) -> str:
    folder, name = os.path.split(path)
    return os.path.join(os.path.dirname(folder), name) if os.path.basename(folder) == label else path


class _ImageFinder:
    """This finds the file that a cell means, beside the table or in a folder of images next to it."""

    def __init__(self, root: Root, table: str) -> None:
        self._root, self._table, self._home = root, table, os.path.dirname(table)
        self._indexes: dict[str, dict[str, list[str]]] = {}
        beside = self._image_folders("")
        self._bases = ["", *beside, *(inner for base in beside for inner in self._image_folders(base))]

    def anywhere(self, cell: str) -> str | None:
        return next(iter(self._matches_in(self._bases, cell)), None)

    def find(self, cells: Mapping[int, str], split: str | None) -> dict[int, str]:
        """Find the file for each line of one split, in the likeliest folder that has it."""
        wanted = split or splits.named_in(stem(self._table)) or TRAIN
        likeliest_first = [wanted, None, TRAIN, VAL, TEST]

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
        if {split, splits.named_in(base)} == {TRAIN, TEST}:
            raise InputError(
                f"{self._table} is named as {split} data, but only {base}/ has images of some of its names. "
                f"Unpack the {split} images beside it or, if those are meant, begin its paths with {base}/."
            )

    def _image_folders(self, base: str) -> list[str]:
        def is_likely(name: str) -> bool:
            if mask_names.could_be_a_mask(f"{name}/"):
                return False
            says_images = not mask_names.IMAGE_WORDS.isdisjoint(splits.words(name))
            return says_images or name in named_splits or folded(name) in (stem(self._table), "data")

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
        """Index a folder's names by each way in which a table may spell them."""
        if folder not in self._indexes:
            index = self._indexes[folder] = {"..": [".."]}
            for entry in self._root.readable(self._full(folder)):
                spellings = (entry.name, stem(entry.name)) if is_image_name(entry.name) else (entry.name,)
                for key in set(map(_without_zeros, spellings)):
                    index.setdefault(key, []).append(entry.name)
        return self._indexes[folder]


def _without_zeros(name: str) -> str:
    # Spreadsheets take an id such as 000123 for a number and drop its zeros.
    name = labels.whole_number(folded(name))
    return (name.lstrip("0") or "0") if name.isdigit() else name


@dataclass
class _Columns:
    """These columns hold each row's image, label and split."""

    header: Row
    body: list[Row]
    path: int
    label: int | None
    split: int | None

    def split_of(self, table: str, row: Row) -> str | None:
        if self.split is None:
            return None
        name, cell = self.header.cell(self.split), row.cell(self.split)
        flag = _FLAGS.get(labels.plain_name(name))
        if flag and cell.lower() in _TRUTH:
            return flag[_TRUTH[cell.lower()]]
        if found := splits.named_in(cell):
            return found
        expected = "true or false" if flag else "train, val or test"
        raise InputError(
            f"{table}, line {row.line}: the split is '{cell}'. Write {expected}, or use --columns split=none."
        )


def _find_columns(
    table: str, rows: list[Row], finder: _ImageFinder, stated: roles.Roles, needs_labels: bool
) -> _Columns:
    """A role goes to the column that the user names, or that has a usual title, or that alone can have it."""
    header, body = _header_and_body(rows, finder, stated)
    free = header.filled or (body[0].filled if body else [])

    def take(role: str, candidates: list[int], is_needed: bool) -> int | None:
        if role in stated:
            candidates = _stated(header, stated[role])
        if len(candidates) > 1 or (is_needed and not candidates):
            raise _undecided(table, header, role, candidates)
        free[:] = [column for column in free if column not in candidates]
        return candidates[0] if candidates else None

    titled_labels = labels.matching(header.cells, labels.NAMES)
    others = [column for column in free if column not in titled_labels]
    path = take(roles.PATH, _path_columns(header, body, others, finder), is_needed=True)
    assert path is not None
    is_needed_as_label = needs_labels and len(free) == 1
    split = take(roles.SPLIT, _split_columns(header, body, free, is_needed_as_label), is_needed=False)
    possible_labels = [column for column in free if labels.plain_name(header.cell(column)) not in _NO_LABELS]
    if needs_labels and not possible_labels and len(free) == 1 and labels.plain_name(header.cell(free[0])) in _ID_NAMES:
        possible_labels = free
    if roles.LABEL not in stated:
        _refuse_other_tasks(table, header, body, [] if titled_labels else possible_labels)
    label = take(roles.LABEL, titled_labels or possible_labels, needs_labels and roles.LABEL not in stated)
    width = max([path, label or 0, split or 0, *free]) + 1
    if wide := next((row for row in body if row.filled[-1] >= width), None):
        raise InputError(
            f"{table}, line {wide.line}: {wide.filled[-1] + 1} cells, where the table has {width} columns. "
            "Put a label that holds the separator in quotes, and give each image one label."
        )
    return _Columns(header, body, path, label, split)


def _header_and_body(rows: list[Row], finder: _ImageFinder, stated: roles.Roles) -> tuple[Row, list[Row]]:
    """The header is above the first row that names an image: the row with most known titles, or else the nearest."""
    known = {*_PATH_NAMES, *_ID_NAMES, *labels.NAMES[0], *(labels.plain_name(name) for name in stated.values())}

    def known_titles(row: Row) -> int:
        return sum(labels.plain_name(cell) in known and not cell.isdecimal() for cell in row.cells)

    def is_sample(row: Row) -> bool:
        has_file_name = any(map(is_image_name, row.cells))
        if len(row.filled) == 1:  # a title such as "Labels for a.jpg", unless the table has begun
            return has_file_name and known_titles(rows[0]) > 0
        return has_file_name or (known_titles(row) < 2 and any(map(finder.anywhere, row.cells)))

    top = rows[:_TITLE_ROWS]
    first = next((position for position, row in enumerate(top) if is_sample(row)), len(top))
    header = max(reversed(top[:first]), key=lambda row: (known_titles(row), len(row.filled)), default=_NO_HEADER)
    if first < len(top) and not known_titles(header):
        above = top[first - 1] if first else _NO_HEADER
        least_titles = max(2, len(top[first].filled) - 1)  # pandas gives its index none
        header = above if len(above.filled) >= least_titles else _NO_HEADER
    if header is _NO_HEADER:
        return header, rows[first:]
    return header, [row for row in rows[rows.index(header) + 1 :] if row.cells != header.cells]


def _stated(header: Row, name: str) -> list[int]:
    """Find the column that the user names, by its title or its number from 1."""
    titled = [column for column in header.filled if header.cells[column] == name]
    titled = titled or labels.matching(header.cells, ((labels.plain_name(name),),))
    if titled or name == roles.NONE:
        return titled
    if name.isdecimal() and int(name) > 0:
        return [int(name) - 1]
    raise unknown("column", name, list(filter(None, header.cells)) or ["1", "2", "3"])


def _split_columns(header: Row, body: list[Row], columns: list[int], only_by_title: bool) -> list[int]:
    def holds_splits(column: int) -> bool:
        values = {row.cell(column) for row in body}
        if only_by_title or len(values) > _MOST_SPLITS or labels.matching([header.cell(column)], labels.NAMES):
            return False
        is_all_training = all(value.lower() in ("train", "training") for value in values)
        return is_all_training or len(set(splits.among(values).values())) > 1

    titled = [column for column in columns if labels.plain_name(header.cell(column)) in (*SPLIT_NAMES, *_FLAGS)]
    return titled[:1] or list(filter(holds_splits, columns))


def _path_columns(header: Row, body: list[Row], columns: list[int], finder: _ImageFinder) -> list[int]:
    def fit(column: int) -> tuple[int, int, bool]:
        """A label such as 2 may find 0002.jpg too. But paths find more files, and spell more of them as they are."""
        found = {row.cell(column): finder.anywhere(row.cell(column)) for row in body[:_JUDGED_ROWS]}
        names = [(cell, os.path.basename(path)) for cell, path in found.items() if path]
        spelt = [cell for cell, name in names if cell.endswith((name, os.path.splitext(name)[0]))]
        return len(names), len(spelt), labels.plain_name(header.cell(column)) in _ID_NAMES

    if titled := labels.matching(header.cells, (_PATH_NAMES,)):
        return titled
    fits = {column: fit(column) for column in columns}
    return [column for column in columns if any(fits[column]) and fits[column] == max(fits.values())]


def _refuse_other_tasks(table: str, header: Row, body: list[Row], possible_labels: list[int]) -> None:
    others = [column for column in header.filled if labels.plain_name(header.cells[column]) in OTHER_TASKS]
    others += [column for column in possible_labels if body and is_image_name(body[0].cell(column))]
    if others:
        raise InputError(
            f"{table} has the column '{header.cell(others[0]) or others[0] + 1}', but a table is read only as one "
            "class for each image. Export boxes as COCO or YOLO, keep masks in a folder, or use your own Dataset."
        )


def _undecided(table: str, header: Row, role: str, candidates: list[int]) -> InputError:
    titles = [header.cell(column) or str(column + 1) for column in candidates]
    cause = f"both '{titles[0]}' and '{titles[1]}' could be the {role}" if titles else f"none is the {role}"
    return InputError(
        f"Cannot tell which columns of {table} hold the image and its label: {cause}. Name them 'path' and 'label', "
        f"with paths relative to the table, or choose with --columns '{role}={titles[0] if titles else 'TITLE'}'."
    )

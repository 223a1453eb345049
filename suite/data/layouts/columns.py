"""Which of a table's columns hold the image, its label and its split."""

import os
from dataclasses import dataclass

from suite.data import roles
from suite.data.layouts import labels, splits
from suite.data.layouts.cells import Row
from suite.data.layouts.table_paths import ImageFinder
from suite.data.listing import is_image_name
from suite.values.errors import InputError, unknown

_PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "fname", "imagefile", "imagename"),
    *("image", "img", "imagefilename"),
)
_ID_NAMES = ("imageid", "imgid", "id", "name")
SPLIT_NAMES = ("split", "datasplit", "partition", "subset")
_FLAGS = {
    **dict.fromkeys(
        ["isvalid", "isval", "isvalidation", "validation"], (splits.TRAIN, splits.VAL)
    ),  # for no, and for yes
    **dict.fromkeys(
        ["istrain", "istraining", "istrainingimage", "istrainingimg", "train"], (splits.TEST, splits.TRAIN)
    ),
    **dict.fromkeys(["istest", "test"], (splits.TRAIN, splits.TEST)),
}
_TRUTH = {"false": 0, "0": 0, "no": 0, "true": 1, "1": 1, "yes": 1}
_CAPTIONS = ("text", "caption", "captions", "prompt", "description", "sentence", "additionalfeature", "groundtruth")
_NO_LABELS = (*_CAPTIONS, *_ID_NAMES, "width", "height", "index", "unnamed0")
OTHER_TASKS = ("xmin", "x1", "xcenter", "bbox", "bboxes", "boxes", "objects", "mask", "encodedpixels", "segmentation")
_TITLE_ROWS = 50  # the header is among so many first rows
_JUDGED_ROWS = 500  # enough to tell which column finds images
_MOST_SPLITS = 6  # a column with more values holds something else
_NO_HEADER = Row(0, [])


@dataclass
class Columns:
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


def locate(table: str, rows: list[Row], finder: ImageFinder, stated: roles.Roles, needs_labels: bool) -> Columns:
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
    path = take(roles.PATH, _path_columns(header, body, others, finder), True)
    assert path is not None
    is_needed_as_label = needs_labels and len(free) == 1
    split = take(roles.SPLIT, _split_columns(header, body, free, is_needed_as_label), False)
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
    return Columns(header, body, path, label, split)


def _header_and_body(rows: list[Row], finder: ImageFinder, stated: roles.Roles) -> tuple[Row, list[Row]]:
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
    """By its title, or its number from 1."""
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


def _path_columns(header: Row, body: list[Row], columns: list[int], finder: ImageFinder) -> list[int]:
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

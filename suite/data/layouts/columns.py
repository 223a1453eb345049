"""Which of a table's columns hold the image, its label and its split."""

import os
from dataclasses import dataclass, field

from suite.data.layouts import labels, splits
from suite.data.layouts.cells import Row
from suite.data.layouts.finder import Finder
from suite.data.listing import IMAGE_SUFFIXES
from suite.values.errors import InputError

_PATH_NAMES = (
    ("path", "filepath", "imagepath", "imgpath", "file", "filename", "fname", "imagefile", "imagename", "image", "img"),
    ("imageid", "imgid", "id", "name"),
)
SPLIT_NAMES = ("split", "datasplit", "partition", "subset")
_FLAGS = {
    **dict.fromkeys(["isvalid", "isval", "isvalidation"], (splits.TRAIN, splits.VAL)),  # for no, and for yes
    **dict.fromkeys(["istrain", "istraining", "istrainingimage"], (splits.TEST, splits.TRAIN)),
    "istest": (splits.TRAIN, splits.TEST),
}
_TRUTH = {"false": 0, "0": 0, "no": 0, "true": 1, "1": 1, "yes": 1}
_CAPTIONS = ("text", "caption", "captions", "prompt", "description", "sentence", "additionalfeature", "groundtruth")
OTHER_TASKS = ("xmin", "x1", "xcenter", "bbox", "bboxes", "boxes", "objects", "mask", "encodedpixels", "segmentation")
_TITLE_ROWS, _JUDGED_ROWS = 50, 500


@dataclass
class Columns:
    body: list[Row]
    path: int
    label: int | None
    header: Row = field(default_factory=lambda: Row(0, []))
    split: int | None = None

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
        raise InputError(f"{table}, line {row.line}: the split is '{cell}'. Write {expected}, or rename the column.")


def locate(table: str, rows: list[Row], finder: Finder, needs_labels: bool = True) -> Columns:
    found = _by_header(table, rows, needs_labels) or _by_content(table, rows, finder)
    if other := next((cell for cell in found.header.cells if labels.plain_name(cell) in OTHER_TASKS), None):
        raise InputError(
            f"{table} has the column '{other}', but a table is read only as one class for each image. "
            "Export boxes as COCO or YOLO and masks as images, or use a Dataset of your own."
        )
    width = max([found.path, found.label or 0, found.split or 0, *found.header.filled]) + 1
    if wide := next((row for row in found.body if row.filled[-1] >= width), None):
        raise InputError(
            f"{table}, line {wide.line}: {wide.filled[-1] + 1} cells, where the table has {width} columns. "
            "Put a label that holds the separator in quotes, and give each image one label."
        )
    return found


def _by_header(table: str, rows: list[Row], needs_labels: bool) -> Columns | None:
    for position, row in enumerate(rows[:_TITLE_ROWS]):
        paths, named = labels.matching(row.cells, _PATH_NAMES), labels.matching(row.cells, labels.NAMES)
        if not paths or (needs_labels and not named):
            continue
        body = [later for later in rows[position + 1 :] if later.cells != row.cells]
        split = _split_column(row, body, taken=paths + named)
        if not named:
            unread = (*_CAPTIONS, *OTHER_TASKS, *_PATH_NAMES[1], "width", "height")
            others = [column for column in row.filled if column not in (*paths, split)]
            named = [column for column in others if labels.plain_name(row.cells[column]) not in unread]
        for kind, columns in (("path", paths), ("label", named)):
            if len(columns) > 1:
                titles = " and ".join(f"'{row.cells[column]}'" for column in columns[:2])
                remedy = "Name the right one 'label'" if not needs_labels else "Rename or remove one"
                raise InputError(f"{table}, line {row.line}: both {titles} could be the {kind}. {remedy}.")
        return Columns(body, paths[0], named[0] if named else None, row, split)
    return None


def _split_column(header: Row, body: list[Row], taken: list[int]) -> int | None:
    """By its name, or else by what it holds."""
    others = [column for column in range(max(len(row.cells) for row in [header, *body[:1]])) if column not in taken]
    for column in others:
        if labels.plain_name(header.cell(column)) in (*SPLIT_NAMES, *_FLAGS):
            return column
    for column in others:
        values = {row.cell(column) for row in body}
        if len(values) <= 5 and all(map(splits.named_in, values)) and len(set(map(splits.named_in, values))) > 1:
            return column
    return None


def _by_content(table: str, rows: list[Row], finder: Finder) -> Columns:
    """With no header that we know, two columns speak for themselves, beside any of splits."""
    for position, row in enumerate(rows[:_TITLE_ROWS]):
        if len(row.filled) not in (2, 3) or not any(finder.find(row.cells[own], row.line) for own in row.filled):
            continue
        above = rows[position - 1] if position else Row(0, [])
        is_header = above.filled == row.filled and not any(map(_is_file_name, above.cells))
        header = above if is_header else Row(0, [])
        split = _split_column(header, rows[position:], []) if len(row.filled) == 3 else None
        both = [column for column in row.filled if column != split]
        if any(labels.plain_name(header.cell(column)) in SPLIT_NAMES for column in both):
            break
        if len(both) != 2:
            continue
        fits = [_fit_as_paths(rows[position : position + _JUDGED_ROWS], column, finder) for column in both]
        if fits[0] == fits[1]:
            break
        path, label = both if fits[0] > fits[1] else both[::-1]
        missing = [earlier for earlier in rows[:position] if _is_file_name(earlier.cell(path))]
        return Columns(missing + rows[position:], path, label, header, split)
    raise InputError(
        f"Cannot tell which columns of {table} hold the image and its label. Name them 'path' and 'label', "
        "with paths relative to the table."
    )


def _is_file_name(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _fit_as_paths(rows: list[Row], column: int, finder: Finder) -> tuple[int, int]:
    """A label such as 2 may find 0002.jpg too. But paths find more files, and spell more of them as they are."""
    found = {row.cell(column): finder.find(row.cell(column), row.line) for row in rows}
    names = [(cell, os.path.basename(path)) for cell, path in found.items() if path]
    return len(names), len([cell for cell, name in names if cell.endswith((name, os.path.splitext(name)[0]))])

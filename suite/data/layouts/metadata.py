"""Images beside a metadata.csv or metadata.jsonl, as Hugging Face has them, in one folder or one for each split."""

import json
import os
import re

from suite.data import files
from suite.data.files import Entry
from suite.data.layouts import cells, folders, splits, table
from suite.data.layouts.cells import Row
from suite.data.layouts.root import Root
from suite.data.listing import Listing, is_image
from suite.values.errors import InputError

_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.tsv")


def recognises(root: Root) -> bool:
    if not root.is_folder:
        return root.path.lower().endswith(".jsonl")
    return any(_names_files(entry) for entry in _tables(root))


def _names_files(table: Entry) -> bool:
    """Other datasets have a metadata.csv too, about anything."""
    with files.opened(table.path) as file:
        start = file.read(1 << 16).replace(b"\0", b"")
    if not start.strip():
        raise InputError(f"{table.path} is empty. Export it again, or remove it.")
    return bool(re.search(rb"(?i)file[_ ]?name|\bpath\b", start))


def _tables(root: Root) -> list[Entry]:
    return [entry for entry in root.files(*_NAMES, ".jsonl") if entry.name.lower() in _NAMES or not root.is_folder]


def read(root: Root) -> dict[str, Listing]:
    labelled, tables = table.Labelled(root.home), _tables(root)
    if any(len(folder.parts) > 1 and folder.files(*_NAMES) for folder in root.nearby):
        tables = [entry for entry in files.walk(root.path) if entry.name.lower() in _NAMES]
    for entry in tables:
        text, split = files.text_of(entry), splits.named_in(os.path.dirname(root.relative(entry.path)))
        rows = _rows(entry.path, text) if entry.name.lower().endswith(".jsonl") else cells.rows(entry.path, text)
        labelled.add(entry.path, rows, split, needs_labels=False)
    found = labelled.listings()
    train = found[splits.TRAIN]
    if not train.classes:
        note = f"{tables[0].name} has no column of labels, and its other columns are not delivered."
        if root.is_folder and len({os.path.dirname(path) for path in train.paths}) > 1:
            found = folders.read(root)
            found[splits.TRAIN].notes += [note, "The folders are the classes."]
            return found
        train.notes.append(note)
    if root.is_folder and (unlisted := _images_beside(tables) - labelled.count) > 0:
        train.notes.append(f"Not used: {unlisted:,} of the images, which have no row.")
    return found


def _images_beside(tables: list[Entry]) -> int:
    homes = {os.path.dirname(entry.path) for entry in tables}
    return len({entry.path for folder in homes for entry in files.walk(folder) if is_image(entry)})


def _rows(file: str, text: str) -> list[Row]:
    """As a table, with a column for each key."""
    records = {}
    for line, content in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        try:
            records[line] = dict(json.loads(content).items()) if content.strip() else {}
        except (ValueError, AttributeError):
            raise InputError(f"{file}, line {line} is not a JSON object. Write one on each line.") from None
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    body = [Row(line, [_cell(record.get(key)) for key in keys]) for line, record in records.items()]
    return [Row(1, keys), *(row for row in body if row.filled)]


def _cell(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        return _cell(value[0])
    if isinstance(value, str):
        return " ".join(value.strip().splitlines())
    return "" if value is None else json.dumps(value)

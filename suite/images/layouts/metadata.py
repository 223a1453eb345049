"""Reads images beside a metadata.csv, .jsonl or .parquet, as Hugging Face has them, in one folder or one a split."""

import json
import os
import re

from suite.images.dataset import roles
from suite.images.dataset.listing import Listing
from suite.images.layouts import folders, parquet, splits, table
from suite.images.layouts.root import Root
from suite.images.layouts.rows import Row, read_rows
from suite.system import files
from suite.system.files import Entry
from suite.values.errors import InputError
from suite.values.spec import Json

_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "metadata.parquet")


def recognises(root: Root) -> bool:
    if not root.is_folder and root.path.lower().endswith(".jsonl"):
        return True
    has_images = not root.is_folder or any(folder.images for folder in root.nearby)
    return has_images and any(_names_files(root, entry) for entry in _tables(root))


def _names_files(root: Root, entry: Entry) -> bool:
    """Tell whether the table has a column of files. Other datasets have a metadata.csv too, about anything."""
    if entry.name.lower().endswith(".parquet"):
        titles = "" if parquet.has_images(entry) else " ".join(parquet.titles(entry))
    else:
        titles = files.start_of(entry.path).decode(errors="replace")
        if not titles.strip():
            raise InputError(f"{entry.path} is empty. Export it again, or remove it.")
    is_stated = root.is_stated or roles.PATH in root.roles
    return bool(titles) and (is_stated or bool(re.search(r"(?i)file[_ ]?name|\bpath\b", titles)))


def _tables(root: Root) -> list[Entry]:
    if not root.is_folder:
        return root.files(".jsonl", "metadata.parquet")
    return [entry for entry in root.files(*_NAMES) if entry.name.lower() in _NAMES]


def read(root: Root) -> dict[str, Listing]:
    tables = [entry for entry in root.walk(root.path) if entry.name.lower() in _NAMES] or _tables(root)
    paths = [root.relative(entry.path) for entry in tables]
    splits.refuse_several_datasets(root.home, paths)
    root.account_for(paths)
    labelled = table.Labelled(root)
    for entry, split in zip(tables, splits.of_files(paths), strict=True):
        labelled.add(entry.path, _rows(entry), split, needs_labels=False)
    found = labelled.listings()
    train = found[splits.TRAIN]
    if not train.classes:
        note = f"{tables[0].name} has no column of labels, and its other columns are not delivered."
        has_folders = root.is_folder and len({os.path.dirname(path) for path in train.paths}) > 1
        if has_folders and not root.roles and (by_folder := folders.read(root)).keys() >= found.keys():
            by_folder[splits.TRAIN].notes += [note, "The folders are the classes."]
            return by_folder
        train.notes.append(note)
    return found


def _rows(entry: Entry) -> list[Row]:
    """Read the file as a table, with a column for each key."""
    if entry.name.lower().endswith(".parquet"):
        records = dict(enumerate(parquet.records(entry), 1))
    elif entry.name.lower().endswith(".jsonl"):
        records = _json_records(entry)
    else:
        return read_rows(entry.path, files.text_of(entry))
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    body = [Row(line, [_cell(record.get(key)) for key in keys]) for line, record in records.items()]
    return [Row(1, keys), *(row for row in body if row.filled)]


def _json_records(entry: Entry) -> dict[int, Json]:
    records = {}
    for line, content in enumerate(re.split(r"\r\n?|\n", files.text_of(entry)), 1):
        try:
            records[line] = dict(json.loads(content).items()) if content.strip() else {}
        except (ValueError, AttributeError):
            raise InputError(f"{entry.path}, line {line} is not a JSON object. Write one on each line.") from None
    return records


def _cell(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        return _cell(value[0])
    if isinstance(value, str):
        return " ".join(value.strip().splitlines())
    return "" if value is None else json.dumps(value, default=str)

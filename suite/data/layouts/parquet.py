"""Parquet files with a column of images, as Hugging Face, pandas and Spark write them."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from suite.data import files, remote
from suite.data.files import Entry
from suite.data.layouts import columns, labels, members, splits
from suite.data.layouts.members import Label, Members
from suite.data.layouts.root import Root
from suite.data.listing import Listing
from suite.data.packings import PARQUET, Packing
from suite.system import progress
from suite.values.errors import InputError

_SUFFIXES = (".parquet", ".parq", ".pq")
_READERS = 8


class _Schema(NamedTuple):
    image: str  # the column's path
    label: str | None
    split: str | None
    names: list[str]  # of the classes


class _File(NamedTuple):
    schema: _Schema
    groups: list[tuple[int, int]]  # each one's rows, and the mean size of its images
    labels: list[Label]
    splits: list[str] | None


def recognises(root: Root) -> bool:
    return members.are_the_data(root, _SUFFIXES)


def read(root: Root) -> Mapping[str, Listing]:
    """The footers and the labels of all files, but no image."""
    by_file = {entry: split for split, own in members.files_by_split(root, _SUFFIXES).items() for entry in own}
    _refuse_several_datasets(root, by_file)
    entries = list(by_file)
    opened = files.in_threads(lambda entry: _open(entry.path, root.relative(entry.path)), entries, _READERS)
    by_split: dict[str | None, Members] = defaultdict(Members)
    blocks: list[tuple[str, int]] = []
    schemas = []
    for entry, file in zip(entries, progress.track(opened, "Listing Parquet files", len(entries), 1), strict=True):
        schemas.append(file.schema)
        if file.schema.image != schemas[0].image:
            raise InputError(f"{entry.path} has its images in another column than {entries[0].path}. Move one away.")
        _add(root.relative(entry.path), file, by_file[entry], blocks, by_split)
    chosen, packing = (
        splits.chosen(by_split or {None: Members()}),
        Packing(PARQUET, root.home, blocks, schemas[0].image),
    )
    names = max((schema.names for schema in schemas), key=len)
    found = members.listings(root, packing, entries, chosen, names)
    notes = found[splits.TRAIN].notes
    if not found[splits.TRAIN].classes:
        notes.append("No column is named 'label', and the other columns are not delivered.")
    notes += splits.left_out({split: len(own.paths) for split, own in by_split.items()} or {None: 0}, "rows")
    return found


def _refuse_several_datasets(root: Root, by_file: dict[Entry, str | None]) -> None:
    """A repository on the Hugging Face hub has a folder for each of its configurations."""
    first = [entry.path for entry, split in by_file.items() if split == splits.TRAIN and "-00000-of-" in entry.name]
    folders = sorted({os.path.dirname(path) for path in first})
    if len(folders) > 1:
        raise InputError(f"{folders[0]} and {folders[1]} each hold a dataset. Give --data one of them.")


def _add(
    name: str, file: _File, split: str | None, blocks: list[tuple[str, int]], by_split: dict[str | None, Members]
) -> None:
    places = np.zeros((len(file.labels), 4), np.int64)
    first = 0
    for group, (count, size) in enumerate(file.groups):
        places[first : first + count] = np.column_stack(np.broadcast_arrays(len(blocks), np.arange(count), 0, size))
        blocks.append((name, group))
        first += count
    named = {value: splits.named_in(value) for value in file.splits or []}
    if odd := [value for value, own in named.items() if own is None]:
        raise InputError(f"{name} has the split '{odd[0]}'. Write train, val or test, or rename the column.")
    rows_by_split = defaultdict(list)
    for row in range(len(places)):
        rows_by_split[named[file.splits[row]] if file.splits else split].append(row)
    for own, rows in rows_by_split.items():
        by_split[own].paths += [f"{name}#{row}" for row in rows]
        by_split[own].labels += [file.labels[row] for row in rows]
        by_split[own].places.append(places[rows])


def _open(path: str, relative: str) -> _File:
    import pyarrow
    import pyarrow.parquet

    try:
        with remote.explained(path), files.opened(path) as opened:
            file = pyarrow.parquet.ParquetFile(opened)
            schema, footer = _schema(path, file.schema_arrow), file.metadata
            small = file.read([name for name in (schema.label, schema.split) if name], use_threads=False).to_pydict()
    except (pyarrow.ArrowException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} cannot be read as Parquet ({cause}). Fetch it again, or move it away.") from None
    column = [footer.schema.column(index).path for index in range(footer.num_columns)].index(schema.image)
    groups = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        chunk = group.column(column)
        if group.num_rows and chunk.is_stats_set and chunk.statistics.null_count == group.num_rows:
            raise InputError(f"{path} holds only the paths of its images. Embed them, or save paths and labels as CSV.")
        groups.append((group.num_rows, max(1, chunk.total_uncompressed_size // max(1, group.num_rows))))
    values = small.get(schema.label or "") or [_partition(relative)] * footer.num_rows
    read = {value: members.label(value) for value in set(values)}
    split_names = list(map(str, small[schema.split])) if schema.split else None
    return _File(schema, groups, [read[value] for value in values], split_names)


def _partition(path: str) -> str | None:
    """Spark and Arrow move a column into the folders' names, as in label=cat/."""
    pairs = re.findall(r"([^/=]+)=([^/]*)/", path)
    return next((pairs[column][1] for column in labels.matching([key for key, _ in pairs], labels.NAMES)), None)


def _schema(path: str, schema: Any) -> _Schema:
    import pyarrow.types as types

    def is_bytes(kind: Any) -> bool:
        return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)

    images = {own.name: own.name for own in schema if is_bytes(own.type)}
    for own in schema:
        if types.is_struct(own.type) and any(part.name == "bytes" and is_bytes(part.type) for part in own.type):
            images[own.name] = f"{own.name}.bytes"
    if not images:
        raise InputError(
            f"{path} has no column of encoded images, only {', '.join(schema.names)}. Use your own Dataset."
        )
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    classes = {name: own["names"] for name, own in described.items() if isinstance(own, dict) and "names" in own}
    named = [schema.names[column] for column in labels.matching(schema.names, labels.NAMES)] or list(classes)
    others = [name for name in schema.names if labels.plain_name(name) in columns.OTHER_TASKS]
    others += list(images)[1:] + [name for name in named if types.is_nested(schema.field(name).type)]
    if others:
        raise InputError(
            f"{path} has the column '{others[0]}', but Parquet is read only as one image and one class for each row. "
            "Use a Dataset of your own."
        )
    if len(named) > 1:
        raise InputError(f"{path}: both '{named[0]}' and '{named[1]}' could be the label. Name the right one 'label'.")
    label = named[0] if named else None
    split = next((name for name in schema.names if labels.plain_name(name) in columns.SPLIT_NAMES), None)
    return _Schema(next(iter(images.values())), label, split, classes.get(label or "", []))

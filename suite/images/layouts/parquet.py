"""Reads Parquet files with a column of images, as Hugging Face, pandas and Spark write them."""

import json
import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from suite.catalog.library import PARQUET
from suite.images.dataset import roles
from suite.images.dataset.listing import Listing
from suite.images.dataset.packings import Packing
from suite.images.layouts import labels, packed, splits, table, tar
from suite.images.layouts.packed import Label, Samples
from suite.images.layouts.root import Root
from suite.system import files, progress
from suite.system.files import Entry
from suite.values.errors import InputError, check_known
from suite.values.spec import Json

if TYPE_CHECKING:
    from pyarrow import DataType, Schema
    from pyarrow.parquet import ParquetFile

_SUFFIXES = (".parquet", ".parq", ".pq")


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
    """Parquet without images describes those of tar shards or of a folder, if there are any."""
    if not packed.are_the_data(root, _SUFFIXES):
        return False
    is_alone = not (root.files(*tar.SUFFIXES) or any(folder.images for folder in root.nearby))
    return is_alone or has_images(root.files(*_SUFFIXES)[0])


def read(root: Root) -> Mapping[str, Listing]:
    """Read the footers and the labels of all files, but no image."""
    by_file = {entry: split for split, found in packed.files_by_split(root, _SUFFIXES).items() for entry in found}
    entries = list(by_file)
    opened = files.in_threads(partial(_open, root), entries, files.READERS)
    by_split: dict[str | None, Samples] = defaultdict(Samples)
    blocks: list[tuple[str, int]] = []
    schemas = []
    for entry, file in zip(entries, progress.track(opened, "Listing Parquet files", len(entries), 1), strict=True):
        schemas.append(file.schema)
        has_other_names = any(map(operator.ne, file.schema.names, schemas[0].names))
        if file.schema.image != schemas[0].image or has_other_names:
            raise InputError(
                f"{entries[0].path} and {entry.path} differ in their columns or classes, so they are of two datasets. "
                "Give --data one of them, or its folder."
            )
        _add(root.relative(entry.path), file, by_file[entry], blocks, by_split)
    by_split = by_split or {None: Samples()}
    packing = Packing(PARQUET, root.home, blocks, schemas[0].image)
    names = max((schema.names for schema in schemas), key=len)
    found = packed.listings(root, packing, entries, splits.chosen(by_split), names)
    notes = found[splits.TRAIN].notes
    if not found[splits.TRAIN].classes:
        notes.append("No column is named 'label', and the others are not delivered. --columns label=NAME takes one.")
    notes += splits.left_out(by_split, "rows")
    return found


def has_images(entry: Entry) -> bool:
    with _opened(entry.path) as file:
        return bool(_image_columns(file.schema_arrow))


def titles(entry: Entry) -> list[str]:
    with _opened(entry.path) as file:
        return file.schema_arrow.names


def records(entry: Entry) -> list[Json]:
    with _opened(entry.path) as file:
        return file.read(use_threads=False).to_pylist()


@contextmanager
def _opened(path: str) -> Iterator["ParquetFile"]:
    import pyarrow
    import pyarrow.parquet

    try:
        with files.file_system(path).explained(path), files.opened(path) as opened:
            yield pyarrow.parquet.ParquetFile(opened)
    except (pyarrow.ArrowException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} cannot be read as Parquet ({cause}). Fetch it again, or move it away.") from None


def _add(
    name: str, file: _File, split: str | None, blocks: list[tuple[str, int]], by_split: dict[str | None, Samples]
) -> None:
    places = np.zeros((len(file.labels), 4), np.int64)
    first = 0
    for group, (count, size) in enumerate(file.groups):
        places[first : first + count] = np.column_stack(np.broadcast_arrays(len(blocks), np.arange(count), 0, size))
        blocks.append((name, group))
        first += count
    named = {value: splits.named_in(value) for value in file.splits or []}
    if odd := [value for value in named if named[value] is None]:
        raise InputError(f"{name} has the split '{odd[0]}'. Write train, val or test, or use --columns split=none.")
    rows_by_split = defaultdict(list)
    for row in range(len(places)):
        rows_by_split[named[file.splits[row]] if file.splits else split].append(row)
    for row_split, rows in rows_by_split.items():
        by_split[row_split].paths += [f"{name}#{row}" for row in rows]
        by_split[row_split].labels += [file.labels[row] for row in rows]
        by_split[row_split].places.append(places[rows])


def _open(root: Root, entry: Entry) -> _File:
    path = entry.path
    with _opened(path) as file:
        schema, footer = _schema(path, file.schema_arrow, root.roles), file.metadata
        small = file.read([name for name in (schema.label, schema.split) if name], use_threads=False).to_pydict()
    column = [footer.schema.column(index).path for index in range(footer.num_columns)].index(schema.image)
    groups = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        chunk = group.column(column)
        if group.num_rows and chunk.is_stats_set and chunk.statistics.null_count == group.num_rows:
            raise InputError(f"{path} holds only the paths of its images. Embed them, or save paths and labels as CSV.")
        groups.append((group.num_rows, max(1, chunk.total_uncompressed_size // max(1, group.num_rows))))
    values = small.get(schema.label or "") or [_partition(root.relative(path))] * footer.num_rows
    read = {value: packed.label(value) for value in set(values)}
    split_names = list(map(str, small[schema.split])) if schema.split else None
    return _File(schema, groups, [read[value] for value in values], split_names)


def _partition(path: str) -> str | None:
    """Return the label in a path such as label=cat/, where Spark and Arrow move a column."""
    pairs = re.findall(r"([^/=]+)=([^/]*)/", path)
    return next((pairs[column][1] for column in labels.matching([key for key, _ in pairs], labels.NAMES)), None)


def _image_columns(schema: "Schema") -> dict[str, str]:
    """Map each column that may hold images to the path of its bytes."""
    import pyarrow.types as types

    def is_bytes(kind: "DataType") -> bool:
        return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)

    found = {column.name: column.name for column in schema if is_bytes(column.type)}
    for column in schema:
        if types.is_struct(column.type) and any(part.name == "bytes" and is_bytes(part.type) for part in column.type):
            found[column.name] = f"{column.name}.bytes"
    return found


def _schema(path: str, schema: "Schema", stated: roles.Roles) -> _Schema:
    from pyarrow.types import is_nested

    def named(role: str, usual: list[str], allowed: list[str]) -> list[str]:
        if role not in stated:
            return usual
        check_known("column", [stated[role]], allowed)
        return [stated[role]] if stated[role] in schema.names else []

    image_columns = _image_columns(schema)
    if not image_columns:
        raise InputError(
            f"{path} has no column of encoded images, only {', '.join(schema.names)}. Use your own Dataset."
        )
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    classes = {name: kind["names"] for name, kind in described.items() if isinstance(kind, dict) and "names" in kind}
    usual_labels = [schema.names[column] for column in labels.matching(schema.names, labels.NAMES)] or list(classes)
    usual_splits = [name for name in schema.names if labels.plain_name(name) in table.SPLIT_NAMES]
    images = named(roles.PATH, list(image_columns), list(image_columns))
    label = named(roles.LABEL, usual_labels, [*schema.names, roles.NONE])
    split = named(roles.SPLIT, usual_splits, [*schema.names, roles.NONE])
    others = images[1:] + [name for name in label if is_nested(schema.field(name).type)]
    if roles.LABEL not in stated:
        others += [name for name in schema.names if labels.plain_name(name) in table.OTHER_TASKS]
    if others:
        raise InputError(
            f"{path} has the column '{others[0]}', but Parquet is read only as one image and one class for each row. "
            f"Choose those with --columns path={images[0]},label=NAME, or use a Dataset of your own."
        )
    if len(label) > 1:
        raise InputError(
            f"{path}: both '{label[0]}' and '{label[1]}' could be the label. Choose with --columns label={label[0]}."
        )
    names = classes.get(label[0], []) if label else []
    return _Schema(image_columns[images[0]], next(iter(label), None), next(iter(split), None), names)

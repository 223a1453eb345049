"""A table of paths and labels, perhaps with a column of splits."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from suite.data import files, roles
from suite.data.layouts import cells, columns, labels, splits
from suite.data.layouts.cells import Row
from suite.data.layouts.root import Root
from suite.data.layouts.table_paths import ImageFinder
from suite.data.listing import NOT_IN_TRAINING, UNLABELLED, Listing
from suite.values.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".tab")


def recognises(root: Root) -> bool:
    return not root.is_folder and root.path.lower().endswith(SUFFIXES)


def read(root: Root) -> dict[str, Listing]:
    labelled = Labelled(root)
    labelled.add(root.path, cells.rows(root.path, files.read_text(root.path, files.size_now(root.path) or 0)))
    return labelled.listings()


class _Sample(NamedTuple):
    label: str | None  # None: its table has none
    split: str | None
    line: int


@dataclass
class Labelled:
    """The samples of one table, or of several."""

    root: Root
    _samples: dict[str, _Sample] = field(default_factory=dict)
    _skipped: list[tuple[str, str]] = field(default_factory=list)
    _origin: str = ""  # the first table that has labels
    _title: str = ""  # of their column

    def add(self, table: str, rows: list[Row], split: str | None = None, needs_labels: bool = True) -> None:
        finder, folder = ImageFinder(self.root, table), os.path.dirname(self.root.relative(table))
        found = columns.locate(table, rows, finder, self.root.roles, needs_labels)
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
                raise cells.unclosed_quote(table, row.line)
            path = os.path.join(folder, paths.get(row.line) or name or os.path.basename(table))
            if row.line not in paths:
                self._skipped.append((path, f"line {row.line}: {'no such image' if name else 'no path'}"))
            elif label in missing:
                self._skipped.append((path, f"line {row.line}: no label"))
            else:
                self._keep(table, name, path, _Sample(label, row_split, row.line))

    def _keep(self, table: str, name: str, path: str, sample: _Sample) -> None:
        earlier = self._samples.setdefault(path, sample)
        for verb, first, second in (("labels", earlier.label, sample.label), ("has", earlier.split, sample.split)):
            if first != second:
                raise InputError(
                    f"{table} {verb} {name} '{first}' on line {earlier.line} and '{second}' on line {sample.line}. "
                    "Keep one."
                )

    def listings(self) -> dict[str, Listing]:
        by_split = self._by_split()
        chosen = splits.chosen(by_split)
        where = self._labels(chosen[splits.TRAIN])
        held_out = self._labels(chosen.get(splits.VAL, []))
        in_class_folders = all(f"/{sample.label}/" in f"/{path}" for path, sample in self._samples.items())
        are_names = in_class_folders or roles.LABEL in self.root.roles
        names = labels.classes(self._origin, where, len(chosen[splits.TRAIN]), self._title, are_names)
        labels.refuse_other_spellings(self._origin, held_out | where)
        found = {split: self._listing(paths, names) for split, paths in chosen.items()}
        train = found[splits.TRAIN]
        for path, reason in self._skipped:
            train.skip(path, reason)
        train.notes += labels.renumbering(names)
        train.notes += labels.only_in_validation(held_out.keys() - where.keys())
        train.notes += splits.left_out(by_split, "rows")
        self.root.account_for(path for paths in by_split.values() if paths not in chosen.values() for path in paths)
        return found

    def _labels(self, paths: list[str]) -> dict[str, str]:
        """Where each first stands."""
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

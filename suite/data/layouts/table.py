"""A table of paths and labels, perhaps with a column of splits."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from suite.data import files
from suite.data.layouts import cells, columns, labels, splits
from suite.data.layouts.cells import Row
from suite.data.layouts.finder import Finder
from suite.data.layouts.root import Root
from suite.data.listing import UNLABELLED, Listing
from suite.values.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".tab")


def recognises(root: Root) -> bool:
    return not root.is_folder and root.path.lower().endswith(SUFFIXES)


def read(root: Root) -> dict[str, Listing]:
    labelled = Labelled(root.home)
    labelled.add(root.path, cells.rows(root.path, files.read_text(root.path, files.size_now(root.path) or 0)))
    return labelled.listings()


class _Sample(NamedTuple):
    label: str | None  # None: its table has none
    split: str | None
    line: int


@dataclass
class Labelled:
    """The samples of one table, or of several."""

    home: str
    _samples: dict[str, _Sample] = field(default_factory=dict)
    _skipped: list[tuple[str, str]] = field(default_factory=list)
    _origin: str = ""
    _header: str = ""

    def add(self, table: str, rows: list[Row], split: str | None = None, needs_labels: bool = True) -> None:
        finder, folder = Finder(table), os.path.dirname(table).removeprefix(self.home).lstrip("/")
        found = columns.locate(table, rows, finder, needs_labels)
        texts = [None if found.label is None else labels.whole_number(row.cell(found.label)) for row in found.body]
        missing = labels.missing_among({text for text in texts if text is not None})
        if found.label is not None and not self._origin:
            self._origin, self._header = table, found.header.cell(found.label)
        for row, label in zip(found.body, texts, strict=True):
            name, own_split = row.cell(found.path), found.split_of(table, row) or split
            if "\n" in name + (label or ""):
                raise cells.unclosed_quote(table, row.line)
            path = finder.find(name, row.line, own_split or "")
            if path is None:
                reason = "no such image" if name else "no path"
                self._skipped.append(
                    (os.path.join(folder, name or os.path.basename(table)), f"line {row.line}: {reason}")
                )
            elif label in missing:
                self._skipped.append((os.path.join(folder, path), f"line {row.line}: no label"))
            else:
                self._keep(table, name, os.path.join(folder, path), _Sample(label, own_split, row.line))

    @property
    def count(self) -> int:
        return len(self._samples) + len(self._skipped)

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
        names = labels.classes(self._origin, where, len(chosen[splits.TRAIN]), self._header)
        labels.refuse_other_spellings(self._origin, held_out | where)
        found = {split: self._listing(paths, names) for split, paths in chosen.items()}
        train = found[splits.TRAIN]
        for path, reason in self._skipped:
            train.skip(path, reason)
        train.notes += labels.renumbering(names)
        train.notes += labels.only_in_validation(held_out.keys() - where.keys())
        train.notes += splits.left_out({split: len(paths) for split, paths in by_split.items()}, "rows")
        return found

    def _labels(self, paths: list[str]) -> dict[str, str]:
        """Where each first stands."""
        where: dict[str, str] = {}
        for sample in map(self._samples.__getitem__, paths):
            if sample.label is not None:
                where.setdefault(sample.label, f"on line {sample.line}")
        return where

    def _by_split(self) -> dict[str | None, list[str]]:
        """Without a column of splits, the paths may begin with one."""
        leading = {path: splits.named_in(path.partition("/")[0]) if "/" in path else None for path in self._samples}
        counts = Counter(leading.values())
        by_folder = splits.TRAIN in counts and len(counts) > 1 and None not in counts
        by_split: dict[str | None, list[str]] = defaultdict(list)
        for path, sample in self._samples.items():
            by_split[sample.split or (leading[path] if by_folder else None)].append(path)
        return by_split or {None: []}

    def _listing(self, paths: list[str], names: list[str]) -> Listing:
        listing = Listing(self.home, names)
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)} or {None: UNLABELLED}
        for path in sorted(paths):
            label = self._samples[path].label
            if label in numbers:
                listing.add(path, numbers[label])
            else:
                listing.skip(path, "this class is not in the training data" if label else "no label")
        return listing

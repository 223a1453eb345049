"""Splits the text of a table into rows and cells, whichever separator and line ends it was saved with."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from suite.values.errors import InputError

_SNIFFED_CHARACTERS = 50_000


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell]


def read_rows(table: str, text: str) -> list[Row]:
    """Return the rows that hold anything, split by the separator that divides most of them evenly."""
    text = text.rstrip("\x1a") + "\n"
    start = _lines(text[:_SNIFFED_CHARACTERS])

    def evenness(separator: str) -> int:
        split = csv.reader(start, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(cells) for cells in split if len(list(filter(str.strip, cells))) > 1)
        return max(widths.values(), default=0)

    separator = max("\t;,|", key=evenness)
    return [row for row in _split(table, _lines(text), separator if evenness(separator) else " ") if any(row.cells)]


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


def _split(table: str, lines: list[str], separator: str) -> Iterator[Row]:
    reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            if any("\n" in cell for cell in cells):  # a note may run over several lines, if its quotes are in order
                list(csv.reader(lines[done : reader.line_num], delimiter=separator, skipinitialspace=True, strict=True))
            yield Row(done + 1, [unicodedata.normalize("NFC", cell.strip()) for cell in cells])
            done = reader.line_num
    except csv.Error as error:
        if '"' in lines[done]:
            raise unclosed_quote(table, done + 1) from None
        raise InputError(f"{table} is not a table of text (line {done + 1}: {error}). Save it as CSV.") from None


def unclosed_quote(table: str, line: int) -> InputError:
    return InputError(
        f"{table}, line {line}: a quote is not closed on its line, so it would swallow the rows below. "
        'Close it, or write a quote that belongs to the text as "" inside a quoted cell.'
    )

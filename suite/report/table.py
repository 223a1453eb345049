"""A table of text, which the terminal and the HTML page both draw."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from suite.values.metrics import Metric


@dataclass(frozen=True)
class Column:
    header: str
    cell: Callable[[Any], str]  # of one row's subject
    numeric: bool = False
    optional: bool = False  # a narrow terminal leaves it out


def metric_column(metric: Metric, optional: bool = False) -> Column:
    return Column(metric.label, lambda trial: metric.text(trial.metrics.get(metric)), True, optional)


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    subjects: Sequence[Any]  # one for each row
    highlight: Any = None  # one of them
    note: str = ""

    @property
    def rows(self) -> list[list[str]]:
        return [[column.cell(subject) for column in self.columns] for subject in self.subjects]

    def without_empty_columns(self) -> "Table":
        return self._with(column for column in self.columns if any(map(column.cell, self.subjects)))

    def narrow(self) -> "Table":
        return self._with(column for column in self.columns if not column.optional)

    def _with(self, columns: Iterable[Column]) -> "Table":
        return replace(self, columns=list(columns))

"""A result in the terminal. Names from the data are printed as text, never as markup."""

import textwrap
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.segment import Segment
from rich.table import Table as RichTable
from rich.text import Text

from suite.report import pasting, prose, tables, verdict
from suite.report.table import Table
from suite.values.result import Result, StudyResult
from suite.values.text import encodable, printable

_WIDE = 120


class _Screen(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(encodable(printable(text), self.encoding), **options)

    def render(self, renderable: Any, options: Any = None) -> Iterable[Segment]:
        """Styled text and rich's own signs do not pass through `render_str`."""
        for segment in super().render(renderable, options):
            yield segment._replace(text=encodable(segment.text, self.encoding))


def console(stderr: bool = False) -> Console:
    screen = _Screen(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = 160  # a log file has no edge
    return screen


def show_table(table: Table, screen: Console) -> None:
    if screen.width < _WIDE:
        table = table.narrow()
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=screen.width < _WIDE)
    for column in table.columns:
        whole = column.header in (tables.RATE.header, tables.LIBRARY.header)
        drawn.add_column(column.header, justify="right" if column.numeric else "left", overflow="fold", no_wrap=whole)
    for subject, row in zip(table.subjects, table.rows, strict=True):
        drawn.add_row(
            *(Text(printable(cell)) for cell in row), style="bold green" if subject is table.highlight else None
        )
    screen.print(f"\n{table.title}", style="bold")
    screen.print(drawn)
    if table.note:
        screen.print(table.note, style="dim")


def show_result(result: StudyResult, screen: Console) -> None:
    screen.print(f"\n{prose.dataset_text(result)}")
    _show_verdict(result, screen)
    for table in tables.of_result(result):
        show_table(table, screen)
    if result.asked.is_timed and (line := prose.unsupported_text(result.trials)):
        screen.print(f"\n{line}", style="dim", soft_wrap=True)
    show_warnings(result, screen)
    _show_what_to_do(result, screen)


def show_warnings(result: Result, screen: Console) -> None:
    if result.warnings:
        screen.print()
    for warning in result.warnings:
        screen.print(f"Warning ({warning.code}): {warning.message}", style="yellow", soft_wrap=True)


def show_answer(result: StudyResult, screen: Console) -> None:
    _show_verdict(result, screen)
    _show_what_to_do(result, screen)


def _show_verdict(result: StudyResult, screen: Console) -> None:
    screen.print(result.verdict, style="bold", soft_wrap=True)
    for line in verdict.explanation(result):
        screen.print(line, soft_wrap=True)


def _show_what_to_do(result: StudyResult, screen: Console) -> None:
    if code := pasting.code(result):
        screen.print("\n" + textwrap.indent(code, "    "), style="cyan", soft_wrap=True)
    screen.print(f"\nReport: {result.report}", soft_wrap=True)
    if result.link:
        start = " (start it with `suite ui`)" if result.link.startswith("http://127.0.0.1:5000/") else ""
        screen.print(f"MLflow{start}: {result.link}", soft_wrap=True)

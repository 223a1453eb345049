"""A result in the terminal. Names from the data are printed as text, never as markup."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from suite.report import landscape, prose, tables
from suite.spec import Json


def console(stderr: bool = False) -> Console:
    screen = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = 160  # a log file has no edge
    return screen


def show_table(table: tables.Table, screen: Console) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=screen.width < 120)
    for header in table.headers:
        numeric = header in tables.NUMERIC
        drawn.add_column(
            header, justify="right" if numeric else "left", overflow="fold", no_wrap=header in ("samples/s", "library")
        )
    for index, row in enumerate(table.rows):
        drawn.add_row(*map(Text, row), style="bold green" if index == table.highlight else None)
    screen.print(f"\n{table.title}", style="bold")
    screen.print(drawn)
    if table.note:
        screen.print(table.note, style="dim")


def show_result(result: Json, screen: Console) -> None:
    screen.print(f"\n{prose.dataset_text(result)}")
    for table in tables.of_result(result):
        show_table(table if screen.width >= 120 else table.without("CPU-s/1k", "memory", "conversion"), screen)
    _show_warnings(result, screen)
    show_answer(result, screen)


def show_paper(result: Json, screen: Console) -> None:
    for table in landscape.tables(result):
        show_table(table, screen)
    _show_warnings(result, screen)
    screen.print(result["verdict"], style="bold")
    for line in [*result["findings"], f"\nReport: {result['report']}"]:
        screen.print(line, soft_wrap=True)


def _show_warnings(result: Json, screen: Console) -> None:
    screen.print()
    for warning in result["warnings"]:
        screen.print(f"Warning ({warning['code']}): {warning['message']}", style="yellow", soft_wrap=True)


def show_answer(result: Json, screen: Console) -> None:
    screen.print(result["verdict"], style="bold", soft_wrap=True)
    for line in prose.explanation(result):
        screen.print(line, soft_wrap=True)
    if result["best"]:
        screen.print("\n    " + prose.code_to_paste(result).replace("\n", "\n    "), style="cyan", soft_wrap=True)
    screen.print(f"\nReport: {result['report']}", soft_wrap=True)
    if result["link"]:
        start = " (start it with `suite ui`)" if result["link"].startswith("http://127.0.0.1:5000/") else ""
        screen.print(f"MLflow{start}: {result['link']}", soft_wrap=True)

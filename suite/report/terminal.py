"""Shows a running study and its result in the terminal. Names from the data are printed as text, never as markup."""

import textwrap
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.segment import Segment
from rich.table import Table as RichTable
from rich.text import Text

from suite.report import pasting, prose, tables, verdict
from suite.report.tables import Table
from suite.values import units
from suite.values.errors import encodable, printable
from suite.values.machine import Machine
from suite.values.result import Result, StudyResult
from suite.values.spec import Candidate, short_name
from suite.values.trial import Phase, Trial

_WIDE = 120


class _Screen(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(encodable(printable(text), self.encoding), **options)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        """Make styled text and rich's own signs encodable too, as they do not pass through `render_str`."""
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
    for line in result.verdict.split("\n"):
        screen.print(line, style="bold" if verdict.is_firm(result) else "bold yellow", soft_wrap=True)
    for line in verdict.explanation(result):
        screen.print(line, soft_wrap=True)


def _show_what_to_do(result: StudyResult, screen: Console) -> None:
    if code := pasting.code(result):
        screen.print("\n" + textwrap.indent(code, "    "), style="cyan", soft_wrap=True)
    screen.print(f"\nReport: {result.report}", soft_wrap=True)
    if result.link:
        start = " (start it with `suite ui`)" if result.link.startswith("http://127.0.0.1:5000/") else ""
        screen.print(f"MLflow{start}: {result.link}", soft_wrap=True)


class Live:
    """This prints a line for each trial as a study runs, and a progress bar for long work."""

    def __init__(self, screen: Console) -> None:
        self._screen = screen
        self._label: str | None = None
        self._bar: Progress | None = None

    def opening(self, command: str, budget: float | None, machine: Machine, libraries: list[str]) -> None:
        hardware = ", ".join([f"{machine.cpus} CPUs", f"{units.size(machine.free_memory)} free", *machine.gpus[:1]])
        within = f" within {units.duration(budget)}" if budget else ""
        self.say(f"suite {command}{within} on {hardware}: {', '.join(map(short_name, libraries))}")

    def say(self, text: str, style: str | None = None) -> None:
        self.close()
        self._screen.print(text, style=style, soft_wrap=True)

    def progress(self, label: str, done: int, total: int) -> None:
        if not self._screen.is_terminal:
            if label != self._label:
                self.say(f"{label} ({total:,})" if total > 1 else label)
        elif self._bar and label == self._label:
            self._bar.update(self._bar.task_ids[0], completed=done, refresh=True)
        else:
            self._show(label, total)
        self._label = label

    def running(self, candidate: Candidate, phase: Phase) -> None:
        if self._screen.is_terminal:
            settings = prose.settings_text(candidate)
            self._show(f"{'':13}{phase:9}{short_name(candidate.library):12}{settings} ...", None)

    def unsupported(self, trials: list[Trial]) -> None:
        if line := prose.unsupported_text(trials):
            self.say(line, "dim")

    def finished(self, trial: Trial, elapsed: float) -> None:
        if trial.status == "unsupported" and not trial.seconds:
            return  # they share a line
        outcome = f"{units.rate(trial.rate):>7} /s" if trial.rate else f"{trial.status:>10}"
        remark = _remark(trial)
        clock = f"{int(elapsed) // 60}:{int(elapsed) % 60:02}"
        settings = prose.settings_text(trial.candidate) + (f"  ({remark})" if remark else "")
        what = f"{trial.phase:9}{short_name(trial.library):12}"
        line = f"{clock:>6} {f'#{trial.number}':>4}  {what}{outcome}  {settings}"
        if trial.status not in ("ok", "unsupported"):
            self.say(line, "red")
        else:
            self.say(line, "dim" if remark else None)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = self._label = None

    def _show(self, label: str, total: int | None) -> None:
        self.close()
        columns = [
            TextColumn("{task.description}", markup=False),
            *([BarColumn(), MofNCompleteColumn()] if total else []),
        ]
        self._bar = Progress(*columns, console=self._screen, auto_refresh=False, transient=True)
        self._bar.add_task(printable(label), total=total)
        self._bar.start()


def _remark(trial: Trial) -> str | None:
    if trial.reason:
        return trial.reason
    if trial.stopped_early:
        return "stopped early"
    return "other load; measuring again" if trial.disturbed else None

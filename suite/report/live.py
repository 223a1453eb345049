"""Progress while a study runs. It draws only between trials, so that it costs them nothing."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from suite.report import prose
from suite.values import units
from suite.values.machine import Machine
from suite.values.spec import Candidate, short_name
from suite.values.text import printable
from suite.values.trial import Phase, Trial


class Live:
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

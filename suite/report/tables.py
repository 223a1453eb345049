"""Builds the tables of a study, which the terminal and the HTML page both draw."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from suite.catalog import steps
from suite.report import prose
from suite.values import conditions, units
from suite.values.metrics import Metric
from suite.values.result import KnobEffect, Row, StudyResult
from suite.values.stages import Stages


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
    highlight: object = None  # one of them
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


LIBRARY = Column("library", lambda trial: trial.candidate.short_library)
SETTINGS = Column("settings", lambda trial: prose.settings_text(trial.candidate))
RATE = Column(Metric.RATE.label, prose.rate_text, numeric=True)
_MOST_SKIPPED = 50


def of_result(result: StudyResult) -> list[Table]:
    if not result.asked.is_timed:
        tables = [_audit(result), _skipped(result)]
    else:
        tables = [_leaderboard(result), _unranked(result), _sweeps_in_full(result), _other_sweeps(result)]
        tables += [_by_batch_size(result), _remote(result), _training(result), _failures(result)]
    return [table.without_empty_columns() for table in tables if table.subjects]


def _leaderboard(result: StudyResult) -> Table:
    rows = result.comparable()
    speedup = Column(Metric.SPEEDUP.label, lambda row: Metric.SPEEDUP.text(row.speedup), numeric=True)
    columns = [Column("", prose.role_text), LIBRARY, RATE, speedup, SETTINGS, *_details(result)]
    is_repeated = any(row.ci95 for row in rows)
    note = "Intervals are at 95%, over fresh repeats." if is_repeated else "Each figure is a single trial."
    return Table("Leaderboard", columns, rows, next((row for row in rows if row.role == "winner"), None), note)


def _unranked(result: StudyResult) -> Table:
    columns = [Column("", prose.role_text), LIBRARY, RATE, SETTINGS, *_details(result)]
    note = "The machine's speed drifts, so these figures compare neither with each other nor with the leaderboard's."
    return Table("Not ranked: one trial each", columns, result.unranked(), note=note)


def _details(result: StudyResult) -> list[Column]:
    return [
        *map(metric_column, (Metric.UTILISATION, Metric.FILTER, Metric.MIXING)),
        Column(Metric.PIXEL_CHANGE.label, _pixel_change, numeric=True),
        metric_column(Metric.CPU_PER_1000, optional=True),
        metric_column(Metric.PEAK_MEMORY, optional=True),
        Column("conversion", partial(_price, result), optional=True),
    ]


def _pixel_change(row: Row) -> str:
    change = row.metrics.get(Metric.PIXEL_CHANGE, 0)
    return Metric.PIXEL_CHANGE.text(change) if change > conditions.MOST_PIXEL_CHANGE else ""


class _Point(NamedTuple):
    """This is one value of a sweep."""

    effect: KnobEffect
    place: int

    @property
    def rate(self) -> float:
        return self.effect.rates[self.place]

    def share_text(self) -> str:
        low, high = self.effect.ci95[self.place]
        return "best" if low == high else f"{self.rate / max(self.effect.rates):.0%} ({low:.0%} to {high:.0%})"

    def cores_text(self) -> str:
        return f"{self.rate * self.effect.cpu_s_per_1000[self.place] / 1000:.1f}"

    def memory_text(self) -> str:
        return Metric.OWN_MEMORY.text(self.effect.own_memory_mb[self.place])


def _sweeps_in_full(result: StudyResult) -> Table:
    def heading(header: str, text: Callable[[KnobEffect], str]) -> Column:
        return Column(header, lambda point: "" if point.place else text(point.effect))

    columns = [
        heading("loader", prose.swept_text),
        heading("knob", lambda effect: effect.knob),
        heading("finding", lambda effect: effect.finding),
        Column("value", lambda point: str(point.effect.values[point.place]), True),
        Column(RATE.header, lambda point: units.rate(point.rate), True),
        Column("of the best", _Point.share_text, True),
        Column("cores", _Point.cores_text, True),
        Column(Metric.OWN_MEMORY.label, _Point.memory_text, True),
    ]
    effects = [effect for effect in result.knobs if effect.plain or effect.winner]
    points = [_Point(effect, place) for effect in effects for place in range(len(effect.values))]
    note = (
        "A knob's values ran in the same rounds, so figures compare only within it. Flat: all are shown within 10%. "
        "Own memory leaves out mapped files."
    )
    return Table("What each knob does", columns, points, note=note)


def _other_sweeps(result: StudyResult) -> Table:
    def curve(effect: KnobEffect) -> str:
        points = zip(effect.values, effect.rates, strict=True)
        return "; ".join(f"{value}: {units.rate(rate)}" for value, rate in points)

    columns = [
        Column(LIBRARY.header, prose.swept_text),
        Column("knob", lambda effect: effect.knob),
        Column("finding", lambda effect: effect.finding),
        Column("samples/s at each value", curve),
        Column("slowest, of the best", lambda e: _Point(e, e.rates.index(min(e.rates))).share_text(), True),
    ]
    effects = [effect for effect in result.knobs if effect.ci95 and not (effect.plain or effect.winner)]
    return Table("In the other libraries", columns, effects)


def _price(result: StudyResult, row: Row) -> str:
    price = row.conversion
    if price is None:
        return "none: read in place" if result.dataset.is_packed else ""
    parts = [units.duration(price.seconds), units.size(price.bytes)]
    if price.compared:
        parts.append(f"pays in epoch {price.pays_after_epochs}" if price.pays_after_epochs else "no gain")
    return ", ".join(parts)


def _by_batch_size(result: StudyResult) -> Table:
    columns = [Column("batch", lambda row: str(row.candidate.batch_size), numeric=True), LIBRARY, RATE, SETTINGS]
    is_new = len(result.by_batch_size) > 1 and not result.knobs  # or else its sweep has shown it
    return Table("Best for each batch size", columns, result.by_batch_size if is_new else [])


def _remote(result: StudyResult) -> Table:
    columns = [LIBRARY, SETTINGS, metric_column(Metric.FIRST_EPOCH_RATE), metric_column(Metric.FETCHED_FIRST)]
    if result.options.epochs != 1:
        columns.append(Column("later epochs", prose.rate_text, numeric=True))
    columns += [metric_column(Metric.FETCHED_LATER), metric_column(Metric.SLOWDOWN)]
    rows = [row for row in result.comparable() if {Metric.FETCHED_FIRST, Metric.SLOWDOWN} & row.metrics.keys()]
    note = "Rates in samples/s, on the sample. Slowdown is a later epoch's time over that from a local disk."
    return Table("From S3", columns, rows, note=note)


def _training(result: StudyResult) -> Table:
    options, reached = result.options, metric_column(Metric.TIME_TO_ACCURACY)
    metrics = (Metric.TOTAL, Metric.WAITING, Metric.COMPUTING, Metric.LOSS, Metric.ACCURACY)
    columns = [LIBRARY, SETTINGS, *map(metric_column, metrics)]
    if options.target_accuracy:
        columns.append(Column(reached.header, lambda row: reached.cell(row) or "not reached", numeric=True))
    rows = result.comparable() if options.epochs or steps.named(options.step).is_built_in else []
    note = "Waiting and computing are those of the measured window." if steps.named(options.step).takes_time else ""
    return Table("Training", columns, rows, note=note)


def _failures(result: StudyResult) -> Table:
    failed = [trial for trial in result.trials if trial.status not in ("ok", "unsupported")]
    counts = Counter((LIBRARY.cell(trial), SETTINGS.cell(trial), trial.status, trial.reason or "") for trial in failed)
    headers = ("library", "settings", "status", "reason", "trials")
    columns = [Column(header, itemgetter(index)) for index, header in enumerate(headers)]
    return Table("Trials that failed", columns, [(*key, str(count)) for key, count in counts.items()])


def _audit(result: StudyResult) -> Table:
    columns = [LIBRARY, SETTINGS, Column("status", lambda trial: trial.status)]
    columns += map(metric_column, (Metric.EPOCH_SAMPLES, Metric.MIXING, Metric.PIXEL_ERROR))
    return Table("Delivery audit", [*columns, Column("reason", lambda trial: trial.reason or "")], result.trials)


def _skipped(result: StudyResult) -> Table:
    skipped = result.dataset.skipped
    more = len(skipped) - _MOST_SKIPPED
    columns = [Column("file", itemgetter("path")), Column("reason", itemgetter("reason"))]
    note = f"And {more:,} more, which --json lists." if more > 0 else ""
    return Table("Skipped files", columns, skipped[:_MOST_SKIPPED], note=note)


def stage_costs(result: StudyResult) -> Table:
    def side(header: str, costs: Stages) -> Column:
        return Column(header, lambda name: units.two_digits(1e3 * costs[name].wall) if name in costs else "", True)

    found = result.diagnosis
    columns = [Column("stage", prose.STAGES.__getitem__), side("baseline", found.stages)]
    if found.winner_stages:
        columns.append(side("winner", found.winner_stages))
    return Table("Milliseconds per sample, on one thread", columns, list(found.stages))

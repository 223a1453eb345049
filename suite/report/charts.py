"""Builds Plotly figures, as plain dictionaries."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle
from textwrap import wrap

from suite.catalog.knobs import STORAGE
from suite.report import prose
from suite.values import units
from suite.values.metrics import Metric, Trace
from suite.values.result import KnobEffect, Row, StudyResult
from suite.values.spec import Json, Value, short_name
from suite.values.trial import Series, Trial

_COLOURS = [
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#7B3294",
    "#8C6D31",
    "#1B9E9E",
    "#B2182B",
    "#6B8E23",
    "#555555",
]
_LABEL_CHARACTERS = 56  # as many as fit in the frame in which MLflow shows an artifact
_LINE_PIXELS, _BAR_PIXELS = 16, 17
_GREY = "#9AA3AD"
_BELOW = {"orientation": "h", "y": -0.25, "yanchor": "top"}
RANKING_TITLE = "Throughput, with 95% intervals (grey: the baseline)"
BLUE = _COLOURS[0]
_TRACE_LABELS = {str(trace): trace.label for trace in Trace}


def palette(libraries: Iterable[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(libraries), cycle(_COLOURS)))


def figure(title: str, data: list[Json], x: Json, y: Json, **layout: object) -> Json:
    axis = {"automargin": True, "gridcolor": "#E6E9ED", "zeroline": False}
    frame = {
        "title": {"text": title, "font": {"size": 14}, "x": 0.02},
        "xaxis": axis | x,
        "yaxis": axis | {"rangemode": "tozero"} | y,
        "margin": {"l": 50, "r": 15, "t": 40, "b": 45},
        "font": {"family": "system-ui, sans-serif", "size": 12},
        "height": 290,
    }
    return {"data": data, "layout": frame | layout}


def titled(text: str) -> Json:
    return {"title": {"text": text}}


def bars(title: str, labels: list[str], rows: Sequence[Trial], colours: list[str]) -> Json:
    """Draw a bar for each row, under its label.

    Beside it, a long label would leave the bars no room in a narrow frame.
    """
    positions = list(range(len(rows)))
    repeated = [(position, row.rate, row.ci95) for position, row in enumerate(rows) if row.ci95]
    whiskers = {
        "x": [rate for _, rate, _ in repeated],
        "y": [position for position, _, _ in repeated],
        "error_x": {
            "array": [high - rate for _, rate, (_, high) in repeated],
            "arrayminus": [rate - low for _, rate, (low, _) in repeated],
            "color": "#222",
            "thickness": 1,
        },
        "mode": "markers",
        "marker": {"size": 1, "color": "#222"},
        "hoverinfo": "skip",
    }
    lengths: Json = {"x": [row.rate for row in rows], "y": positions, "marker": {"color": colours}}
    above = {"x": 0, "xanchor": "left", "yanchor": "bottom", "yshift": 9, "align": "left", "showarrow": False}
    texts = [_label_lines(row, label) for row, label in zip(rows, labels, strict=True)]
    notes = [above | {"y": y, "text": "<br>".join(lines)} for y, lines in enumerate(texts)]
    row_pixels = 26 + _LINE_PIXELS * max(map(len, texts), default=1)
    lengths["width"] = _BAR_PIXELS / row_pixels
    y_axis = {"visible": False, "range": [len(rows) - 0.6, -1], "rangemode": "normal"}
    layout: Json = {"height": 110 + row_pixels * len(rows), "annotations": notes, "showlegend": False}
    layout["margin"] = {"l": 5, "r": 15, "t": 40, "b": 45}
    return figure(
        title, [lengths | {"type": "bar", "orientation": "h"}, whiskers], titled("samples/s"), y_axis, **layout
    )


def _label_lines(row: Trial, label: str) -> list[str]:
    rate = prose.rate_text(row) + ("" if row.ci95 else ", one trial")
    first, *others = map(escape, wrap(label, _LABEL_CHARACTERS, initial_indent=" " * (len(rate) + 2)))
    return [f"<b>{rate}</b>  {first.lstrip()}", *others]


def bar_label(row: Row) -> str:
    role = "" if row.is_baseline and not row.role else prose.role_text(row)
    return f"{role + ': ' if role else ''}{prose.candidate_text(row.candidate)}"


def bar_colours(result: StudyResult) -> list[str]:
    colours = _colours_of(result)
    return [_GREY if row.is_baseline else colours[row.library] for row in result.comparable()]


def _colours_of(result: StudyResult) -> dict[str, str]:
    return palette(trial.library for trial in result.trials if trial.samples_per_s and not trial.disturbed)


@dataclass(frozen=True)
class Curve:
    """This is one sweep, as a plot shows it."""

    effect: KnobEffect
    colour: str

    @property
    def name(self) -> str:
        return f"{prose.swept_text(self.effect)}: {self.effect.finding}"

    @property
    def below(self) -> list[float]:
        return [rate - low * max(self.effect.rates) for rate, (low, _) in self._points()]

    @property
    def above(self) -> list[float]:
        return [high * max(self.effect.rates) - rate for rate, (_, high) in self._points()]

    def _points(self) -> Iterable[tuple[float, list[float]]]:
        return zip(self.effect.rates, self.effect.ci95, strict=True)


def curves(result: StudyResult) -> dict[str, list[Curve]]:
    """Group the sweeps by knob."""
    colours, found = _colours_of(result), defaultdict(list)
    for effect in result.knobs:
        if effect.ci95:
            found[effect.knob].append(Curve(effect, _GREY if effect.plain else colours[effect.library]))
    return found


def values_of(lines: list[Curve]) -> list[Value]:
    return sorted({value for curve in lines for value in curve.effect.values}, key=int)


def rate_ticks(lines: list[Curve]) -> list[float]:
    """Place round numbers on a logarithmic axis, more of them where the rates lie close together."""
    rates = [rate for curve in lines for rate in curve.effect.rates]
    low, high = 0.9 * min(rates), 1.1 * max(rates)
    steps = (1, 2, 5) if high > 6 * low else (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9)
    ticks = (step * 10.0**power for power in range(-3, 9) for step in steps)
    return [round(tick, 4) for tick in ticks if low <= tick <= high]


def _line(curve: Curve, values: list[Value]) -> Json:
    effect = curve.effect
    costs = zip(effect.rates, effect.own_memory_mb, effect.cpu_s_per_1000, strict=True)
    return {
        "x": [values.index(value) for value in effect.values],
        "y": effect.rates,
        "error_y": {"array": curve.above, "arrayminus": curve.below, "thickness": 1},
        "text": [
            f"{units.rate(rate)} samples/s, {Metric.OWN_MEMORY.text(memory)}, {rate * cpu / 1000:.1f} cores"
            for rate, memory, cpu in costs
        ],
        "hoverinfo": "text+name",
        "mode": "lines+markers",
        "name": escape(curve.name),
        "line": {"color": curve.colour},
    }


class StudyCharts:
    def __init__(self, result: StudyResult) -> None:
        self._result = result
        self._timed = [trial for trial in result.trials if trial.samples_per_s and not trial.disturbed]
        self._colours = _colours_of(result)

    def leaderboard(self) -> list[Json]:
        rows = self._result.comparable()
        return [bars(RANKING_TITLE, list(map(bar_label, rows)), rows, bar_colours(self._result))] if rows else []

    def history(self) -> list[Json]:
        data = []
        for library in self._colours:
            trials = [trial for trial in self._timed if trial.library == library]
            data.append(self._points(library, trials, [trial.number for trial in trials]))
        title = "Diamond: converted storage. Hollow: stopped early"
        return [figure(title, data, titled("trial"), titled("samples/s"), height=360, legend=_BELOW)] if data else []

    def knobs(self) -> list[Json]:
        """Draw each knob's sweeps: the measured rate against its values, with a line for each loader."""
        figures = []
        for knob, lines in curves(self._result).items():
            values, ticks = values_of(lines), rate_ticks(lines)
            x = titled(knob) | {"tickvals": list(range(len(values))), "ticktext": list(map(str, values))}
            y = titled("samples/s") | {"type": "log", "tickvals": ticks, "tickformat": ","}
            data = [_line(curve, values) for curve in lines]
            figures.append(figure(knob, data, x, y, height=340 + 20 * len(lines), legend=_BELOW, showlegend=True))
        return figures

    def timeline(self) -> list[Json]:
        data = self._series(lambda trial: trial.timeline, "wait_ms", "lines+markers")
        return [figure("Wait for each batch", data, titled("seconds into the trial"), titled("ms"))] if data else []

    def learning(self) -> list[Json]:
        figures = []
        for name, title in ((Metric.LOSS, "Training loss"), (Metric.ACCURACY, "Validation accuracy")):
            data = [
                {
                    "x": trial.epochs["seconds"],
                    "y": trial.epochs[name],
                    "mode": "lines+markers",
                    "name": escape(f"{short_name(trial.library)} #{trial.number}"),
                    "line": {"color": self._colours[trial.library]},
                }
                for trial in self._timed
                if name in trial.epochs
            ]
            figures += [figure(title, data, titled("seconds of training"), {})] if data else []
        return figures

    def traces(self) -> list[Json]:
        names = dict.fromkeys(name for trial in self._timed for name in trial.traces if name != "seconds")
        legend = {"orientation": "h", "y": -0.3}
        return [
            figure(_TRACE_LABELS.get(name, name), data, titled("seconds"), {}, height=270, legend=legend)
            for name in names
            if (data := self._series(lambda trial: trial.traces, name, "lines"))
        ]

    def _series(self, series_of: Callable[[Trial], Series], name: str, mode: str) -> list[Json]:
        data = []
        for role, row, colour in (("baseline", self._result.baseline, _GREY), ("winner", self._result.best, BLUE)):
            for series in (series_of(trial) for trial in self._timed if row and trial.number == row.number):
                if name in series:
                    line = {"color": colour}
                    data.append({"x": series["seconds"], "y": series[name], "mode": mode, "name": role, "line": line})
        return data

    def _points(self, library: str, trials: list[Trial], x: list[object]) -> Json:
        return {
            "x": x,
            "y": [trial.rate for trial in trials],
            "text": [
                escape(f"#{trial.number} {trial.phase}: {prose.settings_text(trial.candidate)}") for trial in trials
            ],
            "mode": "markers",
            "name": escape(short_name(library)),
            "marker": {
                "color": self._colours[library],
                "symbol": list(map(_symbol, trials)),
                "size": 9,
                "opacity": 0.8,
            },
        }


def _symbol(trial: Trial) -> str:
    shape = "circle" if trial.candidate.storage == STORAGE.default else "diamond"
    return f"{shape}-open" if trial.stopped_early else shape

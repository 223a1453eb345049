"""Builds Plotly figures, as plain dictionaries."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from itertools import accumulate, cycle
from textwrap import wrap

from suite.catalog.knobs import STORAGE
from suite.report import prose
from suite.values.metrics import Metric, Trace
from suite.values.result import StudyResult
from suite.values.spec import Json, short_name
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
_LABEL_CHARACTERS = 80  # as many as fit in the frame in which MLflow shows an artifact
_LINE_PIXELS, _BAR_PIXELS = 16, 17
_GREY = "#9AA3AD"
_GREEN = "#009E73"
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
    layout = {"height": 110 + row_pixels * len(rows), "annotations": notes, "showlegend": False}
    return figure(
        title, [lengths | {"type": "bar", "orientation": "h"}, whiskers], titled("samples/s"), y_axis, **layout
    )


def _label_lines(row: Trial, label: str) -> list[str]:
    rate = prose.rate_text(row) + ("" if row.ci95 else ", one trial")
    first, *others = map(escape, wrap(label, _LABEL_CHARACTERS, initial_indent=" " * (len(rate) + 2)))
    return [f"<b>{rate}</b>  {first.lstrip()}", *others]


class StudyCharts:
    def __init__(self, result: StudyResult) -> None:
        self._result = result
        self._timed = [trial for trial in result.trials if trial.samples_per_s and not trial.disturbed]
        self._colours = palette(trial.library for trial in self._timed)

    def leaderboard(self) -> list[Json]:
        rows = self._result.ranked()
        labels = [f"{row.candidate.short_library}: {prose.settings_text(row.candidate)}" for row in rows]
        colours = [_GREY if row.is_baseline else self._colours[row.library] for row in rows]
        title = "Throughput, with 95% intervals (first: the winner; grey: the baseline)"
        return [bars(title, labels, rows, colours)] if rows else []

    def history(self) -> list[Json]:
        data = []
        for library in self._colours:
            trials = [trial for trial in self._timed if trial.library == library]
            data.append(self._points(library, trials, [trial.number for trial in trials]))
        full = [trial for trial in self._timed if not trial.stopped_early]
        best = list(accumulate((trial.rate for trial in full), max))
        line = {"shape": "hv", "color": _GREY, "width": 1}
        data.append(
            {"x": [trial.number for trial in full], "y": best, "mode": "lines", "name": "best so far", "line": line}
        )
        title = "Trials in order (diamond: decoded storage; hollow: stopped early)"
        return [figure(title, data, titled("trial"), titled("samples/s"), height=360)] if full else []

    def knobs(self) -> dict[str, list[Json]]:
        """Draw each knob's effect, grouped by library."""
        sections: dict[str, list[Json]] = {}
        for effect in self._result.knobs:
            colours = [
                _GREEN if effect.beyond_noise and value in effect.near_best else _GREY for value in effect.values
            ]
            curve = {
                "x": [escape(str(value).lower()) for value in effect.values],
                "y": effect.rates,
                "mode": "lines+markers" if type(effect.values[0]) is int else "markers",
                "line": {"color": _GREY},
                "marker": {"color": colours, "size": 10},
            }
            weight = f"importance {effect.importance:.0%}" if effect.beyond_noise else "within the noise"
            drawn = figure(
                f"{escape(effect.knob)}: {weight}", [curve], {"type": "category"}, titled("samples/s"), height=230
            )
            sections.setdefault(short_name(effect.library), []).append(drawn)
        return sections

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

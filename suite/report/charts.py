"""Plotly figures, as plain dictionaries."""

from collections.abc import Iterable
from html import escape
from itertools import accumulate, cycle

from suite.report import prose
from suite.spec import Json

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
_GREY = "#9AA3AD"
_TRACES = {
    "cpu_utilization_percentage": "CPU, % of those usable",
    "memory_pss_megabytes": "Memory (PSS), MB",
    "shared_memory_megabytes": "Shared memory, MB",
    "disk_read_megabytes_per_s": "Disk reads, MB/s",
    "network_receive_megabytes_per_s": "Network reads, MB/s",
    "open_files": "Open files",
}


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


def bars(title: str, labels: list[str], rows: list[Json], colours: list[str]) -> Json:
    rates = [row["samples_per_s"] for row in rows]
    bounds = [row["ci95"] or [rate, rate] for row, rate in zip(rows, rates, strict=True)]
    error = {
        "array": [high - rate for (_, high), rate in zip(bounds, rates, strict=True)],
        "arrayminus": [rate - low for (low, _), rate in zip(bounds, rates, strict=True)],
        "color": "#222",
        "thickness": 1,
    }
    positions = list(range(len(rows)))
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": rates,
        "y": positions,
        "error_x": error,
        "marker": {"color": colours},
    }
    names = {
        "tickvals": positions,
        "ticktext": [escape(label) + " " for label in labels],
        "autorange": "reversed",
        "showgrid": False,
    }
    return figure(title, [trace], titled("samples/s"), names | {"rangemode": "normal"}, height=110 + 26 * len(rows))


class StudyCharts:
    def __init__(self, result: Json) -> None:
        self._result = result
        self._timed = [trial for trial in result["trials"] if trial["samples_per_s"] and not trial["disturbed"]]
        self._colours = palette(trial["library"] for trial in self._timed)

    def leaderboard(self) -> list[Json]:
        rows = self._result["leaderboard"]
        labels = [
            f"{prose.library_name(row['library'])}: {prose.settings_text(row['library'], row['settings'])}"
            for row in rows
        ]
        colours = [_GREY if row["is_baseline"] else self._colours[row["library"]] for row in rows]
        return [bars("Throughput, with 95% intervals (grey: the baseline)", labels, rows, colours)] if rows else []

    def history(self) -> list[Json]:
        data = []
        for library in self._colours:
            trials = [trial for trial in self._timed if trial["library"] == library]
            data.append(self._points(library, trials, [trial["number"] for trial in trials]))
        full = [trial for trial in self._timed if not trial["stopped_early"]]
        best = list(accumulate((trial["samples_per_s"] for trial in full), max))
        line = {"shape": "hv", "color": _GREY, "width": 1}
        data.append(
            {"x": [trial["number"] for trial in full], "y": best, "mode": "lines", "name": "best so far", "line": line}
        )
        title = "Trials in order (diamond: decoded storage; hollow: stopped early)"
        return [figure(title, data, titled("trial"), titled("samples/s"), height=360)] if full else []

    def knobs(self) -> dict[str, list[Json]]:
        """For each library, throughput against each knob that was varied."""
        sections = {}
        for library in self._colours:
            trials = [trial for trial in self._timed if trial["library"] == library]
            figures = []
            for knob in dict.fromkeys(name for trial in trials for name in trial["settings"]):
                having = [trial for trial in trials if knob in trial["settings"]]
                values = [escape(str(value)) for value in sorted({trial["settings"][knob] for trial in having})]
                if len(values) > 1:
                    points = self._points(library, having, [escape(str(trial["settings"][knob])) for trial in having])
                    x = {"type": "category", "categoryarray": values, "categoryorder": "array"}
                    figures.append(figure(escape(knob), [points], x, titled("samples/s"), height=230))
            if figures:
                sections[prose.library_name(library)] = figures
        return sections

    def timeline(self) -> list[Json]:
        data = self._series("timeline", "wait_ms", "lines+markers")
        return [figure("Wait for each batch", data, titled("seconds into the trial"), titled("ms"))] if data else []

    def learning(self) -> list[Json]:
        figures = []
        for name, title in (("loss", "Training loss"), ("val_accuracy", "Validation accuracy")):
            data = [
                {
                    "x": trial["epochs"]["seconds"],
                    "y": trial["epochs"][name],
                    "mode": "lines+markers",
                    "name": escape(f"{prose.library_name(trial['library'])} #{trial['number']}"),
                    "line": {"color": self._colours[trial["library"]]},
                }
                for trial in self._timed
                if name in trial["epochs"]
            ]
            figures += [figure(title, data, titled("seconds of training"), {})] if data else []
        return figures

    def traces(self) -> list[Json]:
        names = dict.fromkeys(name for trial in self._timed for name in trial["traces"] if name != "seconds")
        legend = {"orientation": "h", "y": -0.3}
        return [
            figure(_TRACES.get(name, name), data, titled("seconds"), {}, height=270, legend=legend)
            for name in names
            if (data := self._series("traces", name, "lines"))
        ]

    def _series(self, kind: str, name: str, mode: str) -> list[Json]:
        data = []
        for role, key, colour in (("baseline", "baseline", _GREY), ("winner", "best", _COLOURS[0])):
            number = (self._result[key] or {}).get("number")
            for series in (trial[kind] for trial in self._timed if trial["number"] == number and name in trial[kind]):
                data.append(
                    {"x": series["seconds"], "y": series[name], "mode": mode, "name": role, "line": {"color": colour}}
                )
        return data

    def _points(self, library: str, trials: list[Json], x: list[object]) -> Json:
        symbols = [
            ("diamond" if trial["settings"].get("storage") == "decoded" else "circle")
            + "-open" * trial["stopped_early"]
            for trial in trials
        ]
        return {
            "x": x,
            "y": [trial["samples_per_s"] for trial in trials],
            "text": [
                escape(f"#{t['number']} {t['phase']}: {prose.settings_text(library, t['settings'])}") for t in trials
            ],
            "mode": "markers",
            "name": escape(prose.library_name(library)),
            "marker": {"color": self._colours[library], "symbol": symbols, "size": 9, "opacity": 0.8},
        }

"""Draws the ranking and the sweeps as small PNG files, which MLflow shows among a run's artifacts."""

from pathlib import Path
from textwrap import fill

from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from suite.report import charts, prose
from suite.values.result import StudyResult

_INCHES, _DOTS = 5.0, 130  # the width of MLflow's artifact frame, at a sharper resolution
_LABEL_CHARACTERS = 75
_STYLE = {"font.size": 8, "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def save(result: StudyResult, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figures = {knob: _sweeps(knob, curves) for knob, curves in charts.curves(result).items()}
        figures |= {"ranking": _ranking(result)} if result.leaderboard else {}
        for name, figure in figures.items():
            figure.savefig(folder / f"{name}.png", dpi=_DOTS)


def _axes(height: float, title: str) -> tuple[Figure, Axes]:
    figure = Figure((_INCHES, height), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left")
    return figure, axes


def _sweeps(knob: str, curves: list[charts.Curve]) -> Figure:
    figure, axes = _axes(3.4, f"{knob}, with 95% intervals against each line's best")
    values = charts.values_of(curves)
    for curve in curves:
        places = [values.index(value) for value in curve.effect.values]
        errors = [curve.below, curve.above]
        axes.errorbar(places, curve.effect.rates, errors, marker="o", capsize=3, color=curve.colour, label=curve.name)
    axes.set(xlabel=knob, ylabel="samples/s", yscale="log")
    axes.set_xticks(range(len(values)), list(map(str, values)))
    ticks = charts.rate_ticks(curves)
    axes.set_yticks(ticks, [f"{tick:,g}" for tick in ticks])
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _ranking(result: StudyResult) -> Figure:
    rows = result.comparable()
    figure, axes = _axes(0.9 + 0.6 * len(rows), charts.RANKING_TITLE)
    for place, (row, colour) in enumerate(zip(rows, charts.bar_colours(result), strict=True)):
        errors = [[row.rate - row.ci95[0]], [row.ci95[1] - row.rate]] if row.ci95 else None
        axes.barh(place, row.rate, 0.3, xerr=errors, color=colour, capsize=2)
        label = f"{prose.rate_text(row)}  {charts.bar_label(row)}"
        axes.text(0, place - 0.2, fill(label, _LABEL_CHARACTERS), va="bottom")
    axes.set(xlabel="samples/s", yticks=[], ylim=(len(rows) - 0.6, -0.9))
    axes.spines["left"].set_visible(False)
    return figure

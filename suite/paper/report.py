"""Draws the tables and charts of `suite paper`, and says which of the study's findings hold here."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Console

from suite.catalog.knobs import BATCH_SIZE, WORKERS
from suite.report import charts, html, prose, terminal
from suite.report.tables import Column, Table
from suite.values.metrics import Metric
from suite.values.result import ExperimentResult, PaperResult, Row
from suite.values.spec import Json


def show(result: PaperResult, screen: Console) -> None:
    for table in _tables(result):
        terminal.show_table(table, screen)
    terminal.show_warnings(result, screen)
    screen.print(result.verdict, style="bold")
    for line in [*result.findings, f"\nReport: {result.report}"]:
        screen.print(line, soft_wrap=True)


def page(result: PaperResult) -> str:
    sections: list[Json] = [{"tables": _tables(result)}]
    sections += [{"title": title, "small": figures, "columns": 3} for title, figures in _figures(result).items()]
    return html.render(
        title=f"suite paper, {result.options.scale} scale",
        subtitle=html.where_and_when(result),
        verdict=result.verdict,
        explanation=result.findings,
        warnings=result.warnings,
        sections=sections,
        footer=f"Run {result.run_id} · After Ofeidis, Kiedanski and Tassiulas, arXiv 2209.13705",
    )


def _tables(result: PaperResult) -> list[Table]:
    found = []
    for dataset in dict.fromkeys(experiment.dataset for experiment in result.experiments):
        on_dataset = [experiment for experiment in result.experiments if experiment.dataset == dataset]
        libraries = list(dict.fromkeys(library for experiment in on_dataset for library in _central(experiment)))
        if libraries:
            columns = [Column("library", str), *map(_rate_column, on_dataset)]
            found.append(Table(f"{dataset}: samples/s with 2 workers", columns, libraries).without_empty_columns())
    return found


def _rate_column(experiment: ExperimentResult) -> Column:
    rates = {library: prose.rate_text(row) for library, row in _central(experiment).items()}
    return Column(experiment.name.partition(" ")[2], lambda library: rates.get(library, ""), numeric=True)


def _central(experiment: ExperimentResult) -> dict[str, Row]:
    """Gives each library's row at the most workers and the middle batch size."""
    rows = experiment.leaderboard
    sizes = sorted({row.candidate.batch_size for row in rows})
    central = (max((row.candidate.workers for row in rows), default=0), *sizes[len(sizes) // 2 :][:1])
    return {row.library: row for row in rows if _point(row) == central}


def _point(row: Row) -> tuple[int, int]:
    return row.candidate.workers, row.candidate.batch_size


def findings(result: PaperResult) -> list[str]:
    lines = (f"{experiment.name}: {line}" for experiment in result.experiments for line in _about(experiment))
    return list(lines)


def _about(experiment: ExperimentResult) -> Iterator[str]:
    rows = _central(experiment)
    if not rows:
        return

    def metric(name: str) -> dict[str, float]:
        return {library: row.metrics[name] for library, row in rows.items() if name in row.metrics}

    if experiment.model:
        busy = metric(Metric.UTILISATION).values()
        yield f"the model takes {' to '.join(dict.fromkeys([f'{min(busy):.0%}', f'{max(busy):.0%}']))} of the time."
    elif experiment.mode == "remote" and metric(Metric.SLOWDOWN):
        times = ", ".join(f"{library} {factor:.2f}" for library, factor in metric(Metric.SLOWDOWN).items())
        yield f"a later epoch's time over the local one: {times}."
    elif len(rows) > 1:
        rates = {library: row.rate for library, row in rows.items()}
        middle, order = float(np.median(list(rates.values()))), sorted(rates, key=rates.__getitem__)
        low, high = (f"{rates[library] / middle:.2f} ({library})" for library in (order[0], order[-1]))
        yield f"libraries run at {low} to {high} times their median."
    if timed := _with_total_time(experiment):
        ratios = [row.metrics[Metric.PAPER_ESTIMATOR] / row.rate for row in timed]
        spread = f"{min(ratios):.2f} to {max(ratios):.1f} times (median {np.median(ratios):.2f})"
        yield f"the study's estimator gives {spread} the rate of a whole epoch."


def _with_total_time(experiment: ExperimentResult) -> list[Row]:
    return [row for row in experiment.leaderboard if {Metric.TOTAL, Metric.PAPER_ESTIMATOR} <= row.metrics.keys()]


def _figures(result: PaperResult) -> dict[str, list[Json]]:
    """Gives the charts of each dataset."""
    colours = charts.palette(trial.library for trial in result.trials)
    drawn: dict[str, list[Json]] = {}
    for experiment in result.experiments:
        rows, central = experiment.leaderboard, _central(experiment)
        title = f"{experiment.name.partition(' ')[2]}, {experiment.samples:,} samples"
        figures = drawn.setdefault(experiment.dataset, [])
        if len({_point(row) for row in rows}) > 1:
            figures += [_against(title, rows, central, knob, colours) for knob in (BATCH_SIZE.name, WORKERS.name)]
        elif central:
            figures.append(
                charts.bars(title, list(central), list(central.values()), [colours[name] for name in central])
            )
        if timed := _with_total_time(experiment):
            figures.append(_short_against_total(timed, colours))
    return drawn


def _short_against_total(rows: list[Row], colours: dict[str, str]) -> Json:
    data = [
        _series(
            name,
            colours,
            "markers",
            [(row.metrics[Metric.TOTAL], row.metrics[Metric.PAPER_ESTIMATOR]) for row in its_rows],
        )
        for name, its_rows in _by_library(rows).items()
    ]
    x, y = charts.titled("total time of two epochs, s"), charts.titled("samples/s over 10 batches")
    return charts.figure("The study's estimator", data, x, y, showlegend=False)


def _against(title: str, rows: list[Row], central: dict[str, Row], knob: str, colours: dict[str, str]) -> Json:
    """Plots speed against one knob, with the other at its central value."""
    other = WORKERS.name if knob == BATCH_SIZE.name else BATCH_SIZE.name
    held = next(iter(central.values()), rows[0]).settings[other]
    data = [
        _series(name, colours, "lines+markers", sorted((row.settings[knob], row.rate) for row in its_rows))
        for name, its_rows in _by_library([row for row in rows if row.settings[other] == held]).items()
    ]
    x = charts.titled(knob) | {"tickvals": sorted({row.settings[knob] for row in rows})}
    return charts.figure(
        f"{title}, {other} {held}", data, x, charts.titled("samples/s"), showlegend=knob == BATCH_SIZE.name
    )


def _by_library(rows: list[Row]) -> dict[str, list[Row]]:
    return {name: [row for row in rows if row.library == name] for name in sorted({row.library for row in rows})}


def _series(library: str, colours: dict[str, str], mode: str, points: list[Any]) -> Json:
    x, y = zip(*points, strict=True)
    return {"x": x, "y": y, "mode": mode, "name": library, "marker": {"color": colours[library], "size": 7}}

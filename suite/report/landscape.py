"""The result of `suite paper`: its tables, its charts, and what it says of the study's findings."""

from collections.abc import Iterator

import numpy as np

from suite.report import charts, prose
from suite.report.tables import Table
from suite.spec import Json

_ESTIMATOR = "paper_estimator_samples_per_s"


def tables(result: Json) -> list[Table]:
    found = []
    for dataset in dict.fromkeys(experiment["dataset"] for experiment in result["experiments"]):
        own = [experiment for experiment in result["experiments"] if experiment["dataset"] == dataset]
        columns = {experiment["name"].partition(" ")[2]: _central(experiment) for experiment in own}
        libraries = dict.fromkeys(library for rows in columns.values() for library in rows)
        rows = [
            [name, *(prose.rate_text(at[name]) if name in at else "" for at in columns.values())] for name in libraries
        ]
        found += [Table(f"{dataset}: samples/s with 2 workers", ["library", *columns], rows).without()] if rows else []
    return found


def _central(experiment: Json) -> dict[str, Json]:
    """Each library's row at the most workers and the middle batch size."""
    rows = experiment["leaderboard"]
    sizes = sorted({row["settings"]["batch_size"] for row in rows})
    central = (max((row["settings"]["num_workers"] for row in rows), default=0), *sizes[len(sizes) // 2 :][:1])
    return {row["library"]: row for row in rows if _point(row) == central}


def _point(row: Json) -> tuple[int, int]:
    return row["settings"]["num_workers"], row["settings"]["batch_size"]


def findings(result: Json) -> list[str]:
    lines = (f"{own['name']}: {line}" for own in result["experiments"] for line in _about(own))
    return list(lines)


def _about(experiment: Json) -> Iterator[str]:
    rows = _central(experiment)
    if not rows:
        return

    def metric(name: str) -> dict[str, float]:
        return {library: row["metrics"][name] for library, row in rows.items() if name in row["metrics"]}

    if experiment["model"]:
        busy = metric("utilisation").values()
        yield f"the model takes {' to '.join(dict.fromkeys([f'{min(busy):.0%}', f'{max(busy):.0%}']))} of the time."
    elif experiment["mode"] == "remote" and metric("slowdown"):
        times = ", ".join(f"{library} {factor:.2f}" for library, factor in metric("slowdown").items())
        yield f"a later epoch's time over the local one: {times}."
    elif len(rows) > 1:
        rates = {library: row["samples_per_s"] for library, row in rows.items()}
        middle, order = float(np.median(list(rates.values()))), sorted(rates, key=rates.__getitem__)
        low, high = (f"{rates[library] / middle:.2f} ({library})" for library in (order[0], order[-1]))
        yield f"libraries run at {low} to {high} times their median."
    if timed := _with_total_time(experiment):
        ratios = [row["metrics"][_ESTIMATOR] / row["samples_per_s"] for row in timed]
        spread = f"{min(ratios):.2f} to {max(ratios):.1f} times (median {np.median(ratios):.2f})"
        yield f"the study's estimator gives {spread} the rate of a whole epoch."


def _with_total_time(experiment: Json) -> list[Json]:
    return [row for row in experiment["leaderboard"] if {"total_s", _ESTIMATOR} <= row["metrics"].keys()]


def figures(result: Json) -> dict[str, list[Json]]:
    """By dataset."""
    colours = charts.palette(trial["library"] for trial in result["trials"])
    drawn: dict[str, list[Json]] = {}
    for experiment in result["experiments"]:
        rows, central = experiment["leaderboard"], _central(experiment)
        title = f"{experiment['name'].partition(' ')[2]}, {experiment['samples']:,} samples"
        figures = drawn.setdefault(experiment["dataset"], [])
        if len({_point(row) for row in rows}) > 1:
            figures += [_against(title, rows, central, knob, colours) for knob in ("batch_size", "num_workers")]
        elif central:
            figures.append(
                charts.bars(title, list(central), list(central.values()), [colours[name] for name in central])
            )
        if timed := _with_total_time(experiment):
            figures.append(_short_against_total(timed, colours))
    return drawn


def _short_against_total(rows: list[Json], colours: dict[str, str]) -> Json:
    data = [
        _series(name, colours, "markers", [(row["metrics"]["total_s"], row["metrics"][_ESTIMATOR]) for row in own])
        for name, own in _by_library(rows).items()
    ]
    x, y = charts.titled("total time of two epochs, s"), charts.titled("samples/s over 10 batches")
    return charts.figure("The study's estimator", data, x, y, showlegend=False)


def _against(title: str, rows: list[Json], central: dict[str, Json], knob: str, colours: dict[str, str]) -> Json:
    """Speed against one knob, with the other at its central value."""
    other = "num_workers" if knob == "batch_size" else "batch_size"
    held = next(iter(central.values()), rows[0])["settings"][other]
    data = [
        _series(name, colours, "lines+markers", sorted((row["settings"][knob], row["samples_per_s"]) for row in own))
        for name, own in _by_library([row for row in rows if row["settings"][other] == held]).items()
    ]
    x = charts.titled(knob) | {"tickvals": sorted({row["settings"][knob] for row in rows})}
    return charts.figure(
        f"{title}, {other} {held}", data, x, charts.titled("samples/s"), showlegend=knob == "batch_size"
    )


def _by_library(rows: list[Json]) -> dict[str, list[Json]]:
    return {name: [row for row in rows if row["library"] == name] for name in sorted({row["library"] for row in rows})}


def _series(library: str, colours: dict[str, str], mode: str, points: list[tuple[float, float]]) -> Json:
    x, y = zip(*points, strict=True)
    return {"x": x, "y": y, "mode": mode, "name": library, "marker": {"color": colours[library], "size": 7}}

"""Renders self-contained HTML pages."""

from importlib.util import find_spec
from pathlib import Path

import jinja2

from suite.report import charts, comparison, pasting, prose, tables, verdict
from suite.values import units
from suite.values.result import Result, StudyResult
from suite.values.spec import short_name

_ABOUT_SWEEPS = (
    "Points are measured rates, on a logarithmic axis. A bar is the 95% interval of a point against its line's best. "
    "Lines were measured at different times, so the ranking below compares them better."
)


def study_page(result: StudyResult) -> str:
    drawn = charts.StudyCharts(result)
    sections = [
        {"title": "Each knob", "note": _ABOUT_SWEEPS, "small": drawn.knobs()},
        {"tables": tables.of_result(result), "wide": drawn.leaderboard()},
        {"title": "After each epoch", "wide": drawn.learning()},
        {"title": "Where the time goes", "tables": [tables.stage_costs(result)]},
        {"title": "Trials in order", "wide": drawn.history()},
        {"title": "Batch timeline", "wide": drawn.timeline()},
        {"title": "Resource traces", "small": drawn.traces()},
    ]
    return render(
        title=f"suite {result.command}",
        subtitle=f"{prose.dataset_text(result)} · {where_and_when(result)}",
        verdict=result.verdict,
        is_unsure=not verdict.is_firm(result),
        explanation=verdict.explanation(result),
        code=pasting.code(result),
        warnings=result.warnings,
        unsupported=prose.unsupported_text(result.trials),
        sections=sections,
        footer=f"Run {result.run_id} · " + ", ".join(f"{short_name(n)} {v}" for n, v in result.versions.items()),
    )


def where_and_when(result: Result) -> str:
    machine = result.machine
    hardware = [f"{machine.cpus} × {machine.cpu_model}", units.size(machine.memory), *machine.gpus]
    return f"{', '.join(hardware)} · {result.created[:10]}"


def comparison_page(compared: list[comparison.Entry]) -> str:
    labels = [f"{comparison.study_text(entry)}: {comparison.machine_text(entry)}" for entry in compared]
    winners = [entry.best for entry in compared]
    chart = charts.bars("Winners, with 95% intervals", labels, winners, [charts.BLUE] * len(compared))
    sections = [{"tables": comparison.tables(compared), "wide": [chart]}]
    return render(title="suite compare", explanation=comparison.sentences(compared), sections=sections)


def render(**content: object) -> str:
    plotly = find_spec("plotly")  # only its script is needed, and importing it is slow
    assert plotly and plotly.origin
    script = (Path(plotly.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    return pages.get_template("page.html").render(plotly=script, **content)

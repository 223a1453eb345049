"""Renders self-contained HTML pages."""

from importlib.util import find_spec
from pathlib import Path

import jinja2

from suite.report import charts, comparison, pasting, prose, tables, verdict
from suite.values import units
from suite.values.result import Result, StudyResult
from suite.values.spec import short_name


def study_page(result: StudyResult) -> str:
    drawn = charts.StudyCharts(result)
    sections = [
        {"tables": tables.of_result(result), "wide": drawn.leaderboard()},
        {"title": "After each epoch", "wide": drawn.learning()},
        {"title": "Where the time goes", "tables": [tables.stage_costs(result)]},
        {"title": "Search history", "wide": drawn.history()},
        *(
            {"title": f"What each knob does in {name} (green: within 5% of its best)", "small": figures}
            for name, figures in drawn.knobs().items()
        ),
        {"title": "Batch timeline", "wide": drawn.timeline()},
        {"title": "Resource traces", "small": drawn.traces()},
    ]
    return render(
        title=f"suite {result.command}",
        subtitle=f"{prose.dataset_text(result)} · {where_and_when(result)}",
        verdict=result.verdict,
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
    return render(title="suite compare", sections=[{"tables": comparison.tables(compared), "wide": [chart]}])


def render(**content: object) -> str:
    plotly = find_spec("plotly")  # only its script is needed, and importing it is slow
    assert plotly and plotly.origin
    script = (Path(plotly.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    return pages.get_template("page.html").render(plotly=script, **content)

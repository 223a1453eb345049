"""Self-contained HTML pages."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2

from suite import units
from suite.report import charts, landscape, prose, tables
from suite.spec import Json


def study_page(result: Json) -> str:
    drawn = charts.StudyCharts(result)
    sections = [
        {"tables": tables.of_result(result), "wide": drawn.leaderboard()},
        {"title": "After each epoch", "wide": drawn.learning()},
        {"title": "Where the time goes", "tables": [tables.stage_costs(result)]},
        {"title": "Search history", "wide": drawn.history()},
        *(
            {"title": f"Throughput against each knob: {name}", "small": figures}
            for name, figures in drawn.knobs().items()
        ),
        {"title": "Batch timeline", "wide": drawn.timeline()},
        {"title": "Resource traces", "small": drawn.traces()},
    ]
    return _render(
        title=f"suite {result['command']}",
        subtitle=f"{prose.dataset_text(result)} · {_where_and_when(result)}",
        verdict=result["verdict"],
        explanation=prose.explanation(result),
        code=prose.code_to_paste(result) if result["best"] else "",
        warnings=result["warnings"],
        sections=sections,
        footer=f"Run {result['run_id']} · "
        + ", ".join(f"{prose.library_name(n)} {v}" for n, v in result["versions"].items()),
    )


def paper_page(result: Json) -> str:
    sections: list[Json] = [{"tables": landscape.tables(result)}]
    sections += [
        {"title": title, "small": figures, "columns": 3} for title, figures in landscape.figures(result).items()
    ]
    return _render(
        title=f"suite paper, {result['options']['scale']} scale",
        subtitle=_where_and_when(result),
        verdict=result["verdict"],
        explanation=result["findings"],
        warnings=result["warnings"],
        sections=sections,
        footer=f"Run {result['run_id']} · After Ofeidis, Kiedanski and Tassiulas, arXiv 2209.13705",
    )


def _where_and_when(result: Json) -> str:
    machine = result["machine"]
    hardware = [f"{machine['cpus']} × {machine['cpu_model']}", units.size(machine["memory"]), *machine["gpus"]]
    return f"{', '.join(hardware)} · {result['created'][:10]}"


def comparison_page(results: list[Json]) -> str:
    table, _ = tables.compare(results)
    labels = [f"{row[0]}: {row[1]}" for row in table.rows]
    chart = charts.bars(
        "Winners, with 95% intervals", labels, [result["best"] for result in results], ["#0072B2"] * len(results)
    )
    return _render(title="suite compare", sections=[{"tables": [table], "wide": [chart]}])


def _render(**content: Any) -> str:
    plotly = find_spec("plotly")  # only its script is needed, and importing it is slow
    assert plotly and plotly.origin
    script = (Path(plotly.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    return pages.get_template("page.html").render(
        plotly=script, numeric=tables.NUMERIC | {"baseline", "winner"}, **content
    )

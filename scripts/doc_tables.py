"""Rewrites the tables in the docs that come from the code."""

import re
from collections.abc import Callable
from pathlib import Path

from suite.catalog.libraries import LIBRARIES
from suite.values.metrics import Metric

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- scripts/doc_tables.py writes this -->", "<!-- to here -->"
ABILITIES = {
    "detection": "detection",
    "segmentation": "segmentation",
    "filter": "`--classes`",
    "remote": "S3",
    "ranks": "`--ranks`",
}


def exceptions() -> list[str]:
    return [
        f"- `{name}` lacks {words}, as {library.cannot[ability]}."
        for name, library in LIBRARIES.items()
        for ability, words in ABILITIES.items()
        if ability in library.cannot
    ]


def metrics() -> list[str]:
    rows = [f"| `{metric}` | {metric.unit.name} | {metric.meaning} |" for metric in Metric]
    return ["| Metric | Unit | Meaning |", "|---|---|---|", *rows]


TABLES: dict[str, Callable[[], list[str]]] = {"reference.md": exceptions, "results.md": metrics}


def updated(page: str) -> str:
    table = "\n".join([START, "", *TABLES[page](), "", END])
    return re.sub(f"{START}.*{END}", table, (DOCS / page).read_text(), flags=re.DOTALL)


if __name__ == "__main__":
    for page in TABLES:
        (DOCS / page).write_text(updated(page))

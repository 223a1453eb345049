"""Rewrites the tables in the docs that come from the code."""

import re
from collections.abc import Callable
from pathlib import Path

from suite.catalog.libraries import LIBRARIES
from suite.values.metrics import Metric

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- scripts/doc_tables.py writes this -->", "<!-- to here -->"
ABILITIES = ("classification", "detection", "segmentation", "filter", "remote", "ranks")


def abilities() -> list[str]:
    lines = [f"| Library | {' | '.join(ABILITIES)} |", "|---" * (len(ABILITIES) + 1) + "|"]
    for name, library in LIBRARIES.items():
        lines.append(
            f"| `{name}` | {' | '.join('no' if ability in library.cannot else 'yes' for ability in ABILITIES)} |"
        )
    lines.append("")
    for name, library in LIBRARIES.items():
        lines += [
            f"- `{name}`, {ability}: {library.cannot[ability]}." for ability in ABILITIES if ability in library.cannot
        ]
    return lines


def metrics() -> list[str]:
    rows = [f"| `{metric}` | {metric.unit.name} | {metric.meaning} |" for metric in Metric]
    return ["| Metric | Unit | Meaning |", "|---|---|---|", *rows]


TABLES: dict[str, Callable[[], list[str]]] = {"libraries.md": abilities, "results.md": metrics}


def updated(page: str) -> str:
    table = "\n".join([START, "", *TABLES[page](), "", END])
    return re.sub(f"{START}.*{END}", table, (DOCS / page).read_text(), flags=re.DOTALL)


if __name__ == "__main__":
    for page in TABLES:
        (DOCS / page).write_text(updated(page))

"""Rewrites the table of abilities in docs/libraries.md from the catalog."""

import re
from pathlib import Path

from suite.loaders.catalog import LIBRARIES

COLUMNS = ("classification", "detection", "filter", "remote", "ranks")
START, END = "<!-- scripts/abilities.py writes this -->", "<!-- to here -->"


def markdown() -> str:
    lines = [START, "", f"| Library | {' | '.join(COLUMNS)} |", "|---" * (len(COLUMNS) + 1) + "|"]
    for name, library in LIBRARIES.items():
        lines.append(f"| `{name}` | {' | '.join('no' if own in library.cannot else 'yes' for own in COLUMNS)} |")
    lines.append("")
    for name, library in LIBRARIES.items():
        lines += [f"- `{name}`, {own}: {library.cannot[own]}." for own in COLUMNS if own in library.cannot]
    return "\n".join([*lines, "", END])


if __name__ == "__main__":
    page = Path(__file__).parents[1] / "docs" / "libraries.md"
    page.write_text(re.sub(f"{START}.*{END}", markdown(), page.read_text(), flags=re.DOTALL))

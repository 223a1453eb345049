"""Lists what is installed, and what is cached."""

from operator import attrgetter, itemgetter

from suite.catalog.libraries import LIBRARIES
from suite.catalog.library import ABILITIES, Library
from suite.report.tables import Column, Table
from suite.runner import environments
from suite.system import cache
from suite.values import units


def libraries() -> Table:
    columns = [
        Column("library", attrgetter("name")),
        Column("state", _state),
        Column("version", lambda library: environments.version(library) or ""),
        Column("knobs", lambda library: ", ".join(library.knobs)),
        Column(
            "abilities", lambda library: ", ".join(ability for ability in ABILITIES if ability not in library.cannot)
        ),
    ]
    return Table("Libraries", columns, list(LIBRARIES.values()))


def _state(library: Library) -> str:
    if environments.is_here(library):
        return "installed"
    if why_not := environments.why_it_cannot_be_installed(library):
        return why_not
    return "own environment" if environments.version(library) else f"suite install {library.name}"


def cached() -> Table:
    entries = list(cache.entries())
    columns = [
        Column("format", itemgetter("name")),
        Column("source", itemgetter("about")),
        Column("size", lambda facts: units.size(facts["bytes"]), numeric=True),
    ]
    shown = [facts for facts in entries if facts["name"] != "manifest"]
    total = units.size(sum(facts["bytes"] for facts in entries))
    return Table(f"Cache in {cache.root()}", columns, shown, note=f"{total} in all.")

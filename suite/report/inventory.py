"""What is installed, and what is cached."""

from suite import cache, units
from suite.loaders.catalog import LIBRARIES
from suite.loaders.library import ABILITIES
from suite.report.tables import Table
from suite.runner import environments


def libraries() -> Table:
    rows = []
    for name, library in LIBRARIES.items():
        version = environments.version(library)
        where = "installed" if environments.is_here(library) else "own environment"
        abilities = ", ".join(ability for ability in ABILITIES if ability not in library.cannot)
        rows.append(
            [name, where if version else f"suite install {name}", version or "", ", ".join(library.knobs), abilities]
        )
    return Table("Libraries", ["library", "state", "version", "knobs", "abilities"], rows)


def cached() -> Table:
    entries = [facts for _, facts in cache.entries()]
    rows = [
        [facts["name"], facts["about"], units.size(facts["bytes"])] for facts in entries if facts["name"] != "manifest"
    ]
    total = units.size(sum(facts["bytes"] for facts in entries))
    return Table(f"Cache in {cache.root()}", ["format", "source", "size"], rows, note=f"{total} in all.")

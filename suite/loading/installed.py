"""Which libraries are installed, and at which version, without importing them."""

import sys
from importlib import metadata

from suite.loading.library import Library
from suite.system import references


def version(distribution: str, path: list[str] | None = None) -> str | None:
    found = next(iter(metadata.distributions(name=distribution, path=path or sys.path)), None)
    return found.version if found else None


def format_version(library: Library) -> str:
    """Changes when the code that writes this library's format may have."""
    if not library.requirement:
        return f"{library.adapter} {references.version(library.adapter)}"
    return version(library.distribution) or ""

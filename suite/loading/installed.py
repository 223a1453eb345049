"""Which libraries are installed, and at which version, without importing them."""

import sys
from importlib import metadata
from pathlib import Path

from suite.loading.library import Library
from suite.system import references


def version(distribution: str, site_packages: Path | None = None) -> str | None:
    path = [str(site_packages)] if site_packages else sys.path
    found = next(iter(metadata.distributions(name=distribution, path=path)), None)
    return found.version if found else None


def format_version(library: Library) -> str:
    """Changes when the code that writes this library's format may have."""
    if not library.requirement:
        return f"{library.adapter} {references.version(library.adapter)}"
    return version(library.distribution) or ""

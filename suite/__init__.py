"""Find the fastest data loader for your data on your machine, and train with it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from suite.system import missing_packages

if TYPE_CHECKING:
    from suite.api import datamodule, load, tune
    from suite.caching.catalog import cacheable
    from suite.catalog.knobs import Knob
    from suite.images.datamodule import Loader
    from suite.values.errors import InputError

__version__ = "0.4.0"
__all__ = ["InputError", "Knob", "Loader", "cacheable", "datamodule", "load", "tune"]

# Imported on first use: PyTorch takes seconds, and `suite --help` must not.
_HOMES = {
    "tune": "api",
    "load": "api",
    "datamodule": "api",
    "cacheable": "caching.catalog",
    "InputError": "values.errors",
    "Loader": "images.datamodule",
    "Knob": "catalog.knobs",
}

missing_packages.install()  # in the user's own Python, our modules may need packages that it lacks


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'suite' has no attribute {name!r}")
    return getattr(import_module(f"suite.{_HOMES[name]}"), name)

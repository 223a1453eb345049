"""The built-in libraries. An entry here gets the conformance tests and a row in the docs."""

from suite import references
from suite.errors import InputError, unknown
from suite.loaders.knobs import (
    DATALOADER,
    PIPELINE,
    SHARD_SIZE,
    SHUFFLE_BUFFER,
    STORED,
    WORKERS,
)
from suite.loaders.library import Library

_OWN_FORMAT = {"objects": "it reads only its own format"}

_LIBRARIES = (
    Library(
        "torch",
        "suite.loaders.pytorch:TorchLoader",
        (*DATALOADER, *STORED, *PIPELINE),
        "torch==2.14.1",
        converts=False,
        startup_seconds=0,
    ),
    Library(
        "deeplake",
        "suite.loaders.deeplake:DeepLakeLoader",
        (*DATALOADER, *PIPELINE),
        "deeplake==4.7.4",
        cannot=_OWN_FORMAT,
    ),
    Library(
        "webdataset",
        "suite.loaders.webdataset:WebDatasetLoader",
        (*DATALOADER, SHARD_SIZE, SHUFFLE_BUFFER, *PIPELINE),
        "webdataset==1.0.2",
        cannot=_OWN_FORMAT,
    ),
)

LIBRARIES = {library.name: library for library in _LIBRARIES}


def check_name(name: str) -> str:
    if references.is_reference(name):
        return references.name(name)
    if name.lower() not in LIBRARIES:
        raise unknown("library", name, [*LIBRARIES, "module:Class"])
    return name.lower()


def lookup(name: str) -> Library:
    """A built-in entry, or the one that a user's Loader class describes. The latter imports it."""
    name = check_name(name)
    if name in LIBRARIES:
        return LIBRARIES[name]
    adapter = references.resolve(name)
    if not (isinstance(adapter, type) and hasattr(adapter, "knobs") and hasattr(adapter, "read")):
        raise InputError(f"{name} is not a subclass of suite.Loader. See docs/extending.md for an example.")
    knobs = tuple({knob.name: knob for knob in (WORKERS, *adapter.knobs)}.values())
    converts = adapter.write is not None  # type: ignore[attr-defined]
    return Library(name, name, knobs, converts=converts, cannot=_OWN_FORMAT if converts else {})

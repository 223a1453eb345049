"""Stores an object of the user's in a file, with its surroundings: what it needs of the process that it came from.

The file is three pickles: the surroundings, the object, and its classes and functions that went by value.
"""

import importlib
import multiprocessing
import os
import pickle
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import IO, Any

import cloudpickle

from suite.system import module_state, study_folder
from suite.system.pickling import Pickler
from suite.system.source import users_modules
from suite.values import migrations
from suite.values.errors import InputError
from suite.values.spec import Json

FORMAT = 1
# Scripts often set these, and their data then cannot be read without.
_SWITCHES = (("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"), ("PIL.Image", "MAX_IMAGE_PIXELS"))
# These are set by a call: the module, its function that reads the setting, and the one that makes it.
_SETTINGS = (
    ("cv2", "getNumThreads", "setNumThreads"),
    ("cv2", "useOptimized", "setUseOptimized"),
    ("torch", "get_default_dtype", "set_default_dtype"),
    ("torch.multiprocessing", "get_sharing_strategy", "set_sharing_strategy"),
    ("torchvision", "get_image_backend", "set_image_backend"),
    ("csv", "field_size_limit", "field_size_limit"),
    ("sys", "getrecursionlimit", "setrecursionlimit"),
)

_is_a_trial = False
_their_threads: int | None = None  # of PyTorch, in the process that stored the object which a trial has read


class IncompleteObject(UserWarning):
    """The stored file lacks something that the object may need."""


def write(thing: object, file: IO[bytes], variables: Mapping[str, str]) -> None:
    """Store an object, with the environment `variables` that a trial would not inherit."""
    pickler = Pickler(file)
    with _unimportable_modules_by_value():
        modules, too_large = module_state.capture()
        if too_large:
            warnings.warn(module_state.describe_too_large(too_large), IncompleteObject, stacklevel=2)
        pickler.dump(study_folder.withhold(_surroundings(variables)) | {"modules": modules})
        pickler.dump(thing)
        pickler.dump(list(pickler.copied))


def read(file: IO[bytes]) -> Any:
    pickles = migrations.pickles(pickle.Unpickler(file).load, lambda: _surroundings({}) | {"modules": {}})
    surroundings = next(pickles)
    sys.path += [folder for folder in surroundings["path"] if folder not in sys.path]
    if not _is_a_trial:
        return next(pickles)
    _enter(study_folder.complete(surroundings))
    try:
        thing, copied = pickles
    except Exception as error:
        raise InputError(
            f"The suite pickled your data for its trials, and cannot read it back ({type(error).__name__}: {error}). "
            "Name a function that builds it, with --data file.py:function."
        ) from error
    for definition in copied:  # a batch leaves its worker as a plain pickle, which looks its class up by name
        module = sys.modules.setdefault(definition.__module__, ModuleType(definition.__module__))
        setattr(module, definition.__name__, definition)
    module_state.restore(surroundings["modules"])
    _make_settings(surroundings.get("settings", []))  # now, as importing a library may have made some of its own
    return thing


def adopt_surroundings() -> None:
    """From now on, reading a stored object makes this process like the one that wrote it.

    Call this only in a process of our own.
    """
    global _is_a_trial
    _is_a_trial = True
    sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")


def use_their_threads() -> None:
    """Give PyTorch as many threads as the user's process had, since they run a Dataset that has no workers.

    Call this after the last fork, which they do not survive.
    """
    if _their_threads:
        sys.modules["torch"].set_num_threads(_their_threads)


def _surroundings(variables: Mapping[str, str]) -> Json:
    main = vars(sys.modules["__main__"])
    return {
        "format": FORMAT,
        "path": [os.path.abspath(folder) for folder in sys.path if os.path.isdir(folder or ".")],
        "folder": os.getcwd(),
        "variables": dict(variables),
        "arguments": sys.argv,
        "start_method": multiprocessing.get_start_method(allow_none=True),
        "main_file": main.get("__file__"),
        "main_module": getattr(main.get("__spec__"), "name", None),
        "switches": [
            (module, name, getattr(sys.modules[module], name)) for module, name in _SWITCHES if module in sys.modules
        ],
        "settings": [
            (module, read, make, getattr(sys.modules[module], read)())
            for module, read, make in _SETTINGS
            if hasattr(sys.modules.get(module), read)
        ],
        "threads": sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None,
    }


def _enter(surroundings: Json) -> None:
    global _their_threads
    _their_threads = surroundings.get("threads")
    with suppress(OSError):  # a study may be resumed after that folder has gone
        os.chdir(surroundings["folder"])
    os.environ |= surroundings["variables"]
    sys.argv = surroundings["arguments"]
    if surroundings["start_method"]:
        multiprocessing.set_start_method(surroundings["start_method"], force=True)
    # A spawned worker imports the main module by these, as it does in training.
    main = sys.modules["__main__"]
    main.__file__ = surroundings["main_file"]
    main.__spec__ = surroundings["main_module"] and ModuleSpec(surroundings["main_module"], None)
    for module, name, value in surroundings["switches"]:
        setattr(importlib.import_module(module), name, value)


def _make_settings(settings: list[tuple[str, str, str, object]]) -> None:
    for name, read, make, value in settings:
        module = importlib.import_module(name)
        if getattr(module, read)() != value:
            # To OpenCV, 0 means one thread and no pool. Resizing a pool hangs in a fork of a process that has used it.
            getattr(module, make)(0 if (make, value) == ("setNumThreads", 1) else value)


@contextmanager
def _unimportable_modules_by_value() -> Iterator[None]:
    """Pickle by value a module that is still being imported. It is the one that trains, and would do so again."""
    known = cloudpickle.list_registry_pickle_by_value()
    modules = {
        module
        for module in users_modules().values()
        if module.__name__ not in known
        and (module.__name__ == "__mp_main__" or getattr(module.__spec__, "_initializing", False))
    }
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)

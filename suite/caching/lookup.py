"""Looks up the catalog's calls and the kept functions in this process, and lists the places for their hooks."""

import inspect
import pkgutil
import platform
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module, metadata
from types import ModuleType
from typing import Any

import numpy as np
import torch

from suite.caching import catalog, hooks, keeping, keys
from suite.caching.catalog import Entry
from suite.caching.hooks import Hook, Place
from suite.values.errors import InputError


class Lookup:
    def __init__(self, dataset: Any, keep: Sequence[str]) -> None:
        self.keep, self._dataset = tuple(keep), dataset
        self.run = uuid.uuid4().bytes  # a kept function's version, so that its results serve no other run
        self._added = dict(catalog.added)  # a spawned worker may not add them itself
        # A kept method knows `self` by its place in this list, which is the same in every worker.
        classes = tuple(owner for name in keep for _, owner in keeping.find(name, dataset) if owner)
        self._held = [thing for thing in hooks.reachable(dataset) if issubclass(type(thing), classes)] if keep else []
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("keep", "_dataset", "run", "_added", "_held")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._done: set[str] = set()
        self._functions: list[Hook] = []  # each may have many names
        self._aliases: list[Place] = []
        self._methods: list[Place] = []
        self._modules = 0

    def prepare(self) -> None:
        """Does in the training process what each worker of each epoch would otherwise do, and finds new aliases."""
        if not self.is_current:
            modules = [thing for thing in hooks.reachable(self._dataset) if type(thing) is ModuleType]
            lazy = tuple({module.__name__.partition(".")[0] for module in modules} & catalog.LAZY_PACKAGES)
            for entry in catalog.ENTRIES:
                if entry.name.startswith(lazy):
                    import_module(entry.name.partition(":")[0])
            self._update(finds_aliases=True)

    @property
    def is_current(self) -> bool:
        return len(sys.modules) == self._modules

    def places(self) -> list[Place]:
        if not self.is_current:
            self._update(finds_aliases=False)
        return self._methods + self._aliases

    def _update(self, finds_aliases: bool) -> None:
        """Takes in the libraries that have been imported meanwhile."""
        functions = len(self._functions)
        for entry in (*catalog.ENTRIES, *self._added.values()):
            if entry.name not in self._done and entry.name.partition(":")[0] in sys.modules:
                self._add_entry(entry)
                self._done.add(entry.name)
        for name in set(self.keep) - self._done:
            self._add_kept(name)
            self._done.add(name)
        if finds_aliases or len(self._functions) > functions:
            self._aliases = hooks.aliases(self._functions, self._dataset)
        self._modules = len(sys.modules)

    def _add_entry(self, entry: Entry) -> None:
        path, _, attribute = entry.name.replace(":", ".").rpartition(".")
        try:
            owner = pkgutil.resolve_name(path)
            function = hooks.real_function(getattr(owner, attribute))
        except (AttributeError, ImportError):
            if entry.name in self._added:
                raise InputError(f"suite.cacheable was given {entry.name}, which does not exist.") from None
            return  # this version of the library lacks it
        is_the_users = entry.name in self._added
        # What the user has patched over a library's function may do anything, and so must always run.
        if is_the_users or (inspect.isroutine(function) and not hooks.is_users_code(function)):
            self._add(Hook(function, entry, _version(entry, function, is_the_users)), owner, attribute)

    def _add_kept(self, name: str) -> None:
        held = {id(thing): number for number, thing in enumerate(self._held)}
        for number, (function, owner) in enumerate(keeping.find(name, self._dataset)):
            entry = Entry(name, through=partial(keeping.by_arguments, held))
            self._add(Hook(function, entry, self.run + f"{name} {number}".encode()), owner, name.rpartition(".")[2])

    def _add(self, hook: Hook, owner: Any, attribute: str) -> None:
        if not isinstance(owner, type):
            self._functions.append(hook)
        else:
            self._methods.append(hooks.attribute(owner, attribute, hook))


def _version(entry: Entry, function: Any, is_the_users: bool) -> bytes:
    library = sys.modules[entry.name.partition(":")[0].partition(".")[0]]
    versions = [getattr(library, "__version__", None), np.__version__, torch.__version__, *map(_installed, entry.uses)]
    # Other processors may round differently, and machines may share a home folder.
    processor = platform.machine(), torch.backends.cpu.get_cpu_capability()
    file = getattr(sys.modules.get(function.__module__), "__file__", None) if is_the_users else None
    origin = getattr(function, "__module__", None), file and keys.digest(keys.File(file))  # a library may patch another
    return repr((entry.name, entry.file, versions, processor, origin)).encode()


@cache
def _installed(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return None

"""Python imports this as the script, or any process of it, starts. It waits for the script to import PyTorch.

Importing that ourselves would come before the script has set its environment variables.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_OLDEST_PYTHON = (3, 10)  # a script may also start a tool that has an older one
_MODULES = {
    "capture": "suite.script.inside.watcher",
    "time": "suite.script.inside.timer",
    "run": "suite.script.inside.real_run",
}


class _AfterTorch:
    def __init__(self, action: Callable[[], None], variables: dict[str, str]) -> None:
        """The `variables` that the script has not set are set just while PyTorch is imported, which reads them."""
        self._action, self._variables = action, variables

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self not in sys.meta_path:
            return None
        position = sys.meta_path.index(self)
        del sys.meta_path[position]
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(position, self)  # a library may only be asking whether it is installed
        if spec:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                sys.meta_path.remove(self)
                from suite.system.offline import variables

                with variables({name: value for name, value in self._variables.items() if name not in os.environ}):
                    execute(module)
                self._action()

            spec.loader.exec_module = execute_and_act
        return spec


def _follow_the_instructions() -> None:
    from suite.script.inside import announcer, flags
    from suite.script.inside.messages import received

    instructions = received()
    if instructions is None:
        return
    if instructions.task == "capture":
        flags.watch_parsers()
    if instructions.task == "run":
        announcer.warn_at_exit_if_silent(instructions)
    variables = {"OMP_WAIT_POLICY": "PASSIVE"} if instructions.threads_sleep else {}
    sys.meta_path.insert(
        0, _AfterTorch(lambda: importlib.import_module(_MODULES[instructions.task]).install(instructions), variables)
    )


def _import_the_one_that_this_hides() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    ours = sys.modules.pop(__name__)
    with suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    if sys.version_info >= _OLDEST_PYTHON:
        _follow_the_instructions()
    _import_the_one_that_this_hides()

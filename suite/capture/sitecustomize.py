"""Python imports a copy of this as the script, or any process of it, starts. It waits for the script to import PyTorch.

Importing that ourselves would come before the script has set its environment variables.
"""

import importlib
import importlib.util
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import Any


class _AfterTorch:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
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

            def execute_and_hook(module: Any) -> None:
                sys.meta_path.remove(self)
                execute(module)
                importlib.import_module("suite.capture.watcher").install()

            spec.loader.exec_module = execute_and_hook
        return spec


if __name__ == "sitecustomize":
    from suite.capture import new_files

    new_files.watch()
    sys.meta_path.insert(0, _AfterTorch())
    # Then the one that this has hidden, if there is any.
    sys.path.remove(os.path.dirname(__file__))
    _ours = sys.modules.pop(__name__)
    with suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, _ours)

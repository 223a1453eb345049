"""Tells the user's own code from what is installed, and from ours."""

import site
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

_OURS = str(Path(__file__).resolve().parents[1]) + "/"
_INSTALLED = (_OURS, sysconfig.get_path("stdlib"), *site.getsitepackages(), "<frozen", "<string>")


def is_users(file: str) -> bool:
    if file.startswith(_INSTALLED) or "-packages/" in file or file.endswith(".pyx"):
        return False
    return not str(Path(file).resolve()).startswith(_OURS)


def users_modules() -> dict[str, ModuleType]:
    """Those that have been imported."""
    modules = {name: module for name, module in list(sys.modules.items()) if type(module) is ModuleType}
    files = {name: vars(module).get("__file__") or "" for name, module in modules.items()}
    return {name: modules[name] for name, file in files.items() if file.endswith(".py") and is_users(file)}

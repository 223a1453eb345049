"""Lets our code import, from the suite's own environment, the packages that the user's environment lacks.

Their own packages come first, and their code sees none of ours, so it takes its usual branches. Nothing is
installed in their environment. `runner/interpreters.py` writes the catalog. This imports only the standard library.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType
from typing import TypedDict

CATALOG_VARIABLE = "SUITE_FALLBACK_PACKAGES"


class _Package(TypedDict):
    name: str  # of its distribution
    wanted: str  # the requirement by which to fetch it
    oldest_python: list[int]
    built_for: str | None  # a Python's cache tag, if it is compiled for one


def install() -> None:
    """Adds the finder of missing packages, in a process that the suite has started."""
    file = os.environ.get(CATALOG_VARIABLE)
    if file and not any(isinstance(finder, _FallbackFinder) for finder in sys.meta_path):
        sys.meta_path.append(_FallbackFinder(Path(file)))


class _FallbackFinder:
    """This finder comes last, so it is asked only for what is missing."""

    def __init__(self, file: Path) -> None:
        catalog = json.loads(file.read_text())
        self._folder, self._uv, self._packages = file.parent, catalog["uv"], catalog["packages"]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._packages or not self._may_import(_importer(), name):
            return None
        package = self._packages[name]
        folder = str(self._folder / package["name"] if _fits(package) else self._fetched(package))
        sys.path.append(folder)  # for its metadata, and for workers that are spawned
        return PathFinder.find_spec(name, [folder])

    def _may_import(self, importer: str, name: str) -> bool:
        if (importer, name) == ("torch", "numpy"):  # PyTorch looks for it only once, as it is imported
            return True
        return importer == "suite" or (importer in self._packages and self._is_a_fallback(importer))

    def _is_a_fallback(self, name: str) -> bool:
        return str(getattr(sys.modules.get(name), "__file__", "")).startswith(str(self._folder))

    def _fetched(self, package: _Package) -> Path:
        """Fetches a build for this Python, where the suite's own is for another."""
        folder = self._folder / f"{package['name']}-{sys.implementation.cache_tag}"
        if folder.exists():
            return folder
        partial = tempfile.mkdtemp(dir=self._folder)
        options = ["--no-deps", "--only-binary", ":all:", "--python", sys.executable, "--target", partial]
        options += ["--cache-dir", str(self._folder / "uv")]  # in the user's own, its writes would be undone
        done = subprocess.run([self._uv, "pip", "install", *options, package["wanted"]], capture_output=True, text=True)
        if done.returncode == 0:
            with suppress(OSError):  # another rank was first
                os.rename(partial, folder)
        shutil.rmtree(partial, ignore_errors=True)
        if not folder.exists():
            cause = " ".join(done.stderr.split())
            raise ImportError(
                f"{sys.executable} lacks {package['name']}, which could not be fetched: {cause} "
                f"Install the suite with that Python's version: uv tool install --python {sys.executable}"
            )
        return folder


def _fits(package: _Package) -> bool:
    is_new_enough = sys.version_info[:2] >= tuple(package["oldest_python"])
    return is_new_enough and package["built_for"] in (None, sys.implementation.cache_tag)


def _importer() -> str:
    """Finds the top-level package whose code asks for the import."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        name = getattr(frame.f_globals.get("__spec__"), "name", "").partition(".")[0]
        if name not in sys.stdlib_module_names:  # such as importlib and pickle, which import for their caller
            return name
        frame = frame.f_back
    return ""

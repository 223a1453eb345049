"""Runs in each process of a borrowed script, and keeps a file's content just before the process changes it.

An audit hook sees what Python opens, renames and removes. The common native writers of checkpoints are wrapped.
This imports only the standard library.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from suite.system.originals import Originals, is_under

FOLDER_VARIABLE = "SUITE_BORROWED"
SCRATCH_VARIABLE = "SUITE_SCRATCH"  # a folder in which this process talks to the suite
TRAINING_MARK = "training"  # made at the first backward pass; holds the interpreter's path
MLFLOW_RUNS = "mlflow-runs"  # a line for each run that the script has started

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NOT_FILES = ("/dev", "/proc", "/sys")
# Audit events that make or alter one path -> the positions, among their arguments, of the path and of its dir_fd.
_ALTERING = {"os.mkdir": (0, 2), "os.rmdir": (0, 1), "os.link": (1, 3), "os.symlink": (1, 2)}
_EVENTS = frozenset({"open", "os.truncate", "os.chmod", "os.remove", "os.rename", "shutil.rmtree", *_ALTERING})


def install() -> None:
    """Does nothing in a process that is not borrowed."""
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder or any(isinstance(finder, _AfterImport) for finder in sys.meta_path):
        return
    protector = _Protector(Path(folder))
    sys.addaudithook(protector.audit)
    patches = {
        "torch": protector.patch_torch,
        "safetensors": protector.patch_safetensors,
        "h5py": protector.patch_h5py,
        "mlflow": protector.patch_mlflow,
    }
    sys.meta_path.insert(0, _AfterImport(patches))


class _Protector:
    def __init__(self, folder: Path) -> None:
        self._folder, self._originals = folder, Originals(folder)
        cache = folder.parents[1]
        self._ignored = (*_NOT_FILES, *map(os.path.realpath, [cache, os.environ.get(SCRATCH_VARIABLE, cache)]))
        self._thread = threading.local()  # keeping a file raises audit events of its own
        self._has_trained = False

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        if event == "open":
            if arguments[2] & _WRITES:
                self._before_writing(arguments[0])
        elif event in ("os.truncate", "os.chmod"):
            self._before_writing(arguments[0])
        elif event == "os.remove":
            self._keep(_located(*arguments), is_being_unlinked=True)
        elif event == "os.rename":
            source, destination, source_folder, destination_folder = arguments
            self._keep(_located(source, source_folder), with_entries=True)
            self._keep(_located(destination, destination_folder), is_being_unlinked=True)
        elif event == "shutil.rmtree":
            self._keep(_located(*arguments), is_being_unlinked=True, with_entries=True)
        else:
            path, folder = _ALTERING[event]
            self._keep(_located(arguments[path], arguments[folder]))

    def _before_writing(self, file: Any) -> None:
        if isinstance(file, (str, bytes, os.PathLike)):  # and no descriptor or open file
            self._keep(os.path.realpath(os.fsdecode(file)))

    def _keep(self, path: str | None, is_being_unlinked: bool = False, with_entries: bool = False) -> None:
        if path is None or getattr(self._thread, "is_keeping", False) or self._is_ignored(path):
            return
        self._thread.is_keeping = True
        try:
            for member in tree(path) if with_entries else [path]:
                self._originals.note(member, is_being_unlinked)
        except OSError as error:
            if self._originals.notes.exists():  # otherwise the study is over
                raise PermissionError(
                    f"dataloader-suite cannot keep {path} ({error.strerror}), so it is not changed. "
                    "Point SUITE_CACHE_DIR at a larger disk, or give the script another place to write."
                ) from None
        finally:
            self._thread.is_keeping = False

    def _is_ignored(self, path: str) -> bool:
        return "__pycache__" in path.split(os.sep) or any(is_under(path, folder) for folder in self._ignored)

    def patch_torch(self, torch: Any) -> None:
        def saves(thing: Any = None, f: Any = None, *rest: Any, **keywords: Any) -> None:
            self._before_writing(f)

        _call_before(torch.serialization, "_open_zipfile_writer", lambda name_or_buffer: saves(f=name_or_buffer))
        _call_before(torch.jit.RecursiveScriptModule, "save", saves)
        _call_before(torch.autograd, "backward", self._trains)

    def patch_safetensors(self, safetensors: Any) -> None:
        def saves(tensors: Any = None, filename: Any = None, *rest: Any, **keywords: Any) -> None:
            self._before_writing(filename)

        _call_before(safetensors, "serialize_file", saves)

    def patch_h5py(self, h5py: Any) -> None:
        def opens(file: Any, name: Any, mode: str | None = "r", *rest: Any, **keywords: Any) -> None:
            if mode not in ("r", None):
                self._before_writing(name)

        _call_before(h5py.File, "__init__", opens)

    def patch_mlflow(self, mlflow: Any) -> None:
        create, start = mlflow.MlflowClient.create_run, mlflow.start_run

        @wraps(create)
        def create_run(client: Any, *arguments: Any, **keywords: Any) -> Any:
            return self._note_run(create(client, *arguments, **keywords), client.tracking_uri)

        @wraps(start)
        def start_run(*arguments: Any, **keywords: Any) -> Any:  # which may open an old run again
            return self._note_run(start(*arguments, **keywords), mlflow.get_tracking_uri())

        mlflow.MlflowClient.create_run, mlflow.start_run = create_run, start_run

    def _note_run(self, run: Any, uri: str) -> Any:
        with open(self._folder / MLFLOW_RUNS, "a") as runs:
            print(json.dumps([sys.executable, os.getcwd(), uri, run.info.run_id]), file=runs)
        return run

    def _trains(self, *arguments: Any, **keywords: Any) -> None:
        if not self._has_trained:
            self._has_trained = True
            with suppress(OSError), open(self._folder / TRAINING_MARK, "x") as mark:
                mark.write(sys.executable)


def _located(path: Any, folder: int | None = None) -> str | None:
    """The absolute path of that very entry: if it is a link, it is not followed."""
    if isinstance(path, int):
        return None
    name = os.fsdecode(path)
    if folder is not None and folder >= 0 and not os.path.isabs(name):
        name = f"/proc/self/fd/{folder}/{name}"
    parent, entry = os.path.split(name.rstrip(os.sep))
    return os.path.normpath(os.path.join(os.path.realpath(parent), entry))


def tree(path: str) -> list[str]:
    walk = () if os.path.islink(path) else os.walk(path)
    return [path, *(os.path.join(parent, name) for parent, folders, files in walk for name in folders + files)]


def _call_before(owner: Any, name: str, hook: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def hooked(*arguments: Any, **keywords: Any) -> Any:
        hook(*arguments, **keywords)
        return original(*arguments, **keywords)

    setattr(owner, name, hooked)


class _AfterImport:
    """Patches a package once the script has imported it."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._patches:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
        if spec is None or spec.origin is None:  # a mere folder of that name
            return spec
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            with suppress(AttributeError):  # a module of the user's may have that name
                self._patches.pop(name, lambda module: None)(module)

        spec.loader.exec_module = execute_and_patch
        return spec

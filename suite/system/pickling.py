"""Pickles Datasets. Workers inherit these through a fork, so they hold much that plain pickle cannot take."""

import io
import marshal
import mmap
import os
import sys
import threading
from importlib import import_module
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle
import numpy as np

from suite.system.views import SharedViews

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


class Pickler(cloudpickle.Pickler):
    """This pickles an open file as a call that opens it again, so a trial reads the same storage as training."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.copied: list[Any] = []  # classes and functions that went by value, though their module has a name for them
        self._views = SharedViews()

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is CodeType:  # cloudpickle 3.1.3 drops its file's name, by which slow lines are reported
            return marshal.loads, (marshal.dumps(thing, 2),)  # later versions give equal code different bytes
        if not isinstance(thing, (type, FunctionType)):
            return _reopening(thing) or self._views.reduce(thing) or NotImplemented
        by_value = super().reducer_override(thing)
        if by_value is not NotImplemented and getattr(sys.modules.get(thing.__module__), thing.__name__, None) is thing:
            self.copied.append(thing)
        return by_value


def _reopening(thing: Any) -> tuple[object, ...] | None:
    kind = type(thing)
    if kind in (np.ndarray, np.memmap):
        return _reopening_array(thing)
    if kind in (io.FileIO, io.BufferedReader, io.TextIOWrapper):
        return _reopening_file(thing)
    if kind in _LOCKS:
        return _call, ("threading", _LOCKS[kind])
    match f"{kind.__module__.partition('.')[0]}.{kind.__name__}":
        case "sqlite3.Connection" if file := thing.execute("PRAGMA database_list").fetchone()[2]:
            return _connect, (file, thing.row_factory)
        case "h5py.File" if thing:
            return _call, ("h5py", "File", thing.filename, "r")
        case "h5py.Group" | "h5py.Dataset" if thing:
            return _member, (thing.file, thing.name)
    return None


def mapping_under(array: np.ndarray) -> np.memmap | None:
    """Return the mapped file of which the array is a view, if any."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) else None


def _reopening_array(array: np.ndarray) -> tuple[object, ...] | None:
    """Pickle a view of a mapped file by its path, as the file may be larger than the memory."""
    whole = mapping_under(array)
    if whole is None:
        return None
    if whole.mode == "c" or not os.path.isfile(whole.filename or ""):  # then the memory is all that there is
        return None
    mapping = (whole.filename, whole.offset, whole.nbytes, whole.flags.writeable)
    return _map, (*mapping, type(array), array.shape, array.dtype, array.ctypes.data - whole.ctypes.data, array.strides)


def _reopening_file(file: Any) -> tuple[object, ...] | None:
    if file.closed or getattr(file, "mode", "") not in ("r", "rb", "rt") or isinstance(file.name, int):
        return None
    if not os.path.isfile(file.name):
        return None
    options = {"encoding": file.encoding, "errors": file.errors} if isinstance(file, io.TextIOWrapper) else {}
    buffering = 0 if isinstance(file, io.FileIO) else -1
    return _open, (os.path.abspath(file.name), file.mode, buffering, options)


# Stored pickles name these functions.


def _map(
    file: str,
    offset: int,
    size: int,
    is_writeable: bool,
    kind: type[np.ndarray],
    shape: tuple[int, ...],
    dtype: np.dtype,
    start: int,
    strides: tuple[int, ...],
) -> np.ndarray:
    whole = np.memmap(file, np.uint8, "c" if is_writeable else "r", offset, (size,))  # a trial never writes to it
    return np.ndarray(shape, dtype, whole, start, strides).view(kind)


def _open(file: str, mode: str, buffering: int, options: dict[str, Any]) -> IO[Any]:
    return open(file, mode, buffering, **options)


def _connect(file: str, row_factory: object) -> object:
    connection = _call("sqlite3", "connect", file, check_same_thread=False)
    connection.row_factory = row_factory
    return connection


def _member(group: Any, name: str) -> object:
    return group[name]


def _call(module: str, name: str, *arguments: object, **keywords: object) -> Any:
    return getattr(import_module(module), name)(*arguments, **keywords)

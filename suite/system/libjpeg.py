"""Finds libjpeg-turbo 3: in the `turbojpeg` wheel or, where that has no build, in conda's or the system's libraries."""

import ctypes
import ctypes.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path


@cache
def library() -> ctypes.CDLL | None:
    for file in _candidates():
        with suppress(OSError):
            loaded = ctypes.CDLL(file)
            if hasattr(loaded, "tj3SetCroppingRegion"):
                return loaded
    return None


def _candidates() -> Iterator[str]:
    # By its files, not by importing it: PyTurboJPEG has a module of the same name.
    for wheel in metadata.distributions(name="turbojpeg"):
        yield from map(str, Path(str(wheel.locate_file(""))).glob("turbojpeg.*.so"))
    yield from map(str, Path(sys.prefix, "lib").glob("libturbojpeg.*"))
    yield from filter(None, [ctypes.util.find_library("turbojpeg")])

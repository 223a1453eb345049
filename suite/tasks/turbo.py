"""Decodes only the part of a JPEG that a crop keeps, at no more than the resolution that it needs.

No wheel wraps libjpeg-turbo's cropping call, so we reach it through ctypes, which also releases the GIL.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from suite.system import libjpeg
from suite.tasks.recipes import ChooseBox
from suite.values.errors import UnsupportedError

_DECOMPRESS, _RGB = 1, 0
_STOP_ON_WARNING, _SUBSAMPLING, _WIDTH, _HEIGHT = 0, 4, 5, 6
_BLOCK_WIDTHS = (8, 16, 16, 8, 8, 32, 8)  # by subsampling; a crop must start on a block

Needed = Callable[[int, int], tuple[int, int]]  # the height and width that a box is resized to


class _Region(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in "xywh"]


class _Scale(ctypes.Structure):
    _fields_ = [("numerator", ctypes.c_int), ("denominator", ctypes.c_int)]


@cache
def _library() -> ctypes.CDLL:
    library = libjpeg.library()
    if library is None:
        raise UnsupportedError("decoder=turbojpeg needs libjpeg-turbo 3. Install it, or use decoder=pillow")
    handle, number = ctypes.c_void_p, ctypes.c_int
    library.tj3Init.restype = handle
    library.tj3Destroy.argtypes = [handle]
    library.tj3Get.argtypes = [handle, number]
    library.tj3Set.argtypes = [handle, number, number]
    library.tj3SetCroppingRegion.argtypes = [handle, _Region]
    library.tj3SetScalingFactor.argtypes = [handle, _Scale]
    library.tj3DecompressHeader.argtypes = [handle, ctypes.c_char_p, ctypes.c_size_t]
    library.tj3Decompress8.argtypes = [handle, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_void_p, number, number]
    return library


class _Decompressor:
    def __init__(self) -> None:
        self.library = _library()
        self.handle = self.library.tj3Init(_DECOMPRESS)
        self.library.tj3Set(self.handle, _STOP_ON_WARNING, 1)

    def __del__(self) -> None:
        self.library.tj3Destroy(self.handle)


_per_thread = threading.local()


def decode(data: bytes, choose_box: ChooseBox, needed: Needed | None = None) -> np.ndarray | None:
    """Return the chosen box as height x width x RGB, or None for a file that this decoder cannot take."""
    if not data.startswith(b"\xff\xd8"):
        return None
    if not hasattr(_per_thread, "decompressor"):
        _per_thread.decompressor = _Decompressor()
    pixels = _decode(_per_thread.decompressor, data, choose_box, needed)
    if pixels is None:
        del _per_thread.decompressor  # an error can leave it in the middle of an image
    return pixels


def _decode(
    decompressor: _Decompressor, data: bytes, choose_box: ChooseBox, needed: Needed | None
) -> np.ndarray | None:
    library, handle = decompressor.library, decompressor.handle
    if library.tj3DecompressHeader(handle, data, len(data)):
        return None
    subsampling, full_width = library.tj3Get(handle, _SUBSAMPLING), library.tj3Get(handle, _WIDTH)
    if not 0 <= subsampling < len(_BLOCK_WIDTHS) or full_width < 1:
        return None
    left, top, width, height = choose_box(full_width, library.tj3Get(handle, _HEIGHT))
    divisor = 1
    if needed:
        least_height, least_width = needed(width, height)
        divisor = next((by for by in (8, 4, 2) if width >= by * least_width and height >= by * least_height), 1)
    if divisor > 1:
        left, width = _scaled(left, width, divisor)
        top, height = _scaled(top, height, divisor)
    library.tj3SetScalingFactor(handle, _Scale(1, divisor))
    margin = left % (_BLOCK_WIDTHS[subsampling] // divisor)
    if library.tj3SetCroppingRegion(handle, _Region(left - margin, top, width + margin, height)):
        return None
    pixels = np.empty((height, width + margin, 3), np.uint8)
    if library.tj3Decompress8(handle, data, len(data), pixels.ctypes.data, 0, _RGB):
        return None
    return pixels[:, margin:]


def _scaled(start: int, length: int, divisor: int) -> tuple[int, int]:
    first = round(start / divisor)
    return first, round((start + length) / divisor) - first

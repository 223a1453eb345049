"""The digest of a call's inputs. Only types whose whole value is known have one: any other call is simply made."""

import io
import os
import pickle
import stat
import time
from collections import OrderedDict
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
import xxhash
from PIL import Image

from suite.transforms import pixels

_LARGEST_READ = 4 << 20  # bytes. A call may need little of a larger file, which is therefore known by its stamp
_CLOCK_TICK_NS, _COARSE_CLOCK_TICK_NS = 20 * 10**6, 2 * 10**9  # of a file system
_VALUES = (complex, range, slice, type(...), Enum, PurePath, np.dtype, torch.dtype, torch.Size)
_TRANSFORMS = ("torchvision.transforms.", "torchaudio.transforms.", "monai.transforms.", "monai.data.image_reader")
_NOTES = ("_tracing", "filenames")  # that MONAI leaves on a transform or a reader in each call
_TENSORS_WITH_ATTRIBUTES = ("torchvision.tv_tensors.", "monai.data.meta_tensor")
OPEN_FILES = (io.BytesIO, io.BufferedReader, io.FileIO)


class Unknown(Exception):
    """A value cannot be told from others, or could not be restored exactly."""


@dataclass
class File:
    """An input that is what a path or an open file holds when the digest is taken."""

    source: Any


@dataclass
class Stamp:
    """An input that is the version of a file when the digest is taken, without reading it."""

    source: Any


def digest(inputs: object, transforms: list[Any] | None = None) -> bytes | None:
    """Returns None if any part is unknown. Adds the libraries' transform objects among them to `transforms`."""
    hasher = xxhash.xxh3_128()
    pickler = _Describer(SimpleNamespace(write=hasher.update), protocol=5)
    pickler.fast = True  # without a memo, equal values give equal bytes
    pickler.transforms = [] if transforms is None else transforms
    try:
        pickler.dump(inputs)
    except (Unknown, OSError, ValueError, AttributeError, RecursionError, pickle.PicklingError):
        return None
    return hasher.digest()


class _Describer(pickle.Pickler):
    """Pickle itself walks the numbers, strings and containers. Everything else must be allowed here."""

    transforms: list[Any]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            return NotImplemented
        return tuple, ([type(value).__module__, type(value).__qualname__, self._description(value)],)

    def _description(self, value: Any) -> object:
        if isinstance(value, File):
            return _content(value.source)
        if isinstance(value, Stamp):
            return stamp(value.source)
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            elements = xxhash.xxh3_128_digest(value.ravel("K").view(np.uint8))
            return value.dtype.descr, value.shape, value.strides, value.flags.writeable, elements
        if is_plain_tensor(value):
            threads = torch.get_num_threads()  # which decide the order of a sum
            return str(value.dtype), tuple(value.shape), value.stride(), vars(value), _elements_of(value), threads
        if isinstance(value, Image.Image) and value.palette is None and has_pixels(value):
            return value.mode, value.size, value.info, xxhash.xxh3_128_digest(pixels_of(value).data)
        if isinstance(value, np.generic):
            return value.dtype, value.tobytes()
        if isinstance(value, _VALUES):
            return repr(value)
        if type(value) is OrderedDict:
            return list(value.items())
        if type(value) is FunctionType and value.__module__.startswith(_TRANSFORMS) and not value.__closure__:
            return value.__module__, value.__qualname__
        if type(value).__module__.startswith(_TRANSFORMS):
            self.transforms.append(value)
            settings = {name: part for name, part in vars(value).items() if name not in _NOTES}
            tracing = type(value).__module__.startswith("monai") and getattr(value, "tracing", None)
            # A PyTorch module has a dozen empty tables of hooks, which would take most of the time.
            return tracing, [item for item in settings.items() if type(item[1]) is not OrderedDict or item[1]]
        raise Unknown


def _content(source: Any) -> object:
    if type(source) is io.BytesIO:
        return xxhash.xxh3_128_digest(source.getvalue())
    if type(source) in OPEN_FILES:
        if _size(source.fileno()) > _LARGEST_READ:
            return stamp(source.fileno())
        position = source.tell()
        source.seek(0)
        content = source.read()
        source.seek(position)
        return xxhash.xxh3_128_digest(content)
    if not isinstance(source, (str, os.PathLike)):
        raise Unknown
    _size(source)  # to open a pipe would disturb it
    with open(source, "rb", buffering=0) as file:
        return os.path.splitext(source)[1], _content(file)  # some readers go by the suffix


def _size(file: Any) -> int:
    status = os.stat(file)
    if not stat.S_ISREG(status.st_mode):
        raise Unknown
    return status.st_size


def stamp(file: Any) -> tuple[int, ...]:
    """Identifies one version of a file. Every write moves its time of change, which no program can set back."""
    status = os.stat(file)
    tick = _CLOCK_TICK_NS if status.st_ctime_ns % 10**9 else _COARSE_CLOCK_TICK_NS
    if not stat.S_ISREG(status.st_mode) or time.time_ns() - status.st_ctime_ns < tick:
        raise Unknown  # a second write within that tick would leave the same stamp
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_plain_tensor(value: Any) -> bool:
    """Tells whether it is a tensor that its memory, its layout and its attributes describe in full."""
    kind = type(value)
    is_known = kind is torch.Tensor or (kind.__module__.startswith(_TENSORS_WITH_ATTRIBUTES) and torch.is_tensor(value))
    if not is_known:
        return False
    with torch._C.DisableTorchFunctionSubclass():
        is_dense = value.is_cpu and value.layout == torch.strided and not (value.is_nested or value.is_quantized)
        return is_dense and not (value.requires_grad or value.is_conj() or value.is_neg())


def span_of(tensor: torch.Tensor) -> np.ndarray:
    """Returns a view of the bytes from a tensor's first element to its last. `numpy()` would forbid resizing it."""
    with torch._C.DisableTorchFunctionSubclass():
        reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        size = (reach + 1) * tensor.element_size() if tensor.numel() else 0
        memory = {"shape": (size,), "typestr": "|u1", "data": (tensor.data_ptr() or 1, False), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=memory, tensor=tensor))


def _elements_of(tensor: torch.Tensor) -> bytes:
    has_gaps = len(span_of(tensor)) > tensor.nbytes
    return xxhash.xxh3_128_digest(span_of(tensor.contiguous() if has_gaps else tensor).data)


def has_pixels(image: Image.Image) -> bool:
    return vars(image).get("_im", vars(image).get("im")) is not None  # it was `im` before Pillow 11


def pixels_of(image: Image.Image) -> np.ndarray:
    """Pillow holds a colour pixel in four bytes, and copies those far faster than it repacks them."""
    if is_mapped(image.mode, image.size):
        return pixels.rgbx_of(image, (0, 0, *image.size)).ravel()
    return np.frombuffer(image.tobytes(), np.uint8)


def is_mapped(mode: str, size: tuple[int, int]) -> bool:
    """Tells whether such an image is stored as Pillow holds it in memory."""
    return mode == "RGB" and all(size)

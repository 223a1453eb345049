"""Variables as bytes, and back. Only what is known to come back exactly as it was is accepted."""

import io
import pickle
import struct
import sys
import time
from collections.abc import Iterable
from functools import cache, lru_cache
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from suite.caching import parts
from suite.caching.fingerprints import Fingerprint, Obstacle
from suite.caching.frames import Block
from suite.caching.store import ALIGNMENT
from suite.tasks.compose import BareImage

_LENGTHS = struct.Struct("qq")  # of the description and of the pickles, after which the arrays come
_CONTAINERS = (list, dict, set, bytearray)
_IMMUTABLE = (tuple, frozenset, slice, type(...), np.dtype, np.generic, type, FunctionType)
_PICKLE_FAITHFULLY = ("collections", "datetime", "decimal", "fractions", "types", "transformers", "torch_geometric")
_PICKLING_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__del__", "__getattr__")
_SINGLE_IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "PPM")
# What an image offers only while it belongs to its file.
_NEEDS_THE_FILE = {"draft", "thumbnail", "seek", "n_frames", "is_animated", "verify", "fp", "tile", "text", "_getexif"}


class Snapshot:
    """`read` are the parts of the Dataset that went into it, and `names` those that the code around it mentions."""

    def __init__(self, read: list[Fingerprint], names: set[str]) -> None:
        self._pickles = io.BytesIO()
        self._pickler = _Pickler(self._pickles, pickle.HIGHEST_PROTOCOL)
        self._pickler.arrays, self._pickler.buffers, self._pickler.size = [], [], 0
        self._pickler.read, self._pickler.names, self._pickler.known = read, names, {}

    @property
    def decoding_seconds(self) -> float:
        return self._pickler.decoding_seconds

    def add(self, value: Any, is_for_compose: bool = False) -> None:
        """The input of a Compose must come last, when it is known whether any other variable holds it."""
        if is_for_compose and id(value) not in self._pickler.known:
            self._pickler.bare = value
        try:
            self._pickler.dump(value)
        except Obstacle:
            raise
        except Exception as error:  # pickling may raise anything
            raise Obstacle(f"gives something that cannot be stored ({error})") from None

    def pack(self, description: Any) -> list[Any]:
        head, pickles = pickle.dumps(description, pickle.HIGHEST_PROTOCOL), self._pickles.getvalue()
        pickles += bytes(-(_LENGTHS.size + len(head) + len(pickles)) % ALIGNMENT)
        return [_LENGTHS.pack(len(head), len(pickles)), head, pickles, *self._pickler.buffers]


class Packed:
    def __init__(self, entry: np.ndarray) -> None:
        content = entry.data
        head, pickles = _LENGTHS.unpack_from(content)
        middle = _LENGTHS.size + head
        self.size = len(entry)
        self.description = _loaded_once(bytes(content[_LENGTHS.size : middle]))
        self._pickles, self._memory = content[middle : middle + pickles], entry[middle + pickles :]

    def has_the_arrays_of(self, other: "Packed") -> bool:
        return np.array_equal(self._memory, other._memory)

    def values(self) -> list[Any]:
        """Its arrays lie in the entry itself, so take them once."""
        unpickler = _Unpickler(io.BytesIO(self._pickles))
        unpickler.memory, unpickler.known = self._memory, {}
        return [unpickler.load() for _ in self.description.variables]


class _Pickler(pickle.Pickler):
    read: list[Fingerprint]
    names: set[str]
    arrays: list[np.ndarray]
    buffers: list[Any]
    size: int
    known: dict[int, tuple[Any, Any]]
    bare: Any = None  # if this is a colour image, it comes back as a BareImage
    decoding_seconds = 0.0

    def persistent_id(self, thing: Any) -> Any:
        """For what we store ourselves: the function that rebuilds it, a number for its identity, and the arguments."""
        kind = type(thing)
        if issubclass(kind, _IMMUTABLE) or parts.is_plain(thing):
            return None
        if kind in (MethodType, BuiltinFunctionType):  # by name, with the object that it is bound to
            return None
        self._refuse_if_shared(thing)
        if kind in _CONTAINERS:
            return None
        if id(thing) not in self.known:
            recipe = self._recipe(thing)
            self.known[id(thing)] = thing, recipe and (len(self.known), _BUILDERS.index(recipe[0]), *recipe[1:])
        return self.known[id(thing)][1]

    def _recipe(self, thing: Any) -> tuple[Any, ...] | None:
        kind: Any = type(thing)
        pillow = sys.modules.get("PIL.Image")
        if kind is np.ndarray and not thing.dtype.hasobject:
            return _array, *self._place_array(thing)
        if kind is torch.Tensor or (issubclass(kind, torch.Tensor) and kind.__module__.startswith("torchvision.")):
            subclass = None if kind is torch.Tensor else kind
            plain = thing.as_subclass(torch.Tensor) if subclass else thing
            is_brain_float = plain.dtype == torch.bfloat16  # which NumPy lacks
            elements = (plain.view(torch.int16) if is_brain_float else plain).numpy()
            return _tensor, subclass, is_brain_float, vars(thing) or None, *self._place_array(elements)
        if pillow and issubclass(kind, pillow.Image):
            return self._image(thing, pillow)
        if kind.__module__.startswith("pandas") and kind.__name__ in ("Series", "DataFrame"):
            if thing.ndim == 2 or thing.dtype == object:
                for cell in thing.to_numpy().flat:
                    if not parts.is_plain(cell):
                        self._refuse_if_shared(cell)
            if thing.ndim == 1 and isinstance(thing.dtype, np.dtype) and not thing.attrs:
                return _row, kind, thing.to_numpy(), pickle.dumps(thing.index, pickle.HIGHEST_PROTOCOL), thing.name
            return _unpickled, pickle.dumps(thing, pickle.HIGHEST_PROTOCOL)
        if kind is Block and thing.only_closes:
            return (_closed_block,)
        if kind is np.ndarray:
            self._refuse_if_a_view(thing)
        if kind is np.ndarray or _pickles_faithfully(kind):
            return None
        raise Obstacle(f"gives a {kind.__name__}, which cannot be stored")

    def _image(self, image: Any, pillow: Any) -> tuple[Any, ...]:
        if type(image) is not pillow.Image:
            is_single = image.format in _SINGLE_IMAGE_FORMATS and not getattr(image, "is_animated", False)
            if not is_single or self.names & _NEEDS_THE_FILE:
                raise Obstacle("gives an image that still needs its file")
            self._decode(image)
        pixels = image.tobytes()
        palette = image.palette and (image.palette.mode, image.getpalette(image.palette.mode))
        attributes = {name: getattr(image, name) for name in ("info", "format", "filename") if hasattr(image, name)}
        if image is self.bare and image.mode == "RGB" and not palette:
            return _bare_image, image.size, attributes, self._place(pixels)
        return _image, image.mode, image.size, palette, attributes, self._place(pixels), len(pixels)

    def _decode(self, image: Any) -> None:
        """Pillow has put that off until the pixels are needed."""
        started, tiles = time.perf_counter(), list(image.tile or ())
        try:
            image.load()
        except Exception:
            image.tile = tiles  # so that it fails again, in the user's code
            raise
        self.decoding_seconds += time.perf_counter() - started

    def _refuse_if_a_view(self, array: np.ndarray) -> None:
        """A later change in place would have to reach both."""
        shared: Iterable[np.ndarray] = (other for part in self.read for other in part.arrays)
        if array.flags.writeable and any(np.may_share_memory(array, other) for other in shared):
            raise Obstacle("gives a view of the Dataset's own array")
        if any(np.may_share_memory(array, other) for other in self.arrays):
            raise Obstacle("gives a second view of one array")
        self.arrays.append(array)

    def _place_array(self, array: np.ndarray) -> tuple[Any, ...]:
        self._refuse_if_a_view(array)
        in_memory_order = array if array.flags.c_contiguous else array.transpose(np.argsort(array.strides)[::-1])
        is_dense = in_memory_order.flags.c_contiguous
        content = np.ascontiguousarray(in_memory_order if is_dense else array).reshape(-1).view(np.uint8)
        dtype = array.dtype if array.dtype.names else array.dtype.str
        return dtype, array.shape, array.strides, is_dense, array.flags.writeable, self._place(content)

    def _place(self, content: Any) -> int:
        start, padding = self.size, bytes(-len(content) % ALIGNMENT)
        self.buffers += [content, padding]
        self.size += len(content) + len(padding)
        return start

    def _refuse_if_shared(self, thing: Any) -> None:
        if any(id(thing) in part.objects for part in self.read):
            raise Obstacle("gives an object that the Dataset holds too")


class _Unpickler(pickle.Unpickler):
    memory: np.ndarray
    known: dict[int, Any]

    def persistent_load(self, recipe: Any) -> Any:
        number, builder, *arguments = recipe
        if number not in self.known:
            self.known[number] = _BUILDERS[builder](self.memory, *arguments)
        return self.known[number]


def _array(memory: np.ndarray, dtype: Any, shape: Any, strides: Any, is_dense: bool, writable: bool, start: int) -> Any:
    """With the same strides, on which the order of a sum depends, and so its last bit."""
    array = np.ndarray(shape, dtype, memory, start, strides if is_dense else None)
    if not is_dense:
        reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        span = np.empty(sum(map(abs, reaches)) + array.itemsize, np.uint8)  # pages that are not written cost nothing
        spread = np.ndarray(shape, dtype, span, -sum(reach for reach in reaches if reach < 0), strides)
        spread[...] = array
        array = spread
    array.setflags(write=writable)
    return array


def _tensor(memory: np.ndarray, subclass: Any, is_brain_float: bool, attributes: Any, *array: Any) -> torch.Tensor:
    tensor = torch.from_numpy(_array(memory, *array))
    tensor = tensor.view(torch.bfloat16) if is_brain_float else tensor
    tensor = tensor.as_subclass(subclass) if subclass else tensor
    if attributes:
        vars(tensor).update(attributes)
    return tensor


def _image(memory: np.ndarray, mode: str, size: Any, palette: Any, attributes: Any, start: int, length: int) -> Any:
    from PIL import Image

    image = Image.new(mode, size, None)  # not filled
    image.frombytes(memory.data[start : start + length])
    if palette:
        image.putpalette(palette[1], palette[0])
    vars(image).update(attributes)
    return image


def _bare_image(memory: np.ndarray, size: Any, attributes: Any, start: int) -> BareImage:
    width, height = size
    return BareImage(np.ndarray((height, width, 3), np.uint8, memory, start), attributes)


def _row(_: np.ndarray, series: type, values: np.ndarray, index: bytes, name: Any) -> Any:
    """In a fifth of the time that pandas takes to unpickle one."""
    return series(values, _loaded_once(index).view(), values.dtype, name, copy=True)


@lru_cache(maxsize=64)
def _loaded_once(content: bytes) -> Any:
    """For what many entries have in common, and nobody changes."""
    return pickle.loads(content)


def _unpickled(_: np.ndarray, content: bytes) -> Any:
    return pickle.loads(content)


def _closed_block(_: np.ndarray) -> Block:
    return Block(None)


# By number, as pickle is slow to find names.
_BUILDERS: tuple[Any, ...] = (_array, _tensor, _image, _bare_image, _row, _unpickled, _closed_block)


@cache
def _pickles_faithfully(kind: type) -> bool:
    """A class with hooks of its own may leave something out. Pickle itself refuses C state that it cannot see."""
    if kind.__module__.partition(".")[0] in _PICKLE_FAITHFULLY:
        return True
    bases = (base for base in kind.__mro__ if base not in (object, dict, list))
    return not any(hook in vars(base) for base in bases for hook in _PICKLING_HOOKS)

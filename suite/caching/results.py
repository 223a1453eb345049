"""A call's result as bytes, and a copy from those bytes with the same types and the same layout in memory."""

import io
import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from suite.caching import keys
from suite.caching.store import Pieces
from suite.transforms import pixels

_MOST_GAPS = 4  # times a view's own size: all the memory between its ends is stored


def pack(result: Any) -> list[Any] | None:
    """Returns a pickle and then the memory of each array in it, or None if the result cannot be restored."""
    packer = _Packer(outline := io.BytesIO(), protocol=5)
    packer.memories = []
    try:
        packer.dump(result)
    except Exception:  # an object may refuse to be pickled in any way
        return None
    return [outline.getvalue(), *packer.memories]


def unpack(pieces: Pieces) -> Any:
    unpacker = _Unpacker(io.BytesIO(pieces.read()))
    unpacker.pieces = pieces
    return unpacker.load()


def shares_memory(result: Any, inputs: object) -> bool:
    """Tells whether a change to the result would change an input, as it would not in a copy."""
    return any(
        ours is theirs or (type(ours) is type(theirs) is np.ndarray and np.may_share_memory(ours, theirs))
        for ours in _arrays_in(result)
        for theirs in _arrays_in(inputs)
    )


def _arrays_in(value: Any) -> Iterator[Any]:
    if isinstance(value, (dict, list, tuple)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(part)
    elif keys.is_plain_tensor(value):
        yield keys.span_of(value)
    elif isinstance(value, (np.ndarray, Image.Image)):
        yield value


class _Packer(pickle.Pickler):
    """Keeps strides, as the last bit of a later sum may depend on them."""

    memories: list[Any]

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.dtype.hasobject:
            span, offset = _span_of(value)
            self.memories.append(span)
            return _array, (value.shape, value.dtype, len(span), offset, value.strides, value.flags.writeable)
        if keys.is_plain_tensor(value):
            self.memories.append(keys.span_of(value))
            _require_few_gaps(len(self.memories[-1]), value.nbytes)
            layout = tuple(value.shape), value.stride(), value.dtype, type(value)
            return _tensor, layout, vars(value), None, None, _set_attributes
        if type(value) is Image.Image and value.palette is None:
            self.memories.append(keys.pixels_of(value))
            return _image, (value.mode, value.size), {"info": value.info}, None, None, _set_attributes
        if isinstance(value, (np.ndarray, torch.Tensor, Image.Image)):
            raise keys.Unknown  # such as a mapped file, a tensor on a GPU, or an image with an open file
        return NotImplemented


def _span_of(array: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns the bytes from an array's lowest address to its highest, and where its first element is in them."""
    if array.flags.forc:
        return array.ravel("K").view(np.uint8), 0
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    length = sum(map(abs, reaches)) + array.itemsize
    _require_few_gaps(length, array.nbytes)
    lowest = array[tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)].reshape(1).view(np.uint8)
    return np.lib.stride_tricks.as_strided(lowest, (length,), (1,)), -sum(reach for reach in reaches if reach < 0)


def _require_few_gaps(span: int, size: int) -> None:
    if span > _MOST_GAPS * size:
        raise keys.Unknown


class _Unpacker(pickle.Unpickler):
    """Has each array read its memory straight from the entry's file, in the order in which they were packed."""

    pieces: Pieces

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(found, self.pieces) if found in (_array, _tensor, _image) else found


def _array(pieces: Pieces, shape: Any, dtype: np.dtype, span: int, offset: int, strides: Any, writeable: bool) -> Any:
    array = np.empty(shape, dtype)  # which owns its memory, and so can be resized
    if array.strides == strides:
        pieces.read(array.ravel().view(np.uint8))
    else:
        array = np.ndarray(shape, dtype, pieces.read(np.empty(span, np.uint8)), offset, strides)
    array.flags.writeable = writeable
    return array


def _tensor(pieces: Pieces, shape: Any, strides: Any, dtype: torch.dtype, kind: type) -> torch.Tensor:
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    pieces.read(keys.span_of(tensor))
    return tensor if kind is torch.Tensor else tensor.as_subclass(kind)


def _image(pieces: Pieces, mode: str, size: tuple[int, int]) -> Image.Image:
    if keys.is_mapped(mode, size):
        return pixels.rgb_image_over(pieces.read(), size)
    image = Image.new(mode, size, None)  # not filled
    image.frombytes(pieces.read())
    return image


def _set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)

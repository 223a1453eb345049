"""Makes a short digest of each part of a sample or a batch, so that two readings can be compared part by part."""

import inspect
import pickle
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np
import torch

from suite.system.pickling import mapping_under

Digests = dict[str, int]  # by the part's path, such as "[0]['image']"
_DEEPEST = 8
_LARGEST_SAMPLE = 256 << 20


def of(thing: object) -> Digests:
    """Returns a digest of the type and the content of each part."""
    digests: Digests = {}
    for path, part in parts(thing):
        kind = f"{type(part).__qualname__} {getattr(part, 'dtype', '')}".encode()
        for content in (kind, *_contents(part)):
            digests[path] = zlib.crc32(content, digests.get(path, 0))
    return digests


def leaves(thing: object) -> Iterator[tuple[str, Any]]:
    """Yields the bytes of each part, with its path."""
    return ((path, content) for path, part in parts(thing) for content in _contents(part))


def parts(thing: object, path: str = "", depth: int = _DEEPEST) -> Iterator[tuple[str, object]]:
    """Yields each tensor, array, image and plain value in a sample or a batch, with its path."""
    is_array = isinstance(thing, np.ndarray) and thing.dtype != object
    if is_array or thing is None or isinstance(thing, (torch.Tensor, str, bytes, Number, np.generic, set, frozenset)):
        yield path, thing
    elif not depth or isinstance(thing, (type, weakref.ref)) or inspect.isroutine(thing):
        return
    elif isinstance(thing, Mapping):
        for key, value in thing.items():
            yield from parts(value, f"{path}[{key!r}]", depth - 1)
    elif isinstance(thing, (list, tuple, np.ndarray)):
        for index, value in enumerate(thing):  # an inner list may have another length in each sample
            yield from parts(value, f"{path}[{'*' if path else index}]", depth - 1)
    elif hasattr(thing, "__dict__") and not hasattr(thing, "tobytes"):
        for name, value in vars(thing).items():
            yield from parts(value, f"{path}.{name}", depth - 1)
    else:
        yield path, thing


def _contents(part: object) -> Iterator[Any]:
    if isinstance(part, torch.Tensor):
        yield repr((tuple(part.shape) if not part.is_nested else None, part.dtype)).encode()
        yield _bytes_of(part)
    elif isinstance(part, np.ndarray):
        is_a_file = part.nbytes > _LARGEST_SAMPLE and mapping_under(part) is not None  # that a Dataset reads from
        yield repr(part.shape).encode() + (b"" if is_a_file else part.tobytes())
    elif part is None or isinstance(part, (str, bytes, Number, np.generic)):
        yield repr(part).encode()
    elif isinstance(part, (set, frozenset)):
        yield repr(sorted(map(repr, part))).encode()
    elif hasattr(part, "tobytes"):  # a Pillow image
        yield part.tobytes()
    else:
        with suppress(TypeError, pickle.PicklingError):  # an open file or a lock has no content to compare
            yield pickle.dumps(part)


def _bytes_of(tensor: torch.Tensor) -> np.ndarray:
    if tensor.layout != torch.strided or tensor.is_nested:
        tensor = tensor.coalesce().values() if tensor.is_sparse else tensor.values()
    flat = tensor.detach().cpu().reshape(-1)
    if flat.stride() == (1,):
        return flat.view(torch.uint8).numpy()
    return torch.empty_like(flat, memory_format=torch.contiguous_format).copy_(flat).view(torch.uint8).numpy()

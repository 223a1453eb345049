"""A short digest for each part of a sample or a batch, so that two readings can be compared part by part."""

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


def of(thing: Any) -> Digests:
    digests: Digests = {}
    for path, content in leaves(thing):
        digests[path] = zlib.crc32(content, digests.get(path, 0))
    return digests


def leaves(part: Any, path: str = "", depth: int = _DEEPEST) -> Iterator[tuple[str, Any]]:
    """The bytes of each part, with its path."""
    if isinstance(part, torch.Tensor):
        yield path, repr((tuple(part.shape) if not part.is_nested else None, part.dtype)).encode()
        yield path, _bytes_of(part)
    elif isinstance(part, np.ndarray) and part.dtype != object:
        is_a_file = part.nbytes > _LARGEST_SAMPLE and mapping_under(part) is not None  # that a Dataset reads from
        yield path, repr(part.shape).encode() + (b"" if is_a_file else part.tobytes())
    elif part is None or isinstance(part, (str, bytes, Number, np.generic)):
        yield path, repr(part).encode()
    elif not depth or isinstance(part, (type, weakref.ref)) or inspect.isroutine(part):
        return
    elif isinstance(part, Mapping):
        for key, value in part.items():
            yield from leaves(value, f"{path}[{key!r}]", depth - 1)
    elif isinstance(part, (set, frozenset)):
        yield path, repr(sorted(map(repr, part))).encode()
    elif isinstance(part, (list, tuple, np.ndarray)):
        for index, value in enumerate(part):  # an inner list may have another length in each sample
            yield from leaves(value, f"{path}[{'*' if path else index}]", depth - 1)
    elif hasattr(part, "tobytes"):  # a Pillow image
        yield path, part.tobytes()
    elif hasattr(part, "__dict__"):
        for name, value in vars(part).items():
            yield from leaves(value, f"{path}.{name}", depth - 1)
    else:
        with suppress(TypeError, pickle.PicklingError):  # an open file or a lock has no content to compare
            yield path, pickle.dumps(part)


def _bytes_of(tensor: torch.Tensor) -> Any:
    if tensor.layout != torch.strided or tensor.is_nested:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    flat = tensor.detach().cpu().reshape(-1)
    if flat.stride() == (1,):
        return flat.view(torch.uint8).numpy()
    return torch.empty_like(flat, memory_format=torch.contiguous_format).copy_(flat).view(torch.uint8).numpy()

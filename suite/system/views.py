"""Pickles views of one tensor or array as views, where plain pickle would write their memory again for each."""

from __future__ import annotations

import ctypes
import sys
from collections import Counter
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, UntypedStorage, dtype


class SharedViews:
    """This serves one pickler, and relies on it to write an object once, however often that is named."""

    def __init__(self) -> None:
        self._storages: dict[tuple[int, int], _Storage] = {}
        self._copied_bytes: Counter[int] = Counter()  # by the id of the array that they were viewed from

    def reduce(self, thing: Any) -> tuple[object, ...] | None:
        if type(thing) is np.ndarray:
            return self._reduce_array(thing)
        torch = sys.modules.get("torch")
        if torch and type(thing) is torch.Tensor and _is_plain(thing, torch):
            return self._reduce_tensor(thing)
        return None

    def _reduce_tensor(self, tensor: Tensor) -> tuple[object, ...]:
        memory = tensor.untyped_storage()
        storage = self._storages.setdefault((memory.data_ptr(), memory.nbytes()), _Storage(memory))
        return _view_of_storage, (storage, tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())

    def _reduce_array(self, array: np.ndarray) -> tuple[object, ...] | None:
        """Pickle an array as a view once its base's views add up to more than the base, as sliding windows do."""
        whole = array.base
        if type(whole) is not np.ndarray or not whole.flags.c_contiguous or whole.dtype.hasobject or not array.size:
            return None
        self._copied_bytes[id(whole)] += array.nbytes
        if self._copied_bytes[id(whole)] <= whole.nbytes:
            return None
        return np.ndarray, (array.shape, array.dtype, whole, array.ctypes.data - whole.ctypes.data, array.strides)


def _is_plain(tensor: Tensor, torch: ModuleType) -> bool:
    """Tell whether the tensor's memory, shape and strides describe all of it."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.device.type != "cpu" or not tensor.numel():
        return False
    return not (tensor.is_quantized or tensor.requires_grad or tensor.is_conj() or tensor.is_neg() or vars(tensor))


class _Storage:
    def __init__(self, memory: UntypedStorage) -> None:
        self._memory = memory  # kept, so that no other takes its address

    def __reduce__(self) -> tuple[object, ...]:
        # Not through Tensor.numpy(), after which the user's storage could no longer be resized.
        content = (ctypes.c_ubyte * self._memory.nbytes()).from_address(self._memory.data_ptr())
        return _storage_of, (np.frombuffer(content, np.uint8),)


# Stored pickles name these functions.


def _storage_of(content: np.ndarray) -> UntypedStorage:
    return import_module("torch").tensor(content).untyped_storage()


def _view_of_storage(
    storage: UntypedStorage, dtype: dtype, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Tensor:
    return import_module("torch").empty(0, dtype=dtype).set_(storage, offset, shape, strides)

"""Reuses the shared memory of a worker's batches, once no process holds the batch that lay in it.

PyTorch takes new memory for each batch. The kernel's work on those pages can cost as much as a cheap sample does.
"""

import fcntl
import math
import os
from collections.abc import Callable, Sequence

import torch
from torch.multiprocessing import get_sharing_strategy
from torch.utils.data import get_worker_info

from suite.system import internals

_SMALLEST_BYTES = 256 << 10  # below this, new memory costs less than asking for the old
_MOST_BLOCKS = 32  # each holds a file open. Past this, the oldest is left to whoever still has its batch

_blocks: list[torch.UntypedStorage] = []
os.register_at_fork(after_in_child=_blocks.clear)


def filled(shape: Sequence[int], dtype: torch.dtype, fill: Callable[[torch.Tensor], object]) -> torch.Tensor:
    """Return a batch that `fill` has written. It must write all of it, as the memory may hold an older batch."""
    size = math.prod(shape) * dtype.itemsize
    if not _is_worth_reusing(size):
        fill(batch := torch.empty(shape, dtype=dtype))
        return batch
    block, locked = _free_block(size)
    fill(_as_tensor(block, shape, dtype))  # through the mapping whose pages this process has touched before
    return _as_tensor(locked, shape, dtype)


def collate(samples: Sequence[object]) -> object:
    """Give what `default_collate` gives, but with large tensors in reused memory."""
    return internals.collate_with(_stack, samples)


def _stack(tensors: Sequence[torch.Tensor]) -> torch.Tensor | None:
    first = tensors[0]
    if not all(_is_plain(tensor) and tensor.dtype == first.dtype for tensor in tensors):
        return None
    if not _is_worth_reusing(len(tensors) * first.nbytes):
        return None
    return filled((len(tensors), *first.shape), first.dtype, lambda batch: torch.stack(list(tensors), out=batch))


def _is_plain(tensor: torch.Tensor) -> bool:
    if type(tensor) is not torch.Tensor:
        return False
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and tensor.is_cpu and not tensor.requires_grad


def _is_worth_reusing(size: int) -> bool:
    return size >= _SMALLEST_BYTES and get_worker_info() is not None and get_sharing_strategy() == "file_descriptor"


def _free_block(size: int) -> tuple[torch.UntypedStorage, torch.UntypedStorage]:
    """Return a block that no batch lies in, and a second mapping of it that holds its lock."""
    for block in sorted(_blocks, key=len):
        if size <= len(block) and (locked := _lock(block, size)) is not None:
            return block, locked
    # Batches may differ in size. Blocks that are free, and too small for this one, would otherwise pile up.
    _blocks[:] = [block for block in _blocks[-_MOST_BLOCKS:] if _lock(block, 1) is None]
    _blocks.append(block := internals.new_shared_storage(size))
    locked = _lock(block, size)
    assert locked is not None
    return block, locked


def _lock(block: torch.UntypedStorage, size: int) -> torch.UntypedStorage | None:
    """Open the block anew and lock it. Return None while an earlier batch still holds the lock.

    The kernel keeps such a lock until the last copy of the descriptor is closed, in whichever process. Every view of
    a batch keeps its storage alive, and so its descriptor.
    """
    with open(f"/proc/self/fd/{internals.descriptor_of(block)}", "r+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        return internals.shared_storage_at(file.fileno(), size)


def _as_tensor(storage: torch.UntypedStorage, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype).set_(storage, 0, tuple(shape))

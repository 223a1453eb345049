"""A device's memory, by the rules of PyTorch's caching allocator."""

import weakref

import numpy as np
import torch

GARBAGE = 0xFF  # in each byte that is not written yet, or freed: NaN as a float, and -1 as a label


class Memory:
    def __init__(self, total):
        self.total = total
        self.allocated = self.reserved = self.peak_allocated = self.peak_reserved = 0
        self.blocks = weakref.WeakValueDictionary()  # by address, for kernels that take pointers

    def allocate(self, size, stream):
        if self.allocated + size > self.total:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self.allocated += size
        self.reserved = max(self.reserved, self.allocated)
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        block = np.full(size, GARBAGE, np.uint8)
        self.blocks[block.ctypes.data] = block
        allocation = Allocation(block, stream)
        weakref.finalize(allocation, self._free, block, stream, allocation.other_streams).atexit = False
        return allocation

    def empty_cache(self):
        self.reserved = self.allocated

    def reset_peaks(self):
        self.peak_allocated, self.peak_reserved = self.allocated, self.reserved

    def _free(self, block, stream, other_streams):
        self.allocated -= len(block)
        if not other_streams:  # else the allocator holds it back until they are done with it
            stream.reuse(lambda: block.fill(GARBAGE))


class Allocation:
    """Tensors keep it alive. Queued work does not: like a real kernel, it has only the bytes."""

    def __init__(self, block, stream):
        self.block, self.stream, self.other_streams = block, stream, set()

    def record_stream(self, stream):
        if stream is not self.stream:
            self.other_streams.add(stream)


class PinnedMemory:
    """The host's memory that a device reads by itself, when it gets there."""

    def __init__(self):
        self.registered = {}  # sizes by address
        self._storages = weakref.WeakSet()

    def pin(self, tensor):
        pinned = tensor.clone()
        self._storages.add(pinned.untyped_storage())
        return pinned

    def holds(self, tensor):
        address = tensor.data_ptr()
        is_registered = any(start <= address < start + size for start, size in list(self.registered.items()))
        return is_registered or tensor.untyped_storage() in self._storages

    def cudaHostRegister(self, address, size, flags):
        self.registered[address] = size
        return 0

    def cudaHostUnregister(self, address):
        del self.registered[address]
        return 0

"""Stands in for `torch.cuda`: several devices, each thread's current one, and its current streams."""

import os
import threading
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from simulated_gpu import kernels, nvml
from simulated_gpu.memory import Memory, PinnedMemory
from simulated_gpu.streams import LATE, Event, Scheduler, Stream
from simulated_gpu.tensors import Placement

_CYCLES_PER_SECOND = 1e9


class _OfThread(threading.local):
    """As in CUDA, each new thread starts on the first device."""

    def __init__(self):
        self.index, self.streams = 0, {}


class Cuda:
    """Its public methods have the names, and take the arguments, of the functions that they stand in for."""

    def __init__(self, schedule, memory):
        self.scheduler, self.pinned = Scheduler(schedule), PinnedMemory()
        self._memories = [Memory(memory) for _ in nvml.UUIDS]
        self._defaults = [Stream(self.scheduler, torch.device("cuda", n), True) for n in range(len(nvml.UUIDS))]
        self._thread, self._initialised_in = _OfThread(), None

    def initialise(self):
        if self._initialised_in not in (None, os.getpid()):
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        self._initialised_in = os.getpid()

    def resolve(self, device=None):
        self.initialise()
        index = device if device is None or isinstance(device, int) else torch.device(device).index
        return self._defaults[self._thread.index if index is None else index].device

    def memory_of(self, device=None):
        return self._memories[self.resolve(device).index]

    def current_device(self):
        return self.resolve().index

    def set_device(self, device):
        self._thread.index = self.resolve(device).index

    @contextmanager
    def device(self, device):
        before = self.current_device()
        self.set_device(device)
        try:
            yield
        finally:
            self.set_device(before)

    def current_stream(self, device=None):
        index = self.resolve(device).index
        return self._thread.streams.get(index, self._defaults[index])

    @contextmanager
    def stream(self, stream):
        before = self.current_stream(stream.device)
        self._thread.streams[stream.device.index] = stream
        try:
            with self.device(stream.device):
                yield
        finally:
            self._thread.streams[stream.device.index] = before

    def synchronize(self, device=None):
        for stream in self.scheduler.streams:  # the default ones first
            if stream.device == self.resolve(device):
                stream.synchronize()

    def mem_get_info(self, device=None):
        memory = self.memory_of(device)
        return memory.total - memory.reserved, memory.total

    def get_device_properties(self, device=None):
        uuid, total = nvml.UUIDS[self.resolve(device).index], self.memory_of(device).total
        return SimpleNamespace(name=nvml.NAME, uuid=uuid, total_memory=total, major=7, minor=0)

    def stand_ins(self):
        """For the contents of `torch.cuda`, by name."""
        methods = [self.current_device, self.set_device, self.device, self.current_stream, self.stream]
        methods += [self.synchronize, self.mem_get_info, self.get_device_properties]
        return {method.__name__: method for method in methods} | {
            "is_available": lambda: True,
            "init": self.initialise,
            "is_initialized": lambda: self._initialised_in == os.getpid(),
            "device_count": lambda: len(self._defaults),
            "is_bf16_supported": lambda including_emulation=True: False,
            "is_current_stream_capturing": lambda: False,
            "Stream": lambda device=None: Stream(self.scheduler, self.resolve(device)),
            "Event": partial(Event, self.scheduler, current_stream=self.current_stream),
            "_sleep": lambda cycles: self.current_stream().submit(lambda: None, cycles / _CYCLES_PER_SECOND),
            "cudart": lambda: self.pinned,
            "check_error": lambda status: None,
            "empty_cache": lambda: [memory.empty_cache() for memory in self._memories],
            "memory_allocated": lambda device=None: self.memory_of(device).allocated,
            "memory_reserved": lambda device=None: self.memory_of(device).reserved,
            "max_memory_allocated": lambda device=None: self.memory_of(device).peak_allocated,
            "max_memory_reserved": lambda device=None: self.memory_of(device).peak_reserved,
            "reset_peak_memory_stats": lambda device=None: self.memory_of(device).reset_peaks(),
            "get_rng_state_all": list,
            "set_rng_state_all": lambda states: None,
        }


@contextmanager
def simulated(schedule=LATE, memory=nvml.MEMORY):
    """Inside, this process, its new threads and its forks have two CUDA devices."""
    cuda = Cuda(schedule, memory)
    run_thread, init_process_group = threading.Thread.run, torch.distributed.init_process_group

    def run_with_placement(thread):
        with Placement(cuda):
            run_thread(thread)

    with pytest.MonkeyPatch.context() as patch:
        for name, stand_in in cuda.stand_ins().items():
            patch.setattr(torch.cuda, name, stand_in)
        # DataLoader's pinning and the optimisers ask these.
        patch.setattr(torch.accelerator, "is_available", lambda: True)
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: torch.device("cuda"))
        patch.setattr(torch.accelerator, "current_device_index", cuda.current_device)
        patch.setattr(torch.accelerator, "set_device_index", cuda.set_device)
        patch.setattr(torch.accelerator, "current_stream", cuda.current_stream)
        patch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
        # A parameter cannot turn into a subclass in place.
        patch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
        patch.setattr(torch.distributed, "init_process_group", lambda _, **how: init_process_group("gloo", **how))
        patch.setattr(threading.Thread, "run", run_with_placement)
        kernels.install(patch, cuda)
        with Placement(cuda):
            yield cuda


@contextmanager
def machine_with_gpus(schedule=LATE, memory=nvml.MEMORY):
    """With the driver too, for a test."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the tensors are small
    try:
        with nvml.simulated(), simulated(schedule, memory) as simulation:
            yield simulation
    finally:
        torch.set_num_threads(threads)

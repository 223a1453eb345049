"""Stands in for the driver behind `pynvml`. It needs no PyTorch, as the suite's own process has none."""

from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import pynvml
import pytest

from suite.system import machine

NAME, MEMORY = "Simulated GPU", 16 * 10**9
UUIDS = ("aaaaaaaa-0000-0000-0000-000000000000", "bbbbbbbb-0000-0000-0000-000000000000")  # in CUDA's order
# What each reports, in the same order.
MEGABYTES, PERCENT, WATTS = (1000, 2000), (10, 20), (100, 200)
INSTANCE_UUID, INSTANCE_MEGABYTES = "cccccccc-0000-0000-0000-000000000000", 500


@dataclass(frozen=True)
class Handle:
    card: int  # CUDA's number
    is_instance: bool = False

    @property
    def uuid(self):
        return f"MIG-{INSTANCE_UUID}" if self.is_instance else f"GPU-{UUIDS[self.card]}"


class Driver:
    """NVML numbers the cards the other way round. With `mig`, there is one card, of which we have one instance."""

    def __init__(self, mig):
        self._mig = mig
        self._cards = [Handle(0)] if mig else [Handle(1), Handle(0)]
        self._instances = [Handle(0, is_instance=True)] if mig else []

    def nvmlInit(self):
        pass

    def nvmlDeviceGetCount(self):
        return len(self._cards)

    def nvmlDeviceGetHandleByIndex(self, index):
        return self._cards[index]

    def nvmlDeviceGetHandleByUUID(self, uuid):
        found = [handle for handle in self._cards + self._instances if handle.uuid == uuid]
        _require(found, pynvml.NVML_ERROR_NOT_FOUND)
        return found[0]

    def nvmlDeviceGetUUID(self, handle):
        return handle.uuid

    def nvmlDeviceGetName(self, handle):
        return f"{NAME} MIG 1g.2gb" if handle.is_instance else NAME

    def nvmlDeviceGetMaxMigDeviceCount(self, handle):
        return 7 if self._mig else 0

    def nvmlDeviceGetMigDeviceHandleByIndex(self, handle, index):
        _require(index == 2, pynvml.NVML_ERROR_NOT_FOUND)  # the other places are empty, or other people's
        return self._instances[0]

    def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self, handle):
        _require(handle.is_instance, pynvml.NVML_ERROR_INVALID_ARGUMENT)
        return Handle(handle.card)

    def nvmlDeviceGetMemoryInfo(self, handle):
        _require(handle.is_instance or not self._mig, pynvml.NVML_ERROR_NO_PERMISSION)
        return SimpleNamespace(used=10**6 * (INSTANCE_MEGABYTES if handle.is_instance else MEGABYTES[handle.card]))

    def nvmlDeviceGetUtilizationRates(self, handle):
        _require(not self._mig, pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(gpu=PERCENT[handle.card])

    def nvmlDeviceGetPowerUsage(self, handle):
        _require(not handle.is_instance, pynvml.NVML_ERROR_INVALID_ARGUMENT)
        return 1000 * WATTS[handle.card]


def _require(condition, error):
    if not condition:
        raise pynvml.NVMLError(error)


@contextmanager
def simulated(mig=False):
    driver = Driver(mig)
    with pytest.MonkeyPatch.context() as patch:
        for name in vars(Driver):
            if name.startswith("nvml"):
                patch.setattr(pynvml, name, getattr(driver, name))
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        _forget_the_machine()
        try:
            yield
        finally:
            _forget_the_machine()


def _forget_the_machine():
    machine.nvml.cache_clear()
    machine.gpu_handles.cache_clear()

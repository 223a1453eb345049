"""Finds out what this process may really use, which in a container is less than the machine has."""

from __future__ import annotations

import math
import os
import platform
import resource
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from suite.values.machine import Machine

CGROUP = Path("/sys/fs/cgroup")
SHARED_MEMORY = Path("/dev/shm")

GpuHandle = object  # NVML's opaque pointer to a card or a MIG instance


def detect_machine() -> Machine:
    quota = cpu_quota()
    total = psutil.virtual_memory().total
    memory = min([total, *(limit for limit, _ in _memory_limits(CGROUP))])
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return Machine(
        cpus=math.ceil(quota),
        cpu_quota=quota,
        cpu_model=_cpu_model(),
        memory=memory,
        free_memory=free_memory(),
        shared_memory=shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else memory,
        open_files=files if files > 0 else 2**20,
        gpus=tuple(str(nvml().nvmlDeviceGetName(gpu)) for gpu in gpu_handles()),
        system=f"{platform.system()} {platform.machine()}",
        hostname=platform.node(),
    )


def allowed_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def cpu_quota(cgroup: Path = CGROUP) -> float:
    quotas = [float(len(allowed_cores()))]
    for folder in _cgroup_folders(cgroup, "cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def usable_cpus() -> int:
    return math.ceil(cpu_quota())


def cpus_per_rank() -> int:
    return max(1, usable_cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def free_memory(cgroup: Path = CGROUP) -> int:
    room = (limit - _unreclaimable(folder) for limit, folder in _memory_limits(cgroup))
    return min([psutil.virtual_memory().available, *room])


@cache
def _memory_limits(cgroup: Path) -> list[tuple[int, Path]]:
    limits = []
    for folder in _cgroup_folders(cgroup, "memory"):
        words = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if words and words[0].isdigit() and int(words[0]) < 2**60:
            limits.append((int(words[0]), folder))
    return limits


def _unreclaimable(folder: Path) -> int:
    words = _words(folder / "memory.stat")
    stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    return stat.get("anon", stat.get("total_rss", 0)) + stat.get("total_shmem", stat.get("shmem", 0))


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yield our cgroup and its ancestors, in v2 and v1, as a limit on any of them binds us."""
    yield from (root, root / controller)
    for line in _words(Path("/proc/self/cgroup")):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (root / controllers / part for part in (group, *group.parents))


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []


def _cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def nvml() -> Any:
    """Return the NVML module, or None without an NVIDIA driver. Unlike CUDA, it is safe to use before a fork."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


@cache
def gpu_handles() -> list[GpuHandle]:
    """List the GPUs that CUDA may use. Under MIG, those are instances and not whole cards."""
    if nvml() is None:
        return []
    cards = {}
    for index in range(nvml().nvmlDeviceGetCount()):
        with suppress(nvml().NVMLError):  # one that has failed, or that this job was not given
            cards[str(index)] = nvml().nvmlDeviceGetHandleByIndex(index)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(cards))
    named = (_gpu_named(name, cards) for name in visible.replace(" ", "").split(",") if name)
    return [gpu for gpu in named if gpu is not None]


def _gpu_named(name: str, cards: dict[str, GpuHandle]) -> GpuHandle | None:
    """Find a GPU by its number or the start of its UUID. Under MIG, a card stands for its first instance."""
    for number, card in cards.items():
        instances = _mig_instances(card)
        if name == number or gpu_uuid(card).startswith(name):
            return instances[0] if instances else card
        for instance in instances:
            if gpu_uuid(instance).startswith(name):
                return instance
    return None


def _mig_instances(card: GpuHandle) -> list[GpuHandle]:
    instances = []
    with suppress(nvml().NVMLError):  # a card without MIG
        for place in range(nvml().nvmlDeviceGetMaxMigDeviceCount(card)):
            with suppress(nvml().NVMLError):  # an empty place
                instances.append(nvml().nvmlDeviceGetMigDeviceHandleByIndex(card, place))
    return instances


def card_of(gpu: GpuHandle) -> GpuHandle:
    """Return the card that a MIG instance is part of. Any other GPU is its own card."""
    with suppress(nvml().NVMLError):
        return nvml().nvmlDeviceGetDeviceHandleFromMigDeviceHandle(gpu)
    return gpu


def gpu_uuid(gpu: GpuHandle) -> str:
    return str(nvml().nvmlDeviceGetUUID(gpu))

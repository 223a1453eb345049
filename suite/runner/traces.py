"""Samples the resource use of a trial's process tree, from outside."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from suite.system import processes
from suite.system.machine import GpuHandle, card_of, gpu_handles, gpu_uuid, nvml
from suite.values.metrics import Trace

_PSS_SHARE = 0.008  # of the machine's CPU time: reading PSS walks a process's page tables
_START_SECONDS = 0.25  # in which the workers appear. One reading in that time is free, and the next follows it


class _Resident(NamedTuple):
    """Unlike PSS these are counters, and cost nothing to read."""

    anonymous: int
    mapped: int  # files and shared memory


class Tracer:
    def __init__(self, cpus: int, gpus: Sequence[str] = (), now: Callable[[], float] = time.monotonic) -> None:
        """`gpus` are UUIDs: NVML numbers cards otherwise than CUDA does."""
        self._gpus = {index: handle for index, uuid in enumerate(gpus) if (handle := _gpu_handle(uuid))}
        self.series: dict[str, list[float]] = defaultdict(list)
        self._memory: dict[int, processes.Memory] = {}  # by process
        self._resident: dict[int, _Resident] = {}  # by process, when PSS was read or it first showed
        self._mapped: list[float] = []  # the MB that mapping has added to each point since then
        self._cpus = cpus
        self._members: dict[int, psutil.Process] = {}
        self._now, self._started = now, now()
        self._previous: tuple[float, dict[str | int, float]] | None = None
        self._pss_seconds = 0.0

    def sample(self, pid: int, ranks: dict[int, int]) -> None:
        now = self._now()
        totals: dict[str | int, float] = {"cpu": 0.0, "disk": 0.0, "network": _received()}
        open_files, members = 0, {}
        # The first rank's tree holds the others, so they come after it and take their own back.
        rank_of = {member: rank for rank, root in ranks.items() for member in processes.tree(root)}
        totals |= dict.fromkeys(ranks, 0.0)
        for member_pid in processes.tree(pid):
            with suppress(psutil.Error, OSError):
                member = members[member_pid] = self._members.get(member_pid) or psutil.Process(member_pid)
                cpu = sum(member.cpu_times()[:4])
                totals["cpu"] += cpu
                if member_pid in rank_of:
                    totals[rank_of[member_pid]] += cpu
                open_files += member.num_fds()
                if hasattr(member, "io_counters"):
                    totals["disk"] += member.io_counters().read_bytes
        self._members = members
        previous, self._previous = self._previous, (now, totals)
        if previous is None:
            return
        self._refresh_memory(now)
        memory = self._estimated_memory()
        rates = {name: max(0.0, total - previous[1][name]) / (now - previous[0]) for name, total in totals.items()}
        point: dict[str, float] = {
            "seconds": now - self._started,
            Trace.CPU: 100 * rates["cpu"] / self._cpus,
            Trace.MEMORY: sum(memory.values()) / 1e6,
            Trace.SHARED_MEMORY: sum(own.shared for own in self._memory.values()) / 1e6,
            Trace.DISK: rates["disk"] / 1e6,
            Trace.NETWORK: rates["network"] / 1e6,
            Trace.OPEN_FILES: open_files,
        }
        for rank in ranks:
            rank_memory = sum(size for pid, size in memory.items() if rank_of.get(pid) == rank)
            point[Trace.CPU.of_rank(rank)] = 100 * rates[rank] / self._cpus
            point[Trace.MEMORY.of_rank(rank)] = rank_memory / 1e6
        for name, value in (point | _gpu_readings(self._gpus)).items():
            self.series[name].append(round(value, 3))

    def _refresh_memory(self, now: float) -> None:
        """Read the PSS of all processes at once, if the share of CPU time allowed for that has room.

        PSS divides what processes share, so readings of different moments do not add up. Between readings, the trace
        builds on the last.
        """
        age = now - self._started
        is_starting = age < _START_SECONDS
        if (is_starting and self._memory) or self._pss_seconds > _PSS_SHARE * self._cpus * age:
            return
        started = time.thread_time()
        self._memory = {pid: processes.memory_of(pid) for pid in self._members}
        self._resident, self._mapped = {}, []
        if not is_starting:
            self._pss_seconds += time.thread_time() - started

    def _estimated_memory(self) -> dict[int, float]:
        """Add to the last reading of PSS what each process has allocated or mapped since.

        Workers map the same files and batches, so only the largest growth of mapped memory counts.
        """
        memory: dict[int, float] = {pid: own.total for pid, own in self._memory.items()}
        mapped: dict[int, int] = {}
        for pid, member in self._members.items():
            now = _resident(member)
            then = self._resident.setdefault(pid, now)
            memory[pid] = max(0, memory.get(pid, 0) + now.anonymous - then.anonymous)
            mapped[pid] = max(0, now.mapped - then.mapped)
        self._mapped.append(max(mapped.values(), default=0) / 1e6)
        for pid, growth in mapped.items():
            memory[pid] += growth and max(mapped.values()) * growth / sum(mapped.values())
        return memory

    def end_with(self, megabytes: float) -> None:
        """Replace the last point with the trial's own reading of all its processes, made as its window ended.

        Mapped pages may be shared with others too. What the estimates have counted too much of them is taken back.
        """
        memory, mapped = self.series[Trace.MEMORY], self._mapped
        too_much = min(1.0, max(0.0, memory[-1] - megabytes) / mapped[-1]) if mapped[-1] else 0.0
        for point, growth in enumerate(mapped, len(memory) - len(mapped)):
            memory[point] = round(memory[point] - too_much * growth, 3)
        memory[-1] = round(megabytes, 3)


def _received() -> int:
    """Count the bytes that the whole machine has received, as the kernel does not count a process's network reads."""
    counters = psutil.net_io_counters(nowrap=False)
    return counters.bytes_recv if counters else 0


def _resident(process: psutil.Process) -> _Resident:
    with suppress(psutil.Error):
        info = process.memory_info()
        mapped = getattr(info, "shared", 0)
        return _Resident(info.rss - mapped, mapped)
    return _Resident(0, 0)


def _gpu_handle(uuid: str) -> GpuHandle | None:
    """Find the GPU with this UUID.

    Under MIG, CUDA may give an instance its card's UUID, and a container may not read that card.
    """
    if nvml() is None:
        return None
    for gpu in gpu_handles():
        if gpu_uuid(gpu).endswith(uuid) or gpu_uuid(card_of(gpu)).endswith(uuid):
            return gpu
    with suppress(nvml().NVMLError):  # CUDA_VISIBLE_DEVICES has numbers, which NVML may read otherwise
        return nvml().nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    return None


def _gpu_readings(gpus: dict[int, GpuHandle]) -> dict[str, float]:
    """Read what each GPU reports. A MIG instance has no utilisation, and only its card has a power."""
    readings = {}
    for index, gpu in gpus.items():
        with suppress(nvml().NVMLError):
            readings[f"gpu_{index}_memory_usage_megabytes"] = nvml().nvmlDeviceGetMemoryInfo(gpu).used / 1e6
        with suppress(nvml().NVMLError):
            readings[f"gpu_{index}_utilization_percentage"] = nvml().nvmlDeviceGetUtilizationRates(gpu).gpu
        with suppress(nvml().NVMLError):
            readings[f"gpu_{index}_power_usage_watts"] = nvml().nvmlDeviceGetPowerUsage(card_of(gpu)) / 1e3
    return readings

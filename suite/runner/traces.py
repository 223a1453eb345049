"""Resource use of a trial's process tree, sampled from outside."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import psutil

from suite.system import processes
from suite.system.machine import gpu_handles, nvml
from suite.values.metrics import Trace

_PSS_SHARE = 0.004  # of the machine's CPU time: reading PSS walks a process's page tables


@dataclass
class _Member:
    process: psutil.Process
    pss: int = 0
    pss_shared: int = 0
    read_at: float = 0.0


class Tracer:
    def __init__(self, cpus: int) -> None:
        self.series: dict[str, list[float]] = defaultdict(list)
        self.memory = 0
        self._cpus = cpus
        self._members: dict[int, _Member] = {}
        self._started = time.monotonic()
        self._previous: tuple[float, dict[str | int, float]] | None = None
        self._pss_seconds = 0.0

    def sample(self, pid: int, ranks: dict[int, int]) -> None:
        now = time.monotonic()
        totals: dict[str | int, float] = {"cpu": 0.0, "disk": 0.0, "network": _received()}
        open_files, members = 0, {}
        # The first rank's tree holds the others, so they come after it and take their own back.
        rank_of = {member: rank for rank, root in ranks.items() for member in processes.tree(root)}
        totals |= dict.fromkeys(ranks, 0.0)
        for member_pid in processes.tree(pid):
            with suppress(psutil.Error, OSError):
                member = members[member_pid] = self._members.get(member_pid) or _Member(psutil.Process(member_pid))
                cpu = sum(member.process.cpu_times()[:4])
                totals["cpu"] += cpu
                if member_pid in rank_of:
                    totals[rank_of[member_pid]] += cpu
                open_files += member.process.num_fds()
                if hasattr(member.process, "io_counters"):
                    totals["disk"] += member.process.io_counters().read_bytes
        self._members = members
        self._refresh_memory(now)
        previous, self._previous = self._previous, (now, totals)
        if previous is None:
            return
        rates = {name: max(0.0, total - previous[1][name]) / (now - previous[0]) for name, total in totals.items()}
        point: dict[str, float] = {
            "seconds": now - self._started,
            Trace.CPU: 100 * rates["cpu"] / self._cpus,
            Trace.MEMORY: self.memory / 1e6,
            Trace.SHARED_MEMORY: sum(member.pss_shared for member in members.values()) / 1e6,
            Trace.DISK: rates["disk"] / 1e6,
            Trace.NETWORK: rates["network"] / 1e6,
            Trace.OPEN_FILES: open_files,
        }
        for rank in ranks:
            own = sum(member.pss for pid, member in members.items() if rank_of.get(pid) == rank)
            point[Trace.CPU.of_rank(rank)] = 100 * rates[rank] / self._cpus
            point[Trace.MEMORY.of_rank(rank)] = own / 1e6
        for name, value in (point | _gpu_readings()).items():
            self.series[name].append(round(value, 3))

    def _refresh_memory(self, now: float) -> None:
        """Reads the stalest processes first, for as long as the allowance lasts."""
        allowance = _PSS_SHARE * self._cpus * (now - self._started + 1)
        for member in sorted(self._members.values(), key=lambda member: member.read_at):
            if self._pss_seconds > allowance:
                break
            started = time.thread_time()
            member.pss, member.pss_shared = _proportional(member.process.pid)
            member.read_at = now
            self._pss_seconds += time.thread_time() - started
        self.memory = sum(member.pss for member in self._members.values())


def _received() -> int:
    """By the whole machine: the kernel does not count a process's network reads."""
    counters = psutil.net_io_counters(nowrap=False)
    return counters.bytes_recv if counters else 0


def _proportional(pid: int) -> tuple[int, int]:
    """A process's PSS, and how much of it is shared memory."""
    rollup = f"/proc/{pid}/smaps_rollup"
    if not os.path.exists(rollup):
        return processes.proportional_memory(pid), 0
    with suppress(OSError), open(rollup) as lines:
        fields = {words[0]: int(words[1]) * 1024 for words in map(str.split, lines) if words[0].startswith("Pss")}
        return fields.get("Pss:", 0), fields.get("Pss_Shmem:", 0)
    return 0, 0


def _gpu_readings() -> dict[str, float]:
    readings = {}
    for index, gpu in enumerate(gpu_handles()):
        with suppress(nvml().NVMLError):  # not every card reports all three
            readings[f"gpu_{index}_memory_usage_megabytes"] = nvml().nvmlDeviceGetMemoryInfo(gpu).used / 1e6
            readings[f"gpu_{index}_utilization_percentage"] = nvml().nvmlDeviceGetUtilizationRates(gpu).gpu
            readings[f"gpu_{index}_power_usage_watts"] = nvml().nvmlDeviceGetPowerUsage(gpu) / 1e3
    return readings

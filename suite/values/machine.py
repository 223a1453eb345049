"""Describes what a study may use of the machine that it runs on."""

from __future__ import annotations

from dataclasses import dataclass, replace

from suite.values.spec import digest

# The share of a GPU's free memory that `storage=device` may fill.
# The rest is for batches, for validation, for fragmentation, and for a step that was not measured.
PIXELS_SHARE = 0.6


@dataclass(frozen=True)
class Machine:
    cpus: int
    cpu_quota: float  # below `cpus` under a fractional cgroup limit
    cpu_model: str
    memory: int
    free_memory: int
    shared_memory: int
    open_files: int
    gpus: tuple[str, ...]
    system: str
    hostname: str
    fingerprint: str = ""  # derived; equal on machines whose results may be pooled

    def __post_init__(self) -> None:
        fingerprint = digest(self.cpu_model, self.cpu_quota, round(self.memory / 2**30), self.gpus, self.system)
        object.__setattr__(self, "fingerprint", fingerprint)

    def share(self, ranks: int) -> Machine:
        """Return the part of the machine that each of these ranks may use."""
        return replace(
            self,
            cpus=max(1, self.cpus // ranks),
            cpu_quota=self.cpu_quota / ranks,
            free_memory=self.free_memory // ranks,
            shared_memory=self.shared_memory // ranks,
        )


def room_for_pixels(free: int, step: int = 0, batch_growth: float = 1.0) -> float:
    """Return the bytes of a GPU that the dataset may take.

    `free` was measured beside a step that took `step` bytes, and that step may grow with its batches, by
    `batch_growth`.
    """
    return PIXELS_SHARE * max(0.0, free - step * max(0.0, batch_growth - 1))

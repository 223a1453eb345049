"""Defines every metric and trace, with its name, label and unit, for MLflow, the terminal, the report and the docs."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from suite.values import units


class Unit(NamedTuple):
    name: str
    text: Callable[[float], str]  # rounds to the digits that are worth reading


PER_SECOND = Unit("samples/s", units.rate)
SECONDS = Unit("s", units.short_duration)
MILLISECONDS = Unit("ms", lambda value: units.short_duration(value / 1000))
MEGABYTES = Unit("MB", lambda value: units.size(1e6 * value))
MB_PER_SECOND = Unit("MB/s", lambda value: f"{units.size(1e6 * value)}/s")
SAMPLES = Unit("samples", "{:,.0f}".format)
SHARE = Unit("share", "{:.0%}".format)
FINE_SHARE = Unit("share", "{:.1%}".format)
RATIO = Unit("ratio", "{:.2f}".format)
LEVELS = Unit("levels of 255", "{:.2f}".format)
CPU_SECONDS = Unit("CPU-s", units.two_digits)
NUMBER = Unit("", "{:.3g}".format)


class _Name(str, Enum):  # noqa: UP042  # the user's Python 3.10 has no StrEnum
    def __str__(self) -> str:
        return self._value_


class Metric(_Name):
    """A member is its own name, so it serves as a key of `Trial.metrics`. Released names never change."""

    label: str
    unit: Unit
    meaning: str

    def __new__(cls, name: str, label: str, unit: Unit, meaning: str) -> "Metric":
        metric = str.__new__(cls, name)
        metric._value_, metric.label, metric.unit, metric.meaning = name, label, unit, meaning
        return metric

    def text(self, value: float | None) -> str:
        return "" if value is None else self.unit.text(value)

    RATE = "samples_per_s", "samples/s", PER_SECOND, "In a later epoch of the whole dataset"
    ROUGH_RATE = (
        "rough_samples_per_s",
        "rough rate",
        PER_SECOND,
        "Instead, for a trial that was stopped early or disturbed",
    )
    ACHIEVED_RATE = (
        "achieved_samples_per_s",
        "achieved",
        PER_SECOND,
        "In MLflow, for comparisons: either of those, or 0 for a trial that failed",
    )
    BANDWIDTH = "mb_per_s", "read", MB_PER_SECOND, "The rate, in bytes of the source files"
    STEADY_RATE = "steady_samples_per_s", "steady", PER_SECOND, "Inside an epoch, without its restart"
    RESTART = "restart_s", "restart", SECONDS, "What ending one epoch and starting the next costs"
    WINDOW = "window_s", "window", SECONDS, "The length of the timed window"
    WINDOW_SAMPLES = "window_samples", "window samples", SAMPLES, "Delivered in it"
    PREPARATION = (
        "preparation_s",
        "preparation",
        SECONDS,
        "Importing, converting, filling the page cache, and auditing your own loader",
    )
    CONSTRUCTION = "construction_s", "construction", SECONDS, "Building the loader"
    FIRST_BATCH = "first_batch_s", "first batch", SECONDS, "The wait for its first batch"
    FIRST_EPOCH_RATE = "first_epoch_samples_per_s", "first epoch", PER_SECOND, "Of the sample, construction included"
    MEDIAN_WAIT = "batch_wait_p50_ms", "median wait", MILLISECONDS, "The consumer's wait for a batch"
    LONG_WAIT = "batch_wait_p99_ms", "long wait", MILLISECONDS, "Its 99th percentile"
    CPU_PER_1000 = "cpu_s_per_1000", "CPU-s/1k", CPU_SECONDS, "For 1,000 samples, in the whole process tree"
    PEAK_MEMORY = "peak_memory_mb", "memory", MEGABYTES, "Proportional memory (PSS) of the whole process tree"
    OWN_MEMORY = "own_memory_mb", "own memory", MEGABYTES, "The same as the window ended, without mapped files"
    GROWTH = "epoch_growth_mb", "growth", MEGABYTES, "Projected: what workers copy of your Dataset in a whole epoch"
    OTHER_LOAD = "other_load", "other load", SHARE, "Of the CPUs, taken by other processes"

    MIXING = "mixing", "mixing", RATIO, "From the audit: 0 is storage order, 1 a uniform shuffle"
    PIXEL_ERROR = "pixel_error", "pixel error", LEVELS, "From the audit: the worst image's mean error on a coarse grid"
    PIXEL_CHANGE = "pixel_change", "pixel change", LEVELS, "The same, pixel by pixel. Over 1 needs `--accept pixels`"
    PIXEL_CHECK = "pixel_check_s", "pixel check", SECONDS, "The time that took"
    AUDIT = "audit_s", "audit", SECONDS, "The time of the full audit, in a trial that had one"
    CONTENT_COMPARED = (
        "content_compared",
        "compared",
        SHARE,
        "Of the parts of your batches, with what one process reads",
    )
    REPEATED_DRAWS = "repeated_draws", "repeated draws", NUMBER, "1 if workers or epochs made the same random draws"
    EPOCH_SAMPLES = "epoch_samples", "samples", SAMPLES, "Distinct ones in an audited epoch"
    PADDED = "padded_samples", "padded", SAMPLES, "Repeated to even out the ranks"
    DROPPED = "dropped_samples", "dropped", SAMPLES, "Left out to even out the ranks"

    UTILISATION = "utilisation", "step busy", SHARE, "Of the time in which the step computes"
    STEADY_UTILISATION = "steady_utilisation", "steadily busy", SHARE, "The same, without each epoch's start"
    WAITING = "waiting_s", "waiting", SECONDS, "The step's wait for batches, in the window"
    COMPUTING = "computing_s", "computing", SECONDS, "The step's own time, in the window"
    EMULATED_STEP = "emulated_step_s", "emulated", SECONDS, "In a search trial: the time that stood in for a real step"
    TOTAL = "total_s", "total", SECONDS, "With `--epochs`: all of them, without validation"
    LOSS = "loss", "loss", NUMBER, "With `--epochs`: in the last. `epoch_loss` has each"
    ACCURACY = "val_accuracy", "accuracy", FINE_SHARE, "With `--epochs`: after the last. `epoch_val_accuracy` has each"
    TIME_TO_ACCURACY = "time_to_accuracy_s", "to target", SECONDS, "Until `--target-accuracy` was reached"

    FILTER = "filter_s", "filter", SECONDS, "Building the view that `--classes` asks for"
    CONVERSION = "conversion_s", "converting", SECONDS, "Converting the sample"
    CONVERTED = "converted_mb", "converted", MEGABYTES, "The size of the converted sample"
    FETCHED_FIRST = "fetched_first_epoch_mb", "fetched", MEGABYTES, "From S3, in the first epoch"
    FETCHED_LATER = "fetched_later_epoch_mb", "each fetched", MEGABYTES, "From S3, in a later epoch"
    LOCAL_RATE = "local_samples_per_s", "local", PER_SECOND, "From S3: the same setting on a local disk"
    SLOWDOWN = "slowdown", "slowdown", RATIO, "From S3: an epoch's time over that from a local disk"
    PAPER_ESTIMATOR = (
        "paper_estimator_samples_per_s",
        "estimator",
        PER_SECOND,
        "The published study's, for comparison only",
    )

    BEST_RATE = "best_samples_per_s", "best", PER_SECOND, "In the study's own run: the winner's rate"
    BASELINE_RATE = "baseline_samples_per_s", "baseline", PER_SECOND, "In the study's own run: the baseline's rate"
    SPEEDUP = "speedup", "× base", RATIO, "In the study's own run, and in a summary: over the baseline's rate"
    STANDING = "standing", "standing", NUMBER, "In a summary run: 1 for the winner, then by rate, then the failures"


def rank_rate(rank: int) -> str:
    return f"rank_{rank}_{Metric.RATE}"


class Trace(_Name):
    """A trace is a series that is sampled from outside a trial. MLflow has it under `system/`."""

    label: str

    def __new__(cls, name: str, label: str) -> "Trace":
        trace = str.__new__(cls, name)
        trace._value_, trace.label = name, label
        return trace

    CPU = "cpu_utilization_percentage", "CPU, % of those usable"
    MEMORY = "memory_pss_megabytes", "Memory (PSS), MB"
    SHARED_MEMORY = "shared_memory_megabytes", "Shared memory, MB"
    DISK = "disk_read_megabytes_per_s", "Disk reads, MB/s"
    NETWORK = "network_receive_megabytes_per_s", "Network reads, MB/s"
    OPEN_FILES = "open_files", "Open files"

    def of_rank(self, rank: int) -> str:
        return f"rank_{rank}_{self}"

"""Work in the user's Dataset that is known to be avoidable."""

from collections.abc import Callable
from contextlib import suppress

from suite.trial.causes import source
from suite.trial.causes.lines import LineCosts
from suite.values.stages import Cause

_LEAST_EXCESS = 8  # times a sample's size
_LEAST_READ = 32_000  # bytes; a buffered file reads ahead by a quarter of this
_MOST_EVENTS = 20_000
_READS_MUCH = 0.2  # of the bytes, for a line to count as one that reads


class ReadMeter:
    """Counts the bytes that this process reads from files, whether from storage or from the page cache."""

    def __init__(self) -> None:
        self._total = 0
        self.lap()

    def lap(self) -> float:
        before = self._total
        with suppress(OSError), open("/proc/self/io", "rb", buffering=0) as file:
            counters = file.read()
            total = int(counters.split()[1])
            self._total = total + len(counters)  # reading the counters counts too
            return total - before
        return 0


def pandas_by_row(times: LineCosts, sample_seconds: float) -> Cause | None:
    """Time in pandas, other than for parsing a file."""
    in_pandas = {
        charge: seconds
        for charge, seconds in times.charged.items()
        if charge.callee.startswith("pandas.") and not charge.callee.startswith("pandas.io.")
    }
    if not in_pandas:
        return None
    costliest = max(in_pandas, key=in_pandas.__getitem__)
    return Cause("pandas", sample_seconds * sum(in_pandas.values()) / times.total, source.place(costliest.line))


def is_excessive(read_bytes: float, sample_bytes: float) -> bool:
    return read_bytes > max(_LEAST_READ, _LEAST_EXCESS * sample_bytes)


def excess_reading(work: Callable[[], object], times: LineCosts, sample_seconds: float) -> Cause | None:
    """Finds the lines that read, in one more run of `work`, and gives their time."""
    reads = LineCosts(times.other_files)
    reads.trace(work, ReadMeter().lap, _MOST_EVENTS)
    bytes_by_line, seconds_by_line = reads.by_line(), times.by_line()
    least = _READS_MUCH * sum(bytes_by_line.values())
    readers = {line: seconds for line, seconds in seconds_by_line.items() if bytes_by_line.get(line, 0) > least}
    if not readers:
        return None
    costliest = max(readers, key=readers.__getitem__)
    seconds = sample_seconds * sum(readers.values()) / times.total
    return Cause("excess_reading", seconds, source.place(costliest), source.libraries(costliest, times))

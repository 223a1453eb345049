"""The three ways in which a gain reaches the user's own loader, from the one that changes least."""

from dataclasses import dataclass
from enum import Enum


class Level(str, Enum):  # noqa: UP042 (a trial may run on Python 3.10)
    ARGUMENTS = "arguments"
    CHEAPER_SAMPLES = "cheaper samples"
    PIPELINE = "another pipeline"

    @property
    def number(self) -> int:
        return list(Level).index(self) + 1


@dataclass(frozen=True)
class CacheOutlook:
    """What `cache=true` does for the whole dataset, or why it does nothing."""

    obstacle: str | None = None  # with the user's line that stands in the way
    bytes: float = 0.0  # that it takes
    share: float = 0.0  # of the samples, for which it has room
    first_epoch_slowdown: float = 1.0  # the time of a sample that is read and kept, over that of one only read

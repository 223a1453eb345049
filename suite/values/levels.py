"""The three ways in which a gain reaches the user's own loader, from the one that changes least."""

from enum import Enum


class Level(str, Enum):  # noqa: UP042 (a trial may run on Python 3.10)
    ARGUMENTS = "arguments"
    CHEAPER_SAMPLES = "cheaper samples"
    PIPELINE = "another pipeline"

    @property
    def number(self) -> int:
        return list(Level).index(self) + 1

"""Whether the repeats support a verdict and, if not, what budget would."""

import math

from suite.values.result import Row

_TOO_WIDE = 2.0  # an interval's upper end over its lower
_WORTH_SETTLING = 1.15  # what a tied rival may be faster by
_AIM = 0.1  # half an interval, in log rate
_MOST_TIMES = 10


def contender(best: Row, rows: list[Row]) -> Row | None:
    """A setting that measured clearly faster than the winner, though the noise made it a tie."""
    tied = [row for row in rows if row.role == "tie" and row.rate > _WORTH_SETTLING * best.rate]
    return max(tied, key=lambda row: row.rate, default=None)


def is_vague(best: Row) -> bool:
    return best.ci95 is None or best.ci95[1] / best.ci95[0] > _TOO_WIDE


def settling_budget(best: Row, rows: list[Row], seconds: float) -> float | None:
    """`seconds` is what this study had. An interval narrows with the root of the repeats."""
    if not (is_vague(best) or contender(best, rows)):
        return None
    half = math.log(best.ci95[1] / best.ci95[0]) / 2 if best.ci95 else 0.0
    return seconds * min(_MOST_TIMES, max(3.0, (half / _AIM) ** 2))

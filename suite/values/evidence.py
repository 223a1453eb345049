"""Judges whether the repeats support a verdict and, if not, how many would."""

import math

from suite.values.result import Row, StudyResult

_TOO_WIDE = 2.0  # an interval's upper end over its lower
_WORTH_SETTLING = 1.15  # what a tied rival may be faster by
_AIM = 0.1  # half an interval, in log rate


def contender(best: Row, rows: list[Row]) -> Row | None:
    """Find a setting that measured clearly faster than the winner, though the noise made it a tie."""
    tied = [row for row in rows if row.role == "tie" and not _lies_above(row, best)]
    return max((row for row in tied if row.rate > _WORTH_SETTLING * best.rate), key=lambda row: row.rate, default=None)


def beats_the_baseline(best: Row, rows: list[Row]) -> bool:
    """Tell whether the winner was shown to be faster than the baseline.

    Two repeats leave the ratio's interval very wide, so it also counts if the rows' own intervals lie apart.
    """
    is_significant = best.speedup_ci95 is not None and best.speedup_ci95[0] > 1
    return is_significant or any(row.is_baseline and _lies_above(best, row) for row in rows)


def is_undecided(best: Row, rows: list[Row]) -> bool:
    """Tell whether the repeats leave it open if the baseline should be kept."""
    rivals = [row for row in rows if row.candidate != best.candidate and row.allowed and row.ci95]
    stands_alone = bool(rivals) and all(_lies_above(best, rival) for rival in rivals)
    if stands_alone or beats_the_baseline(best, rows):
        return False
    is_vague = best.ci95 is None or best.ci95[1] / best.ci95[0] > _TOO_WIDE
    return is_vague or contender(best, rows) is not None


def leaves_it_open(result: StudyResult) -> bool:
    """Tell whether the study's answer is undecided, and a longer budget would settle it."""
    return bool(result.best and result.settling_budget and is_undecided(result.best, result.leaderboard))


def _lies_above(row: Row, other: Row) -> bool:
    return bool(row.ci95 and other.ci95 and row.ci95[0] > other.ci95[1])


def settling_rounds(best: Row, rows: list[Row], most: int) -> int | None:
    """Estimate how many repeats would settle an open verdict. An interval narrows with their square root."""
    if not (is_undecided(best, rows) or contender(best, rows)):
        return None
    half = math.log(best.ci95[1] / best.ci95[0]) / 2 if best.ci95 else 0.0
    return min(most, math.ceil(best.repeats * max(3.0, (half / _AIM) ** 2)))

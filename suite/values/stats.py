"""Computes intervals and comparisons of rates. Noise is multiplicative, so all of it works on logarithms."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

NEGLIGIBLE = 0.02  # a smaller difference is a tie, however well it is measured
BUSY_NOISE = 1.25  # the factor by which two trials of one setting may differ on a busy machine
METHOD_ERROR, RESTART_ERROR = 0.04, 0.3  # of an epoch, and of its restart; scripts/bench_prediction.py tests them
_MOST_POOLED = 4  # degrees of freedom, from other candidates' repeats


def centre(rates: Sequence[float]) -> float:
    """Return the geometric mean."""
    return float(np.exp(np.log(rates).mean()))


def interval(rates: Sequence[float], peers: Sequence[Sequence[float]] = ()) -> list[float] | None:
    """Return Student's 95% interval of the geometric mean, or None for a single measurement.

    Three repeats say little about their own noise. So their variance is pooled with that of `peers`, other candidates
    measured in the same rounds, for up to `_MOST_POOLED` more degrees of freedom.
    """
    if len(rates) < 2:
        return None
    theirs = sum(len(peer) - 1 for peer in peers)
    pooled = min(_MOST_POOLED, theirs)
    squares = _squares(rates) + (pooled * sum(map(_squares, peers)) / theirs if theirs else 0)
    freedom = len(rates) - 1 + pooled
    factor = float(np.exp(stdtrit(freedom, 0.975) * np.sqrt(squares / freedom / len(rates))))
    return [centre(rates) / factor, centre(rates) * factor]


def with_method_error(interval: list[float] | None, restart_share: float = 0.0) -> list[float] | None:
    """Widen an interval by how far a short trial may lie from a whole epoch, which repeats cannot show."""
    if interval is None:
        return None
    half = np.linalg.norm([np.log(interval[1] / interval[0]) / 2, METHOD_ERROR, RESTART_ERROR * restart_share])
    middle, factor = centre(interval), float(np.exp(half))
    return [middle / factor, middle * factor]


def _squares(rates: Sequence[float]) -> float:
    return float(len(rates) * np.log(rates).var())


def ratio_interval(top: Sequence[float], bottom: Sequence[float]) -> list[float] | None:
    """Return Welch's 95% interval of centre(top) / centre(bottom), for independent measurements."""
    if min(len(top), len(bottom)) < 2:
        return None
    sizes = np.array([len(top), len(bottom)])
    variances = np.array([np.log(top).var(ddof=1), np.log(bottom).var(ddof=1)]) / sizes + 1e-18
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    factor = float(np.exp(stdtrit(freedom, 0.975) * np.sqrt(variances.sum())))
    ratio = centre(top) / centre(bottom)
    return [ratio / factor, ratio * factor]


def paired_interval(
    top: Sequence[float], bottom: Sequence[float], peers: Sequence[Sequence[float]] = ()
) -> list[float] | None:
    """Return the 95% interval of centre(top) / centre(bottom), from the rounds in which both were measured."""

    def over_bottom(rates: Sequence[float]) -> list[float]:
        return [rate / other for rate, other in zip(rates, bottom, strict=False)]

    paired = interval(over_bottom(top), list(map(over_bottom, peers)))
    ratio = centre(top) / centre(bottom)  # over all their rounds, of which one may have had more
    return paired and [min(paired[0], ratio), max(paired[1], ratio)]


def least_difference(rounds: Sequence[Sequence[float]]) -> float:
    """Return the factor by which two candidates must differ not to be tied (Fisher's LSD, 95%).

    `rounds[i][j]` is candidate j in round i. What a round's candidates have in common is the machine's drift, which
    interleaving removes; what is left is pooled as noise.
    """
    logs = np.log(rounds)
    freedom = (logs.shape[0] - 1) * (logs.shape[1] - 1)
    if freedom == 0:
        return BUSY_NOISE  # one round shows none of its own
    residuals = logs - logs.mean(0) - logs.mean(1, keepdims=True) + logs.mean()
    error = np.sqrt(2 * (residuals**2).sum() / freedom / logs.shape[0])
    return max(float(np.exp(stdtrit(freedom, 0.975) * error)), 1 + NEGLIGIBLE)

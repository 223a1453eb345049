"""Intervals and comparisons of rates. Noise is multiplicative, so all of it works on logarithms."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

NEGLIGIBLE = 0.02  # a smaller difference is a tie, however well it is measured


def centre(rates: Sequence[float]) -> float:
    return float(np.exp(np.log(rates).mean()))


def interval(rates: Sequence[float]) -> list[float] | None:
    """Student's 95% interval of `centre`, or None for a single measurement."""
    if len(rates) < 2:
        return None
    logs = np.log(rates)
    half = stdtrit(len(logs) - 1, 0.975) * logs.std(ddof=1) / np.sqrt(len(logs))
    return [float(np.exp(logs.mean() - half)), float(np.exp(logs.mean() + half))]


def ratio_interval(top: Sequence[float], bottom: Sequence[float]) -> list[float] | None:
    """Welch's 95% interval of centre(top) / centre(bottom), for independent measurements."""
    if min(len(top), len(bottom)) < 2:
        return None
    sizes = np.array([len(top), len(bottom)])
    variances = np.array([np.log(top).var(ddof=1), np.log(bottom).var(ddof=1)]) / sizes + 1e-18
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    factor = float(np.exp(stdtrit(freedom, 0.975) * np.sqrt(variances.sum())))
    ratio = centre(top) / centre(bottom)
    return [ratio / factor, ratio * factor]


def least_difference(rounds: Sequence[Sequence[float]]) -> float:
    """The factor by which two candidates must differ not to be tied (Fisher's LSD, 95%).

    `rounds[i][j]` is candidate j in round i. What a round's candidates have in common is the
    machine's drift, which interleaving removes; what is left is pooled as noise.
    """
    logs = np.log(rounds)
    freedom = (logs.shape[0] - 1) * (logs.shape[1] - 1)
    if freedom == 0:
        return 1.25  # one round shows no noise: assume that of a busy machine
    residuals = logs - logs.mean(0) - logs.mean(1, keepdims=True) + logs.mean()
    error = np.sqrt(2 * (residuals**2).sum() / freedom / logs.shape[0])
    return max(float(np.exp(stdtrit(freedom, 0.975) * error)), 1 + NEGLIGIBLE)

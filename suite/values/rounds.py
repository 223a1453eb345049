"""Compares settings within rounds, in which they were neighbours in time. What a round has in common is drift."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

Finding = Literal["matters", "flat", "unsure"]
Rounds = Sequence[Sequence[float]]  # rounds[i][j] is the rate of setting j in round i

FLAT = 0.9  # of the best rate, which every value of a flat knob is shown to reach
METHOD_ERROR = 0.02  # of a ratio, which more rounds do not remove: a short window is no whole epoch
_DOUBT = 0.004  # that a difference is noise. It is so low because a sweep looks again after each round
_OUTLIER = 4.0  # times the noise of the other rounds
_ROUNDS_PER_OUTLIER = 4


@dataclass(frozen=True)
class Comparison:
    rates: list[float]  # of each setting: its geometric mean over the rounds that count
    rounds: int
    margin: float  # half the 95% interval of the ratio of any two, as a logarithm
    beyond_doubt: float  # the logarithm of a ratio that noise hardly ever gives to any two

    def interval(self, one: int, other: int) -> list[float]:
        """Return the 95% interval of one setting's rate over another's."""
        ratio, factor = self.rates[one] / self.rates[other], 1.0 if one == other else math.exp(self.margin)
        return [ratio / factor, ratio * factor]

    def is_surely_faster(self, one: int, other: int) -> bool:
        return math.log(self.rates[one] / self.rates[other]) > self.beyond_doubt

    @property
    def best(self) -> int:
        return int(np.argmax(self.rates))

    @property
    def intervals(self) -> list[list[float]]:
        """Each setting's rate over the best one's lies in these."""
        return [self.interval(position, self.best) for position in range(len(self.rates))]

    @property
    def finding(self) -> Finding:
        if all(low >= FLAT for low, _ in self.intervals):
            return "flat"
        worst = int(np.argmin(self.rates))
        is_large = self.rates[worst] < FLAT * self.rates[self.best]
        return "matters" if is_large and self.is_surely_faster(self.best, worst) else "unsure"


def compare(rounds: Rounds, method_error: float = METHOD_ERROR, peers: Sequence[Rounds] = ()) -> Comparison:
    """Fit a level to each round and to each setting, in logarithms.

    What is left over is the only measure of the noise, so it takes two rounds. `peers` are other settings that were
    measured in these rounds, and tell more of it.
    """
    logs = _without_outliers(np.log(rounds))
    count, settings = logs.shape
    tables = [logs, *(np.log(peer) for peer in peers)]
    error, freedom = _noise(*tables) * math.sqrt(2 / count), sum(map(_freedom, tables))
    pairs = settings * (settings - 1) / 2
    return Comparison(
        rates=np.exp(logs.mean(0)).tolist(),
        rounds=count,
        margin=math.hypot(stdtrit(freedom, 0.975) * error, method_error),
        beyond_doubt=math.hypot(stdtrit(freedom, 1 - _DOUBT / pairs / 2) * error, method_error),
    )


def _noise(*tables: np.ndarray) -> float:
    """Return the standard deviation of one measurement."""
    residuals = (logs - logs.mean(0) - logs.mean(1, keepdims=True) + logs.mean() for logs in tables)
    return math.sqrt(sum((left**2).sum() for left in residuals) / sum(map(_freedom, tables)))


def _freedom(logs: np.ndarray) -> int:
    return (logs.shape[0] - 1) * (logs.shape[1] - 1)


def _without_outliers(logs: np.ndarray) -> np.ndarray:
    """Leave out a round in which something struck one setting, as it would keep the answer open for long."""
    for _ in range(len(logs) // _ROUNDS_PER_OUTLIER):
        within = logs - logs.mean(1, keepdims=True)
        distances = np.abs(within - np.median(within, axis=0)).max(1)
        others = np.delete(logs, distances.argmax(), axis=0)
        if distances.max() <= _OUTLIER * _noise(others):
            break
        logs = others
    return logs

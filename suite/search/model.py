"""Predicts the rate of settings that have not been tried, from the trials so far.

One Gaussian process over the logarithm of the rate serves all libraries. Its kernel is a sum over knobs, so what a knob
did in one library is the first guess at what it does in the next.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtr

from suite.values.spec import Candidate, Value

# How much a knob is expected to matter, and the noise of one trial, both in log rate.
_EFFECTS = {"num_workers": 0.22, "storage": 0.5, "decoder": 0.15, "normalize": 0.15, "batch_size": 0.1, "method": 0.15}
_OTHER_EFFECT, _LIBRARY_EFFECT, _INTERACTION = 0.06, 0.25, 0.06
_OWN_SHARE = 0.3  # of a knob's effect that is particular to one library
_OCTAVES = 1.3  # over which a numeric knob's effect changes
_PRIOR_DOUBT = 0.5  # by what share of its own differences the prior may be off
NOISE = 0.08

Prior = Callable[[Candidate], float]  # a guess at the rate, up to a factor


class Model:
    def __init__(self, prior: Prior, candidates: Sequence[Candidate], rates: Sequence[float]) -> None:
        self._prior, self._seen = prior, list(candidates)
        self._seen_prior = self._log_prior(candidates)
        residuals = np.log(rates) - self._seen_prior
        self._offset = float(residuals.mean())
        covariance = self._with_seen(self._seen, self._seen_prior)
        self._inverse = np.linalg.inv(covariance + NOISE**2 * np.eye(len(self._seen)))
        self._weights = self._inverse @ (residuals - self._offset)

    def mean(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """Predict log rates, with the luck of single trials smoothed away."""
        guess = self._log_prior(candidates)
        return guess + self._offset + self._with_seen(candidates, guess) @ self._weights

    def gain(self, candidates: Sequence[Candidate], leader: Candidate) -> np.ndarray:
        """Compute each candidate's expected improvement over `leader`, in log rate."""
        both = [*candidates, leader]
        guess = self._log_prior(both)
        cross = self._with_seen(both, guess)
        mean = guess + cross @ self._weights
        own_variance = _kernel([leader], [leader])[0, 0]  # the same everywhere
        variance = 2 * (own_variance - _kernel(candidates, [leader])[:, 0])
        variance += (_PRIOR_DOUBT * (guess[:-1] - guess[-1])) ** 2
        differences = cross[:-1] - cross[-1]
        variance -= np.einsum("ij,ij->i", differences @ self._inverse, differences)
        spread, lead = np.sqrt(np.maximum(variance, 1e-8)), mean[:-1] - mean[-1]
        return lead * ndtr(lead / spread) + spread * np.exp(-((lead / spread) ** 2) / 2) / math.sqrt(2 * math.pi)

    def _with_seen(self, candidates: Sequence[Candidate], guess: np.ndarray) -> np.ndarray:
        """Compute covariances with the trials so far. The last term lets the trials say how far the prior holds."""
        usual = self._seen_prior.mean()
        shared_error = np.outer(guess - usual, self._seen_prior - usual)
        return _kernel(candidates, self._seen) + _PRIOR_DOUBT**2 * shared_error

    def _log_prior(self, candidates: Sequence[Candidate]) -> np.ndarray:
        return np.log([self._prior(candidate) for candidate in candidates])


def _kernel(rows: Sequence[Candidate], columns: Sequence[Candidate]) -> np.ndarray:
    same_library = _likeness([row.library for row in rows], [column.library for column in columns])
    total, joint = _LIBRARY_EFFECT**2 * same_library, same_library
    others = {name for candidate in (*rows, *columns) for name in candidate.settings} - _EFFECTS.keys()
    for name in [*_EFFECTS, *others]:
        alike = _likeness(*([_value(candidate, name) for candidate in side] for side in (rows, columns)))
        # For a minor knob only a difference counts, so the sum is the same whichever knobs are at hand.
        level = alike if name in _EFFECTS else alike - 1
        shared = _OWN_SHARE * same_library + 1 - _OWN_SHARE if name in _EFFECTS else 1
        total = total + _EFFECTS.get(name, _OTHER_EFFECT) ** 2 * level * shared
        joint = joint * (0.5 + 0.5 * alike)
    return total + _INTERACTION**2 * joint + 1.0


def _value(candidate: Candidate, name: str) -> Value | None:
    return candidate.storage if name == "storage" else candidate.settings.get(name)


def _likeness(rows: Sequence[Value | None], columns: Sequence[Value | None]) -> np.ndarray:
    values = list(dict.fromkeys([*rows, *columns]))
    table = np.array([[_alike(one, other) for other in values] for one in values])
    return table[np.ix_([values.index(row) for row in rows], [values.index(column) for column in columns])]


def _alike(one: Value | None, other: Value | None) -> float:
    if type(one) is int and type(other) is int:
        return math.exp(-0.5 * (math.log2((one + 0.5) / (other + 0.5)) / _OCTAVES) ** 2)
    return float(one == other)

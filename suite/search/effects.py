"""Estimates how much each knob matters in each library, from the pairs of trials that differ in that knob alone."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from suite.search.model import NOISE
from suite.values.result import KnobEffect
from suite.values.spec import Candidate, Value
from suite.values.trial import Trial

NEAR = 0.05  # a value whose rate is within this share of the best one's is as good


class _Pair(NamedTuple):
    one: Value
    other: Value
    difference: float  # in log rate
    spread: float  # the standard error of that difference, in units of one trial's noise


def of(trials: Sequence[Trial]) -> list[KnobEffect]:
    """Return the effects library by library, each with the knob that matters most first."""
    logs: dict[Candidate, list[float]] = {}
    for trial in trials:
        if trial.status == "ok" and trial.rate and not trial.disturbed:
            logs.setdefault(trial.candidate, []).append(math.log(trial.rate))
    noise, effects = _noise(list(logs.values())), []
    for library in dict.fromkeys(candidate.library for candidate in logs):
        of_library = list(_of_library({key: rates for key, rates in logs.items() if key.library == library}, noise))
        total = sum(math.log(effect.ratio) ** 2 for effect in of_library)
        for effect in of_library:
            effect.importance = math.log(effect.ratio) ** 2 / total if total else 0.0
        effects += sorted(of_library, key=lambda effect: -effect.importance)
    return effects


def _noise(repeats: list[list[float]]) -> float:
    """Estimate the standard deviation of one trial's log rate, from the candidates that were repeated."""
    freedom = sum(len(log_rates) - 1 for log_rates in repeats)
    if freedom < 3:
        return NOISE
    return math.sqrt(sum(len(log_rates) * np.var(log_rates) for log_rates in repeats) / freedom)


def _of_library(logs: dict[Candidate, list[float]], noise: float) -> Iterator[KnobEffect]:
    means = {candidate: float(np.mean(log_rates)) for candidate, log_rates in logs.items()}
    knobs = dict.fromkeys(name for candidate in means for name in candidate.settings)
    for knob in knobs:
        pairs = _pairs(knob, means)
        if not pairs:
            continue
        fastest = max((candidate for pair in pairs for candidate in pair), key=means.__getitem__)
        compared = [
            _Pair(a.settings[knob], b.settings[knob], means[a] - means[b], _spread(logs[a], logs[b])) for a, b in pairs
        ]
        levels = _levels(compared, fastest.settings[knob])
        values, top = sorted(levels), max(levels.values())
        spread = top - min(levels.values())
        yield KnobEffect(
            library=fastest.library,
            knob=knob,
            values=values,
            rates=[math.exp(means[fastest] + levels[value] - top) for value in values],  # none above what was measured
            near_best=[value for value in values if levels[value] - top >= math.log(1 - NEAR)],
            ratio=math.exp(spread),
            # The range of that many trials of equal settings stays below this about 19 times in 20.
            beyond_noise=spread > max(NEAR, noise * (2.2 + 0.35 * len(values))),
        )


def _spread(one: list[float], other: list[float]) -> float:
    return math.sqrt(1 / len(one) + 1 / len(other))


def _pairs(knob: str, means: dict[Candidate, float]) -> list[tuple[Candidate, Candidate]]:
    """Find the pairs of candidates that differ in this knob alone.

    A value may switch other knobs off, as decoded storage does the decoder. A trial with it then matches several
    others, and is set against the fastest of them.
    """
    acting = [candidate for candidate in means if knob in candidate.settings]
    matches = {one: [other for other in acting if _differing(one, other) == [knob]] for one in acting}

    def is_best_match(one: Candidate, other: Candidate) -> bool:
        alike = [match for match in matches[one] if match.settings[knob] == other.settings[knob]]
        return max(alike, key=means.__getitem__, default=None) == other

    return [(a, b) for a, b in combinations(acting, 2) if is_best_match(a, b) and is_best_match(b, a)]


def _differing(one: Candidate, other: Candidate) -> list[str]:
    """List the knobs that act in both candidates and have different values."""
    return [name for name, value in one.settings.items() if other.settings.get(name, value) != value]


def _levels(pairs: list[_Pair], zero: Value) -> dict[Value, float]:
    """Fit each value's log rate relative to that of `zero`, by least squares.

    A value that no chain of pairs links to `zero` is left out.
    """
    linked = {zero}
    for _ in pairs:
        linked |= {value for pair in pairs if {pair.one, pair.other} & linked for value in (pair.one, pair.other)}
    values, used = list(linked - {zero}), [pair for pair in pairs if pair.one in linked]
    design = np.array([[float(value == pair.one) - float(value == pair.other) for value in values] for pair in used])
    differences, spreads = np.array([(pair.difference, pair.spread) for pair in used]).T
    solved = np.linalg.lstsq(design / spreads[:, None], differences / spreads, rcond=None)[0]
    return {zero: 0.0} | dict(zip(values, solved.tolist(), strict=True))

"""How much each knob matters in each library, from the pairs of trials that differ in that knob alone."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import mode

import numpy as np

from suite.search.model import NOISE
from suite.values.result import KnobEffect
from suite.values.spec import Candidate, Settings, Value
from suite.values.trial import Trial

NEAR = 0.05


def of(trials: Sequence[Trial]) -> list[KnobEffect]:
    """By library, the knob that matters most first."""
    logs: dict[Candidate, list[float]] = {}
    for trial in trials:
        if trial.status == "ok" and trial.rate and not trial.disturbed:
            logs.setdefault(trial.candidate, []).append(math.log(trial.rate))
    noise, effects = _noise(list(logs.values())), []
    for library in dict.fromkeys(candidate.library for candidate in logs):
        means = {candidate: float(np.mean(own)) for candidate, own in logs.items() if candidate.library == library}
        own = list(_of_library(means, noise))
        total = sum(math.log(effect.ratio) ** 2 for effect in own)
        for effect in own:
            effect.importance = math.log(effect.ratio) ** 2 / total if total else 0.0
        effects += sorted(own, key=lambda effect: -effect.importance)
    return effects


def _noise(repeats: list[list[float]]) -> float:
    """Of one trial's log rate."""
    freedom = sum(len(own) - 1 for own in repeats)
    return math.sqrt(sum(len(own) * np.var(own) for own in repeats) / freedom) if freedom >= 3 else NOISE


def _of_library(means: dict[Candidate, float], noise: float) -> Iterator[KnobEffect]:
    knobs = dict.fromkeys(name for candidate in means for name in candidate.settings)
    usual = {knob: mode(own.settings[knob] for own in means if knob in own.settings) for knob in knobs}
    for knob in knobs:
        acting = [candidate for candidate in means if knob in candidate.settings]
        pairs = [pair for pair in combinations(acting, 2) if _differing(*pair, usual) == [knob]]
        if not pairs:
            continue
        fastest = max((candidate for pair in pairs for candidate in pair), key=means.__getitem__)
        levels = _levels(
            [(a.settings[knob], b.settings[knob], means[a] - means[b]) for a, b in pairs], fastest.settings[knob]
        )
        values, top = sorted(levels), max(levels.values())
        spread = top - min(levels.values())
        yield KnobEffect(
            library=fastest.library,
            knob=knob,
            values=values,
            rates=[math.exp(means[fastest] + levels[value]) for value in values],
            near_best=[value for value in values if levels[value] - top >= math.log(1 - NEAR)],
            ratio=math.exp(spread),
            # The range of that many trials of equal settings stays below this about 19 times in 20.
            beyond_noise=spread > max(NEAR, noise * (2.2 + 0.35 * len(values))),
        )


def _differing(one: Candidate, other: Candidate, usual: Settings) -> list[str]:
    """A knob that is idle in one of them counts as being at the value that most trials had."""
    return [name for name, value in usual.items() if one.settings.get(name, value) != other.settings.get(name, value)]


def _levels(differences: list[tuple[Value, Value, float]], zero: Value) -> dict[Value, float]:
    """The log rate at each value over that at `zero`, by least squares. A value with no chain to it is left out."""
    linked = {zero}
    for _ in differences:
        linked |= {value for one, other, _ in differences if {one, other} & linked for value in (one, other)}
    values, used = list(linked - {zero}), [row for row in differences if row[0] in linked]
    design = [[float(value == one) - float(value == other) for value in values] for one, other, _ in used]
    solved = np.linalg.lstsq(np.array(design), np.array([row[2] for row in used]), rcond=None)[0]
    return {zero: 0.0} | dict(zip(values, solved.tolist(), strict=True))

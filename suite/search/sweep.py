"""Defines the sweep of one knob: which values it compares, what its rounds have shown, and which value to take."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from suite.catalog.knobs import PREFETCH, WORKERS
from suite.search.confirm import disqualified
from suite.search.space import Space
from suite.values import rounds, stats
from suite.values.metrics import Metric
from suite.values.result import KnobEffect
from suite.values.rounds import Comparison
from suite.values.spec import Candidate, Value
from suite.values.trial import Trial

VALUES = 3  # that a sweep compares, unless the user lists their own
NEAR = 0.05  # a value whose rate is within this share of the best one's is as good
LEAST_ROUNDS = 3  # before a sweep may stop. Two give an interval, but may agree by luck
_WORTH_REPEATING = 1.15  # a gain that the finalists' few repeats could show
_SHARPEST = 1.25  # times the method's own error, from where more rounds bring nothing


@dataclass(frozen=True)
class Sweep:
    space: Space
    anchor: Candidate  # from which the others differ in this knob alone
    knob: str
    trials: Sequence[Trial]  # of the whole study, as they come
    also: Value | None = None  # a value to include, such as the user's own
    method_error: float = rounds.METHOD_ERROR

    @property
    def candidates(self) -> list[Candidate]:
        """These are the anchor and its neighbours, by value. They include those that may not win."""
        ruled_out = disqualified(self.trials)
        if self.knob not in self.anchor.settings or self.anchor in ruled_out:
            return []
        others = [other for other in self._nearest_first() if other not in ruled_out]
        if self.knob not in self.space.listed:
            others = others[: VALUES - 1] + [other for other in others if self._value(other) == self.also]
        return sorted({self.anchor, *others}, key=self._value) if others else []

    @property
    def values(self) -> list[Value]:
        return [candidate.settings[self.knob] for candidate in self.candidates]

    def _value(self, candidate: Candidate) -> int:
        return int(candidate.settings[self.knob])

    def _nearest_first(self) -> list[Candidate]:
        """List a clear step up, a clear step down, and then the other values."""
        space, present = self.space, self._value(self.anchor)
        others = [space.candidate(self.anchor.settings | {self.knob: value}) for value in space.axes[self.knob]]
        others = [other for other in others if other != self.anchor and space.can_run(other)]

        def nearest_to(aim: float) -> list[Candidate]:
            return sorted(others, key=lambda other: abs(math.log((self._value(other) + 0.25) / (aim + 0.25))))

        up, down = nearest_to(present * (1.5 if self.knob == WORKERS.name else 2)), nearest_to(present / 2)
        return list(dict.fromkeys([*up[:1], *down[:1], *up]))

    def groups(self) -> list[list[Trial]]:
        """List the groups that have a usable trial of each candidate, with those trials in the candidates' order."""
        by_group: dict[int, dict[Candidate, Trial]] = {}
        for trial in self.trials:
            if trial.group and trial.rankable:
                by_group.setdefault(trial.group, {})[trial.candidate] = trial
        candidates = self.candidates
        whole = [group for group in by_group.values() if candidates and group.keys() >= set(candidates)]
        return [[group[candidate] for candidate in candidates] for group in whole]

    def rounds(self) -> list[tuple[float, ...]]:
        return [rates for group in self.groups() for rates in _rounds_of(group)]

    def comparison(self) -> Comparison | None:
        measured = self.rounds()
        if len(measured) < 2:
            return None
        peers = []
        for group in self.groups():  # trials of other sweeps may have taken turns with these
            others = [t for t in self.trials if t.group == group[0].group and t.rankable and t not in group]
            peers += [_rounds_of([group[0], *others])] if others else []
        return rounds.compare(measured, self.method_error, peers)

    @property
    def is_settled(self) -> bool:
        """This is true once the finding is known, and each value is shown to be slower than the best or near it."""
        found = self.comparison()
        if found is None or found.rounds < LEAST_ROUNDS:
            return not self.candidates
        is_known = found.finding != "unsure" and all(high < 1 or low >= rounds.FLAT for low, high in found.intervals)
        return is_known or found.margin <= _SHARPEST * self.method_error

    def choice(self, allowed: Sequence[Candidate]) -> Candidate:
        """Leave the anchor only for a gain that is shown, or for fewer workers or the usual prefetch, if as fast."""
        found, candidates = self.comparison(), self.candidates
        if found is None:
            return self.anchor
        anchor = candidates.index(self.anchor)
        open_to_us = [position for position, candidate in enumerate(candidates) if candidate in allowed]
        gaining = [position for position in open_to_us if self._gains(found, position, anchor)]
        chosen = max(gaining, key=found.rates.__getitem__, default=anchor)
        if self.knob == WORKERS.name:
            as_fast = (position for position in open_to_us if _is_as_fast(found, position, chosen))
            chosen = min([chosen, *as_fast])
        elif self.knob == PREFETCH.name:  # one lucky trial may have made a deep queue the anchor
            first_guess = self.space.axes[self.knob][0]
            usual = [position for position in open_to_us if self._value(candidates[position]) == first_guess]
            if usual and found.rates[chosen] <= (1 + NEAR) * found.rates[usual[0]]:
                chosen = usual[0]
        return candidates[chosen]

    def _gains(self, found: Comparison, one: int, other: int) -> bool:
        if self.knob == WORKERS.name:
            return found.interval(one, other)[0] > 1 + stats.NEGLIGIBLE
        return found.is_surely_faster(one, other) and found.rates[one] > (1 + NEAR) * found.rates[other]

    def promising(self, chosen: Candidate) -> Candidate | None:
        """Return the fastest candidate if it measured clearly above the chosen one, which it could not replace."""
        found, candidates = self.comparison(), self.candidates
        if found and found.rates[found.best] > _WORTH_REPEATING * found.rates[candidates.index(chosen)]:
            return candidates[found.best]
        return None

    def effect(self, is_plain: bool, is_winners: bool) -> KnobEffect | None:
        found = self.comparison()
        if found is None:
            return None
        values, top = self.values, max(found.rates)
        by_value = list(zip(*self.groups(), strict=True))

        def medians(metric: Metric) -> list[float]:
            return [statistics.median(trial.metrics.get(metric, 0) for trial in trials) for trials in by_value]

        return KnobEffect(
            library=self.anchor.library,
            knob=self.knob,
            values=values,
            rates=found.rates,
            near_best=[value for value, rate in zip(values, found.rates, strict=True) if rate >= (1 - NEAR) * top],
            ratio=top / min(found.rates),
            beyond_noise=found.finding == "matters",
            finding=found.finding,
            ci95=found.intervals,
            rounds=found.rounds,
            plain=is_plain,
            winner=is_winners,
            settings=self.anchor.settings,
            own_memory_mb=medians(Metric.OWN_MEMORY),  # trials in turns divide a mapped file among them, unevenly
            cpu_s_per_1000=medians(Metric.CPU_PER_1000),
        )


def _rounds_of(group: list[Trial]) -> list[tuple[float, ...]]:
    return list(zip(*(trial.rates_by_round for trial in group), strict=True))


def _is_as_fast(found: Comparison, one: int, other: int) -> bool:
    is_near = found.rates[one] >= (1 - stats.NEGLIGIBLE) * found.rates[other]
    return is_near and found.interval(one, other)[0] >= rounds.FLAT

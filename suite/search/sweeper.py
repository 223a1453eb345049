"""Spends the sweeps' share of the budget: first a few rounds of every sweep, then more where the answer is open."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Protocol

from suite.catalog.knobs import MAIN, PERSISTENT, WORKERS, Knob
from suite.search.confirm import Bench
from suite.search.explore import Reserve
from suite.search.space import Space
from suite.search.sweep import Sweep
from suite.values.result import KnobEffect
from suite.values.spec import Candidate, Value

TRIALS, TRIALS_IN_TURNS = 18, 8  # the first rounds of a pipeline's sweeps take as long as this many ordinary trials
_SHARE, _MOST_SHARE = 0.3, 0.55  # of the budget
# In ordinary windows, for which trials that take turns are timed.
_SHORT, _LONG = 1.5, 4.0
_FEWEST_ROUNDS = 2  # that give an interval
_MOST_GROUPS = 15
_MOST_MOVES = 3
_LARGE = 1.3  # an effect that a few more rounds will show, if it is real
_MOST_ATTEMPTS = 5  # at the first rounds, of which each failure spoils one


def seconds_to_keep(budget: float, for_one: float, for_all: float) -> float:
    """Return what the search is to leave of a budget, given what the sweeps of one pipeline take, and those of all.

    Where not even one's would fit, single trials find a better winner.
    """
    fitting = [seconds for seconds in (for_one, for_all) if seconds < _MOST_SHARE * budget]
    return max(_SHARE * budget, *fitting) if fitting else 0.0


class SweepBench(Bench, Protocol):
    def can_take_turns(self, candidates: Sequence[Candidate]) -> bool: ...

    def measure_group(self, candidates: Sequence[Candidate], windows: float) -> None:
        """Measure them in turns for that many windows, which makes several rounds, or else back to back for one."""

    def group_seconds(self, candidates: Sequence[Candidate], windows: float) -> float: ...

    def method_error(self, knob: str) -> float:
        """Return by how much a ratio between this knob's values may be off, however many rounds there are."""


@dataclass
class Pipeline:
    """This is one way to load the data. Its sweeps vary the main knobs, and hold all others still."""

    space: Space
    start: Candidate
    is_plain: bool = False
    comes_first: bool = False  # as the plain DataLoader and the leader do
    own_workers: Value | None = None  # the user's, to include in the sweep
    sweeps: list[Sweep] = field(default_factory=list)

    def covers(self, candidate: Candidate, *also: Knob) -> bool:
        """Tell whether the candidate differs from this pipeline in the main knobs alone, or `also` in these."""
        main = [knob.name for knob in (*MAIN, *also)]
        shared = candidate.settings.keys() & self.start.settings.keys()
        is_alike = all(name in main or candidate.settings[name] == self.start.settings[name] for name in shared)
        return is_alike and candidate.library == self.start.library


class Sweeper:
    def __init__(self, bench: SweepBench, pipelines: list[Pipeline], seed: int) -> None:
        self._bench, self.pipelines, self._rng = bench, pipelines, random.Random(seed)

    def begin(self, reserve: Reserve) -> None:
        """Sweep each pipeline's workers, and then its batch size and prefetch. The plain loader's are essential."""
        first = [pipeline for pipeline in self.pipelines if pipeline.comes_first]
        for alike in [first, *([pipeline] for pipeline in self.pipelines if not pipeline.comes_first)]:
            for pipeline in alike:
                pipeline.sweeps = [self._sweep(pipeline, pipeline.start, knob) for knob in MAIN]
                self._all_in_turns(pipeline.sweeps, _LONG if pipeline.comes_first else _SHORT, reserve(False))
                self._sweep_workers(pipeline, partial(reserve, pipeline.is_plain))
            for pipeline in alike:
                self._sweep_the_rest(pipeline, partial(reserve, pipeline.is_plain))

    def settle(self, reserve: float) -> None:
        """Add rounds to the most urgent sweep that is still open, for as long as there is time."""
        for _ in range(_MOST_GROUPS * sum(len(pipeline.sweeps) for pipeline in self.pipelines)):
            still_open = [
                (pipeline, sweep) for pipeline in self.pipelines for sweep in pipeline.sweeps if _is_open(sweep)
            ]
            still_open.sort(key=lambda pair: _urgency(*pair))
            if not any(self._measure(sweep.candidates, _LONG, reserve) for _, sweep in still_open):
                return

    def recommended(self, pipeline: Pipeline) -> Candidate:
        """Return the pipeline with each knob at the value that its sweep has chosen."""
        combined = pipeline.start
        for sweep in pipeline.sweeps:
            chosen = self._choice(sweep)
            if sweep.knob == WORKERS.name:
                combined = chosen
            elif chosen != sweep.anchor:
                changed = pipeline.space.candidate(combined.settings | {sweep.knob: chosen.settings[sweep.knob]})
                combined = changed if pipeline.space.fits(changed) else combined
        return combined

    def promising(self, pipeline: Pipeline) -> list[Candidate]:
        """List the candidates that measured faster than the chosen ones, but need more evidence or an `--accept`."""
        return list(filter(None, (sweep.promising(self._choice(sweep)) for sweep in pipeline.sweeps)))

    def pipeline_of(self, candidate: Candidate) -> Pipeline | None:
        """Find the pipeline whose sweeps speak for a candidate. The plain one's do even if its workers persist."""
        exact = (pipeline for pipeline in self.pipelines if pipeline.covers(candidate))
        plain = (
            pipeline for pipeline in self.pipelines if pipeline.is_plain and pipeline.covers(candidate, PERSISTENT)
        )
        return next(chain(exact, plain), None)

    def ratio(self, one: Candidate, other: Candidate) -> list[float] | None:
        """Return the 95% interval of one's rate over the other's, if the two differ only in values that were swept."""
        pipeline = self.pipeline_of(one)
        if pipeline is None or not (pipeline.covers(one) and pipeline.covers(other)):
            return None
        ratio, margins = 1.0, []
        for sweep in pipeline.sweeps:
            ours, theirs = one.settings.get(sweep.knob), other.settings.get(sweep.knob)
            if ours != theirs and None not in (ours, theirs):
                found, values = sweep.comparison(), sweep.values
                if found is None or ours not in values or theirs not in values:
                    return None
                ratio *= found.rates[values.index(ours)] / found.rates[values.index(theirs)]
                margins.append(found.margin)
        factor = math.exp(math.hypot(*margins))
        return [ratio / factor, ratio * factor] if margins else None

    def unswept(self) -> list[Pipeline]:
        """List the pipelines for whose sweeps there was no time."""
        return [pipeline for pipeline in self.pipelines if any(map(_lacks_rounds, pipeline.sweeps))]

    def effects(self, winner: Candidate | None) -> list[KnobEffect]:
        found, winners = [], self.pipeline_of(winner) if winner else None
        for pipeline in self.pipelines:
            effects = [sweep.effect(pipeline.is_plain, pipeline is winners) for sweep in pipeline.sweeps]
            measured = [effect for effect in effects if effect]
            total = sum(math.log(effect.ratio) ** 2 for effect in measured)
            for effect in measured:
                effect.importance = math.log(effect.ratio) ** 2 / total if total else 0.0
            found += measured
        return found

    def _sweep_workers(self, pipeline: Pipeline, reserve: Callable[[], float]) -> None:
        """Sweep the workers. If an important pipeline then takes the fewest or the most, sweep again from there."""
        sweep = pipeline.sweeps[0]
        for _ in range(_MOST_MOVES if pipeline.comes_first else 1):
            self._first_rounds(sweep, reserve)
            if sweep.comparison():
                pipeline.sweeps[0] = sweep
            chosen = self._choice(sweep)
            if chosen == sweep.anchor or chosen not in (sweep.candidates[0], sweep.candidates[-1]):
                return
            sweep = self._sweep(pipeline, chosen, WORKERS)

    def _sweep_the_rest(self, pipeline: Pipeline, reserve: Callable[[], float]) -> None:
        """Sweep the other knobs at the chosen workers, unless they have their rounds already."""
        anchor = self._choice(pipeline.sweeps[0])
        rest = zip(pipeline.sweeps[1:], MAIN[1:], strict=True)
        pipeline.sweeps[1:] = [old if old.rounds() else self._sweep(pipeline, anchor, knob) for old, knob in rest]
        for sweep in pipeline.sweeps[1:]:
            self._first_rounds(sweep, reserve)

    def _sweep(self, pipeline: Pipeline, anchor: Candidate, knob: Knob) -> Sweep:
        also = pipeline.own_workers if knob is WORKERS else None
        return Sweep(pipeline.space, anchor, knob.name, self._bench.trials, also, self._bench.method_error(knob.name))

    def _choice(self, sweep: Sweep) -> Candidate:
        spoilt = {trial.candidate for group in sweep.groups() for trial in group if not self._bench.allows(trial)}
        return sweep.choice([candidate for candidate in sweep.candidates if candidate not in spoilt])

    def _all_in_turns(self, sweeps: list[Sweep], windows: float, reserve: float) -> None:
        """Measure several sweeps as one group if they can take turns, in which they share their anchor's trial."""
        union = list(dict.fromkeys(one for sweep in filter(_lacks_rounds, sweeps) for one in sweep.candidates))
        if union and self._bench.can_take_turns(union):
            # A short budget must still have time for the next pipeline's workers.
            self._measure(union, windows, reserve + self._bench.group_seconds(union, _SHORT) / 2)

    def _first_rounds(self, sweep: Sweep, reserve: Callable[[], float]) -> None:
        """Give a sweep enough rounds for an interval."""
        for _ in range(_MOST_ATTEMPTS):
            if not (_lacks_rounds(sweep) and self._measure_towards_an_interval(sweep, reserve())):
                return

    def _measure_towards_an_interval(self, sweep: Sweep, reserve: float) -> bool:
        candidates = sweep.candidates
        if not (sweep.rounds() or self._bench.can_take_turns(candidates)):  # one round alone would be of no use
            reserve += self._bench.group_seconds(candidates, _SHORT)
        return self._measure(candidates, _SHORT, reserve)

    def _measure(self, candidates: list[Candidate], windows: float, reserve: float) -> bool:
        """Measure a group in a shuffled order, and tell whether there was time for it."""
        if self._bench.remaining() - self._bench.group_seconds(candidates, windows) <= reserve:
            return False
        self._bench.measure_group(self._rng.sample(candidates, len(candidates)), windows)
        return True


def _lacks_rounds(sweep: Sweep) -> bool:
    return bool(sweep.candidates) and len(sweep.rounds()) < _FEWEST_ROUNDS


def _is_open(sweep: Sweep) -> bool:
    return 0 < len(sweep.groups()) < _MOST_GROUPS and not sweep.is_settled


def _urgency(pipeline: Pipeline, sweep: Sweep) -> tuple[bool, bool, bool, int]:
    """Return a key that sorts the most urgent sweep first."""
    found = sweep.comparison()
    is_unsure = found is None or found.finding == "unsure"
    is_nearly_shown = found is not None and is_unsure and max(found.rates) > _LARGE * min(found.rates)
    return not is_nearly_shown, not pipeline.comes_first, not is_unsure, len(sweep.rounds())

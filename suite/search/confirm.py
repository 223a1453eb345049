"""Measures the finalists again, interleaved, and picks the winner from those repeats alone."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from suite.values import stats
from suite.values.metrics import Metric
from suite.values.spec import Candidate
from suite.values.trial import Phase, Trial

FED = 0.95  # the utilisation from which a step counts as never waiting

SHARE = 0.25  # of the budget, kept for confirmation
ROUNDS = 3  # the fewest that a study aims for
_FEWEST_ROUNDS = 2  # for a finalist that is beaten by then
MOST_ROUNDS = 15
_SHARP = 0.02  # intervals this tight settle the answer

Repeats = dict[Candidate, list[Trial]]


class Bench(Protocol):
    """This is all that the search needs of a study, so a simulation can stand in for one."""

    trials: list[Trial]

    def measure(self, candidate: Candidate, phase: Phase, give_up_below: float | None = None) -> Trial: ...

    def remaining(self) -> float:
        """Return the seconds that may still be spent on trials."""

    def expected_seconds(self, candidate: Candidate) -> float: ...

    def allows(self, trial: Trial) -> bool:
        """Tell whether a trial that succeeded is within the user's limits, and mixes well enough to train on."""

    def cost(self, candidate: Candidate) -> tuple[float, ...]:
        """Return a key that sorts the simpler and cheaper candidates first."""


def is_fed(trial: Trial) -> bool:
    """Tell whether the training step hardly ever waited for a batch in this trial."""
    return trial.rankable and trial.metrics.get(Metric.UTILISATION, 0) >= FED


def affordable(bench: Bench, by_priority: Sequence[Candidate]) -> list[Candidate]:
    """Pick as many finalists as the time allows."""
    chosen: list[Candidate] = []
    for candidate in by_priority:
        if len(chosen) < 2 or seconds_needed(bench, [*chosen, candidate]) <= bench.remaining():
            chosen.append(candidate)
    return chosen


def seconds_needed(bench: Bench, finalists: Sequence[Candidate]) -> float:
    """Estimate the least time for these finalists."""
    seconds = list(map(bench.expected_seconds, finalists))
    rounds = _FEWEST_ROUNDS * sum(seconds) + (ROUNDS - _FEWEST_ROUNDS) * sum(seconds[:2])
    return rounds + audit_seconds(bench, finalists)


def audit_seconds(bench: Bench, candidates: Sequence[Candidate]) -> float:
    """Estimate the time that it takes to audit these, as a finalist's first repeat does."""
    audited = [trial for trial in bench.trials if Metric.AUDIT in trial.metrics]
    own = {trial.candidate: trial.metrics[Metric.AUDIT] for trial in audited}
    of_library = {trial.library: trial.metrics[Metric.AUDIT] for trial in audited}
    return sum(own.get(candidate, of_library.get(candidate.library, 0.0)) for candidate in candidates)


def at_batch_size(size: int, fits: Callable[[Candidate], bool], candidate: Candidate) -> Candidate:
    """Return the same settings at this batch size, or the candidate as it is if those cannot run."""
    changed = candidate.changed(batch_size=size)
    return changed if fits(changed) else candidate


def gains_by_its_batch_size(candidate: Candidate, usual_size: int, trials: Sequence[Trial]) -> bool:
    """Tell whether interleaved repeats show that the candidate beats its own settings at the usual batch size."""
    done = repeats(trials)
    rates = {own: [t.rate for t in done.get(own, [])] for own in (candidate, candidate.changed(batch_size=usual_size))}
    return min(map(len, rates.values())) > 1 and tied_with_fastest(rates) == [candidate]


def first_of_each(ranking: Sequence[Candidate], group: Callable[[Candidate], object]) -> list[Candidate]:
    firsts: dict[object, Candidate] = {}
    for candidate in ranking:
        firsts.setdefault(group(candidate), candidate)
    return list(firsts.values())


def confirm(bench: Bench, candidates: Sequence[Candidate], most_rounds: int = MOST_ROUNDS) -> None:
    """Measure in rounds until the intervals are tight or the time is up.

    As time runs short, the last candidates drop out.
    """
    running = list(candidates)
    while running := [candidate for candidate in running if candidate not in disqualified(bench.trials)]:
        done = repeats(bench.trials)
        rounds = min(len(done.get(candidate, [])) for candidate in running)
        if rounds >= most_rounds or (rounds > ROUNDS and all(_is_sharp(done[candidate]) for candidate in running)):
            return
        if rounds >= _FEWEST_ROUNDS:  # the beaten have their interval; the time goes to those that can still win
            open_race = tied_with_fastest({candidate: [t.rate for t in done[candidate]] for candidate in running})
            running = [candidate for candidate in running if candidate in (*running[:2], *open_race)]
        due = [candidate for candidate in running if len(done.get(candidate, [])) == rounds]
        if sum(map(bench.expected_seconds, due)) * _room_needed(rounds) > bench.remaining():
            if len(running) <= 2:
                return
            running.pop()
            continue
        for candidate in back_and_forth(due, rounds):
            bench.measure(candidate, "confirm")


def _room_needed(rounds_done: int) -> float:
    """Return how many rounds' worth of time must be left to begin the next round.

    One repeat gives no interval, so the first two rounds go together, and may run a little over.
    """
    if rounds_done == 0:
        return 1.6
    return 0.5 if rounds_done == 1 else 1


def back_and_forth(candidates: list[Candidate], round: int) -> list[Candidate]:
    """Reverse the order in every other round, so that a steady drift favours no candidate."""
    return candidates[::-1] if round % 2 else candidates


def repeats(trials: Sequence[Trial]) -> Repeats:
    """Group the usable trials of the confirmation by candidate."""
    found: Repeats = {}
    for trial in trials:
        if trial.phase == "confirm" and trial.rankable:
            found.setdefault(trial.candidate, []).append(trial)
    return found


def disqualified(trials: Sequence[Trial]) -> set[Candidate]:
    """Find the candidates that a failure rules out.

    In a repeat of what has worked, one crash or timeout may be the machine's fault. A failed audit never is.
    """
    failures = [trial for trial in trials if trial.status != "ok" and not trial.disturbed]
    counts = Counter(trial.candidate for trial in failures)
    proven = {trial.candidate for trial in trials if trial.status == "ok"} if failures else set()

    def is_excused(trial: Trial) -> bool:
        is_a_repeat = trial.phase == "confirm" or (trial.phase == "sweep" and trial.candidate in proven)
        return is_a_repeat and trial.status in ("failed", "timeout") and counts[trial.candidate] == 1

    return {trial.candidate for trial in failures if not is_excused(trial)}


def _is_sharp(trials: Sequence[Trial]) -> bool:
    interval = stats.interval([trial.rate for trial in trials])
    return interval is not None and interval[1] / interval[0] < 1 + 2 * _SHARP


def tied_with_fastest(rates: dict[Candidate, list[float]], peers: Sequence[list[float]] = ()) -> list[Candidate]:
    """Find the candidates that the repeats cannot tell from the fastest.

    Each pair is compared over the rounds that both ran. `peers` are the rates of others, which tell more of the noise.
    """
    rounds = min(map(len, rates.values()))
    factor = stats.least_difference(np.array([repeated[:rounds] for repeated in rates.values()]).T.tolist())

    def beats(one: Candidate, other: Candidate) -> bool:
        both = min(len(rates[one]), len(rates[other]))
        needed = max(factor ** np.sqrt(rounds / both), 1 + stats.NEGLIGIBLE)
        lead = stats.centre(rates[one][:both]) / stats.centre(rates[other][:both])
        return bool(lead > needed or (lead > 1 + stats.NEGLIGIBLE and apart(one, other)))

    def apart(one: Candidate, other: Candidate) -> bool:
        """Few rounds leave the paired test nearly blind, where each round or the intervals may be far apart."""
        if all(ours > stats.BUSY_NOISE * theirs for ours, theirs in zip(rates[one], rates[other], strict=False)):
            return True
        upper, lower = (
            stats.interval(rates[side], [*peers, *(rates[peer] for peer in rates if peer != side)])
            for side in (one, other)
        )
        return bool(upper and lower and upper[0] > lower[1])

    unbeaten = [candidate for candidate in rates if not any(beats(other, candidate) for other in rates)]
    return unbeaten or [max(rates, key=lambda candidate: stats.centre(rates[candidate]))]


def choose(
    measured: Repeats, cost: Callable[[Candidate], tuple[float, ...]], peers: Sequence[list[float]] = ()
) -> tuple[Candidate, list[Candidate]]:
    """Return the cheapest of the candidates that are as good as any, and the others of them."""
    fed = [
        candidate
        for candidate, trials in measured.items()
        if np.mean([trial.metrics.get(Metric.UTILISATION, 0) for trial in trials]) >= FED
    ]
    rates = {candidate: [trial.rate for trial in trials] for candidate, trials in measured.items()}
    tied = tied_with_fastest(rates, peers)
    # A change needs a gain beyond the noise, so just missing the line of being fed is no reason for one.
    equals = list(dict.fromkeys([*fed, *tied]))
    winner = min(equals, key=lambda candidate: (cost(candidate), -stats.centre(rates[candidate])))
    return winner, [candidate for candidate in equals if candidate != winner]

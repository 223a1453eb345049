"""Runs the trials beside the search, which show what each `--accept` would gain."""

from collections.abc import Iterator
from itertools import chain, zip_longest

from suite.catalog.knobs import BATCH_SIZE
from suite.search.space import Space
from suite.study.study import Study
from suite.values import conditions, stats
from suite.values.spec import Candidate
from suite.values.trial import Trial

_WORTH_REPEATING = 1.1  # times the leader's rate. The finalists' few repeats would not show less


def measure(study: Study, spaces: list[Space], ranking: list[Candidate], reserve: float) -> list[Candidate]:
    """Try each condition near the leader.

    Return the fastest candidate under each, if it beat the leader.
    """
    if not ranking:
        return []
    by_condition: dict[str, list[Candidate]] = {}
    for candidate in _near_the_leader(study, spaces, ranking):
        by_condition.setdefault(study.conditions(candidate)[0], []).append(candidate)
    for candidate in filter(None, chain(*zip_longest(*by_condition.values()))):  # each condition gets its first turn
        is_new = all(trial.candidate != candidate for trial in study.trials)
        if is_new and study.remaining() - study.expected_seconds(candidate) > reserve:
            study.measure(candidate, "search")
    searched = [trial for trial in study.trials if trial.phase == "search" and trial.rankable and study.is_sound(trial)]
    fastest = {tuple(study.conditions(trial.candidate)): trial for trial in sorted(searched, key=_rate)}
    leaders = [trial for trial in study.trials if trial.rankable and trial.candidate == ranking[0]]
    leaders = leaders or [trial for met, trial in fastest.items() if not met]
    to_beat = stats.centre(list(map(_rate, leaders))) * _WORTH_REPEATING if leaders else 0.0
    gaining = [trial for met, trial in fastest.items() if met and trial.rate > to_beat]
    return [trial.candidate for trial in sorted(gaining, key=_rate, reverse=True)]


def _rate(trial: Trial) -> float:
    return trial.rate


def _near_the_leader(study: Study, spaces: list[Space], ranking: list[Candidate]) -> Iterator[Candidate]:
    """Yield, for each knob and each library, the likeliest change that rests on exactly one condition."""

    def is_worth_a_trial(space: Space, candidate: Candidate) -> bool:
        return len(study.conditions(candidate)) == 1 and space.can_run(candidate)

    varied: set[str] = set()
    for space in sorted(spaces, key=lambda space: space.library.name != ranking[0].library):
        near = space.candidate(ranking[0].settings)
        if is_worth_a_trial(space, near):  # the library itself is the change
            yield near
        # A knob may act only with workers, or only on files, so the leader's runners-up are places to start too.
        origins = [near, *(candidate for candidate in ranking if candidate.library == near.library)]
        for name in [name for name in space.axes if name not in varied]:
            values = _batch_sizes(study, space) if name == BATCH_SIZE.name else space.axes[name]
            changes = (
                space.candidate(origin.settings | {name: value})
                for origin in origins
                if not study.conditions(origin)
                for value in values
            )
            if change := next((change for change in changes if is_worth_a_trial(space, change)), None):
                varied.add(name)
                yield change


def _batch_sizes(study: Study, space: Space) -> list[int]:
    """List the other batch sizes that have been tried, the most promising first, or else the next larger one."""
    tried = [trial for trial in study.trials if conditions.BATCH_SIZE in study.conditions(trial.candidate)]
    larger = sorted(int(size) for size in space.axes[BATCH_SIZE.name] if int(size) > study.data.baseline.batch_size)
    return [trial.candidate.batch_size for trial in sorted(tried, key=_rate, reverse=True)] or larger[:1]

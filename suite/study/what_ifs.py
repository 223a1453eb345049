"""Runs the trials beside the search, which show what each `--accept` would gain, and plain PyTorch's best."""

from collections.abc import Iterator
from itertools import chain, zip_longest

from suite.catalog.knobs import BATCH_SIZE, PERSISTENT, PIN_MEMORY, WORKERS
from suite.report import pasting
from suite.search.space import Space
from suite.study.study import Study
from suite.values import conditions, stats
from suite.values.spec import Candidate
from suite.values.trial import Trial


def measure(study: Study, spaces: list[Space], ranking: list[Candidate], reserve: float) -> list[Candidate]:
    """Try each condition near the leader.

    Return the fastest candidate under each, if it beat all that need no condition.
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
    sound = sorted((trial for trial in study.trials if trial.rankable and study.is_sound(trial)), key=_rate)
    fastest = {tuple(study.conditions(trial.candidate)): trial for trial in sound}
    to_beat = fastest[()].rate * (1 + stats.NEGLIGIBLE) if () in fastest else 0.0
    return [trial.candidate for trial in sorted(fastest.values(), key=_rate, reverse=True) if trial.rate > to_beat]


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
            values = _batch_sizes(study) if name == BATCH_SIZE.name else space.axes[name]
            changes = (
                space.candidate(origin.settings | {name: value})
                for origin in origins
                if not study.conditions(origin)
                for value in values
            )
            if change := next((change for change in changes if is_worth_a_trial(space, change)), None):
                varied.add(name)
                yield change


def _batch_sizes(study: Study) -> list[int]:
    """List the batch sizes that the search has tried apart from the baseline's, the most promising first."""
    tried = [trial for trial in study.trials if conditions.BATCH_SIZE in study.conditions(trial.candidate)]
    return [trial.candidate.batch_size for trial in sorted(tried, key=_rate, reverse=True)]


def plain_pytorch(study: Study, spaces: list[Space], ranking: list[Candidate], reserve: float) -> list[Candidate]:
    """Tune the user's loader by its arguments alone, which the search neglects while a faster pipeline leads."""
    space = next((space for space in spaces if space.library.name == study.data.baseline.library), None)
    if not (space and ranking and study.is_plain_pytorch(study.data.baseline)):
        return []
    plain_settings = study.data.baseline.settings | pasting.plain_values() | {PERSISTENT.name: False}
    persistent = space.candidate(plain_settings | {WORKERS.name: 1, PERSISTENT.name: True})
    plain_settings[PERSISTENT.name] = not study.conditions(persistent)
    cpus, first_guess = study.data.share.cpus, space.candidate({}).workers
    counts = dict.fromkeys([first_guess, ranking[0].workers, cpus, 2 * cpus])
    for workers in () if study.is_plain_pytorch(ranking[0]) else counts:
        candidate = space.candidate(
            plain_settings | {WORKERS.name: workers, PIN_MEMORY.name: bool(study.data.machine.gpus)}
        )
        is_new = all(trial.candidate != candidate for trial in study.trials)
        if is_new and space.fits(candidate) and study.remaining() - study.expected_seconds(candidate) > reserve:
            study.measure(candidate, "search")
    sound = [trial for trial in study.trials if trial.rankable and study.allows(trial)]
    plain = [trial for trial in sound if study.is_plain_pytorch(trial.candidate)]
    return [max(plain, key=lambda trial: trial.rate).candidate] if plain else []

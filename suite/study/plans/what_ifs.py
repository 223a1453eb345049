"""Trials beside the search: what a setting that is safe only on a condition would gain, and plain PyTorch's best."""

from suite.loading.knobs import METHOD, PERSISTENT, PIN_MEMORY, WORKERS
from suite.report import pasting
from suite.search.space import Space
from suite.study.measuring.study import Study
from suite.values import stats
from suite.values.spec import Candidate, Settings

_CHANGES: list[Settings] = [{PERSISTENT.name: True}, {METHOD.name: METHOD.default}]


def measure(study: Study, spaces: list[Space], ranking: list[Candidate], reserve: float) -> list[Candidate]:
    """One trial for each condition. Gives those that were faster than anything without one."""
    if not ranking:
        return []
    best = max(trial.rate for trial in study.trials if trial.rankable and study.allows(trial))
    with_workers = next((candidate for candidate in ranking if candidate.workers), ranking[0])
    chosen: dict[str, Candidate] = {}
    for space in spaces:
        for change in _CHANGES:
            candidate = space.candidate(with_workers.settings | change)
            conditions = study.conditions(candidate)
            if len(conditions) == 1 and study.limits.fits(space.library, candidate):
                chosen.setdefault(conditions[0], candidate)
    for candidate in chosen.values():
        is_new = all(trial.candidate != candidate for trial in study.trials)
        if is_new and study.remaining() - study.expected_seconds(candidate) > reserve:
            study.measure(candidate, "search")
    measured = [trial for trial in study.trials if trial.rankable and trial.candidate in chosen.values()]
    return [trial.candidate for trial in measured if trial.rate > best * (1 + stats.NEGLIGIBLE)]


def plain_pytorch(study: Study, spaces: list[Space], ranking: list[Candidate], reserve: float) -> list[Candidate]:
    """Where one of our own paths leads, the search has had no reason to tune the user's loader as it is."""
    space = next((space for space in spaces if space.library.name == study.data.baseline.library), None)
    if not (space and ranking and study.is_plain_pytorch(study.data.baseline)):
        return []
    plain_settings = study.data.baseline.settings | pasting.plain_values() | {PERSISTENT.name: False}
    plain_settings |= {
        PERSISTENT.name: not study.conditions(
            space.candidate(plain_settings | {WORKERS.name: 1, PERSISTENT.name: True})
        )
    }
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

"""Measures what the leader would gain from a setting that is safe only on a condition."""

from suite.loading.knobs import METHOD, PERSISTENT
from suite.search.space import Space
from suite.study.study import Study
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

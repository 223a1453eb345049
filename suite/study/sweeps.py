"""Picks the pipelines that a study sweeps, and the finalists that follow from the sweeps."""

from dataclasses import replace
from functools import partial

from suite.catalog.knobs import CACHE, MAIN, PERSISTENT, PIN_MEMORY, WORKERS
from suite.report.plain import is_plain
from suite.search import confirm
from suite.search.explore import Explorer
from suite.search.space import Space
from suite.search.sweep import NEAR
from suite.search.sweeper import Pipeline, Sweeper
from suite.study.diagnosis import restart_share
from suite.study.study import Study
from suite.values.spec import Candidate


def _at_own_size(study: Study, explorer: Explorer, candidates: list[Candidate]) -> list[Candidate]:
    """Put each candidate at the baseline's batch size. Only a sweep or the repeats may show that another gains."""
    resized = partial(confirm.at_batch_size, study.data.baseline.batch_size, explorer.fits)
    return list(dict.fromkeys(map(resized, candidates)))


def pipelines(study: Study, spaces: list[Space], explorer: Explorer) -> list[Pipeline]:
    """List the plain DataLoader with the user's own code, the leader, and then each other library's best."""
    by_name = {space.library.name: space for space in spaces}
    ranking = _at_own_size(study, explorer, [*sorted(explorer.fed(), key=study.cost)[:1], *explorer.ranking()])
    bests = confirm.first_of_each(ranking, lambda candidate: candidate.library)
    found = [Pipeline(by_name[best.library], best, comes_first=best == ranking[0]) for best in bests]
    baseline = study.data.baseline
    if baseline.library not in by_name or baseline in confirm.disqualified(study.trials):
        return found
    space = _plain_space(study, by_name[baseline.library])
    guesses = [space.candidate(tried.settings) for tried in ranking[:1] if is_plain(tried)]
    guesses += [space.candidate({}), space.candidate(baseline.settings)]
    start = next((guess for guess in guesses if space.fits(guess)), None)
    if start is None:
        return found
    plain = Pipeline(space, start, is_plain=True, comes_first=True, own_workers=baseline.workers)
    return [plain, *(pipeline for pipeline in found if not is_plain(pipeline.start))]


def _plain_space(study: Study, space: Space) -> Space:
    """Hold all but the main knobs at the baseline's values, but let workers persist where that safely gains."""
    own, main = study.data.baseline.settings, [knob.name for knob in MAIN]
    settings = space.library.candidate(own | {WORKERS.name: 2}).settings  # some knobs act only with workers
    settings |= {knob.name: space.axes[knob.name][0] for knob in (PERSISTENT, PIN_MEMORY)}
    first = next(trial for trial in study.trials if trial.phase == "baseline" and not trial.disturbed)
    gains_little = first.candidate.workers and restart_share(first, study.data.workload.population) < NEAR
    is_unsafe = study.conditions(space.library.candidate(settings | {WORKERS.name: 1}))
    if (gains_little or is_unsafe) and PERSISTENT.name not in study.options.set:
        settings[PERSISTENT.name] = own.get(PERSISTENT.name, False)
    axes = {name: space.axes[name] if name in main else (value,) for name, value in settings.items()}
    return replace(space, axes=axes)


def ranking(study: Study, explorer: Explorer, sweeper: Sweeper) -> list[Candidate]:
    """Return the search's ranking, with what the sweeps recommend in place of the single trials that they cover."""
    ranked = []
    for candidate in _at_own_size(study, explorer, explorer.ranking()):
        swept = next((pipeline for pipeline in sweeper.pipelines if pipeline.covers(candidate)), None)
        ranked.append(sweeper.recommended(swept) if swept and swept.sweeps[0].comparison() else candidate)
    return list(dict.fromkeys(ranked))


def finalists(study: Study, explorer: Explorer, sweeper: Sweeper, promising: list[Candidate]) -> list[Candidate]:
    """List the candidates to repeat, starting with those whose figures matter most to the answer."""
    ranked, baseline = ranking(study, explorer, sweeper), study.data.baseline
    unconverted = [one for one in ranked if not study.library(one.library).needs_conversion(one.settings)]
    uncached = [one for one in unconverted if not CACHE.of(one.settings)]  # for a short job
    plain = [sweeper.recommended(pipeline) for pipeline in sweeper.pipelines if pipeline.is_plain]
    by_priority = [] if baseline in confirm.disqualified(study.trials) else [baseline]
    by_priority += _at_own_size(study, explorer, sorted(explorer.fed(), key=study.cost)[:2])
    by_priority += [*ranked[:1], *unconverted[:1], *uncached[:1], *plain]
    leaders = sweeper.pipeline_of(ranked[0]) if ranked else None
    if leaders and leaders.sweeps[1].comparison():
        by_priority += sweeper.promising(leaders)
    else:  # the leader may bring another batch size, if it beats itself at the baseline's
        by_priority += [one for one in explorer.ranking()[:1] if one.batch_size != baseline.batch_size]
    by_priority += [*promising, *confirm.first_of_each(ranked, lambda one: (one.library, one.storage))]
    if not (leaders and leaders.sweeps[0].comparison()):  # then one trial is all that put the leader first
        by_priority += ranked[1:4]
    return list(dict.fromkeys(by_priority))

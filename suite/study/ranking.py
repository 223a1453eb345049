"""Turns trials into the leaderboard, and picks its winner."""

import statistics
from dataclasses import dataclass

from suite.catalog.knobs import BATCH_SIZE
from suite.report.plain import is_plain
from suite.search import confirm
from suite.search.confirm import Repeats
from suite.study import payback
from suite.study.diagnosis import restart_share
from suite.study.study import Study
from suite.values import conditions, stats
from suite.values.metrics import Metric
from suite.values.result import Row, comparable
from suite.values.spec import Candidate
from suite.values.trial import Trial


@dataclass
class Ranking:
    leaderboard: list[Row]
    best: Row | None
    baseline: Row | None
    by_batch_size: list[Row]
    swept_plain: Row | None


def rank(study: Study) -> Ranking:
    measured = _measurements(study.trials)
    rows = {candidate: _row(candidate, measured, study) for candidate in measured}
    best = _crown(rows, measured, study)
    fastest_first = sorted(rows.values(), key=lambda row: -row.rate)
    for row in fastest_first:
        if best and row.conditions:
            row.gain, row.gain_ci95 = _gain(row, best, measured, study)
    shown = _worth_showing(fastest_first, study) if study.command.recommends else fastest_first
    ranked = comparable(shown)
    return Ranking(
        leaderboard=sorted(shown, key=lambda row: row not in ranked),
        best=best,
        baseline=rows.get(study.data.baseline) or _failed_baseline(study.trials),
        by_batch_size=_by_batch_size(comparable(fastest_first), best, study),
        swept_plain=_swept_plain(ranked, study),
    )


def _crown(rows: dict[Candidate, Row], measured: Repeats, study: Study) -> Row | None:
    """Pick the winner, and mark the rows that tie with it."""
    allowed = [row for row in rows.values() if row.allowed]
    if study.command.recommends:
        allowed = [row for row in allowed if _suits_the_options(row.candidate, study)] or allowed
        allowed = [row for row in allowed if _has_a_proven_batch_size(row.candidate, study)] or allowed
        late = payback.too_late(study, allowed)
        allowed = [row for row in allowed if row.candidate not in late]
    if not allowed:
        return None
    rivals = {row.candidate: measured[row.candidate] for row in comparable(allowed)}
    peers = [row.rates for candidate, row in rows.items() if candidate not in rivals]  # as in the rows' own intervals
    winner, equals = confirm.choose(rivals, study.cost, peers)
    tied = [winner, *equals]
    if not confirm.is_fed(rows[winner]):  # a sweep has more rounds than the repeats, and may tell apart what they tie
        winner = next((equal for equal in equals if _is_swept_faster(equal, winner, study)), winner)
    for candidate in tied:
        rows[candidate].role = "winner" if candidate == winner else "tie"
    return rows[winner]


def _is_swept_faster(one: Candidate, other: Candidate, study: Study) -> bool:
    interval = study.sweeper.ratio(one, other) if study.sweeper else None
    return interval is not None and interval[0] > 1 + stats.NEGLIGIBLE


def _has_a_proven_batch_size(candidate: Candidate, study: Study) -> bool:
    """Tell whether it has the baseline's batch size or one that was shown to gain. Noise is no reason for another."""
    size, sweeper = study.data.baseline.batch_size, study.sweeper
    was_chosen = sweeper is not None and candidate in map(sweeper.recommended, sweeper.pipelines)
    return candidate.batch_size == size or was_chosen or confirm.gains_by_its_batch_size(candidate, size, study.trials)


def _gain(row: Row, winner: Row, measured: Repeats, study: Study) -> tuple[float | None, list[float] | None]:
    """Return a row's rate over the winner's, with its interval, if the two have run in the same rounds."""
    if interval := _paired_interval(row.candidate, winner.candidate, measured):
        return row.rate / winner.rate, interval
    interval = study.sweeper.ratio(row.candidate, winner.candidate) if study.sweeper else None
    return (stats.centre(interval), interval) if interval else (None, None)


def _paired_interval(one: Candidate, other: Candidate, measured: Repeats) -> list[float] | None:
    rates = {candidate: [trial.rate for trial in trials] for candidate, trials in measured.items()}
    peers = [own for candidate, own in rates.items() if candidate not in (one, other)]
    return stats.paired_interval(rates[one], rates[other], peers)


def _worth_showing(rows: list[Row], study: Study) -> list[Row]:
    """Keep the finalists, and the best for each library, kind of storage and condition."""
    by_evidence = sorted(rows, key=lambda row: (row.gain is not None, row.gain or row.rate))
    if_accepted = {tuple(row.conditions): row for row in by_evidence if row.conditions}
    shown = [row for row in rows if row.phase == "confirm" or row.role == "winner" or row.is_baseline]
    shown += [row for row in if_accepted.values() if row not in shown]
    covered = {(row.library, row.candidate.storage) for row in shown if row.allowed and not row.is_baseline}
    for row in sorted(rows, key=lambda row: not row.allowed):
        if (row.library, row.candidate.storage) not in covered and not row.is_baseline:
            covered.add((row.library, row.candidate.storage))
            shown += [] if row in shown else [row]
    return sorted(shown, key=lambda row: -row.rate)


def _by_batch_size(rows: list[Row], best: Row | None, study: Study) -> list[Row]:
    """List a row for each batch size, all from the same rounds: those of the winner's sweep, or of the repeats."""
    pipeline = study.sweeper.pipeline_of(best.candidate) if study.sweeper and best else None
    for sweep in pipeline.sweeps if pipeline else ():
        if sweep.knob == BATCH_SIZE.name and (found := sweep.comparison()):
            by_size = zip(sweep.groups()[0], zip(*sweep.rounds(), strict=True), found.rates, strict=True)
            return [_swept_row(trial, list(rates), rate, study) for trial, rates, rate in by_size]
    fastest: dict[int, Row] = {}
    for row in sorted(rows, key=lambda row: row.role != "winner"):
        is_asked_for = row is best or not study.command.recommends or _suits_the_options(row.candidate, study)
        if is_asked_for and (row.allowed or row.conditions == [conditions.BATCH_SIZE]):
            fastest.setdefault(row.candidate.batch_size, row)
    return [fastest[size] for size in sorted(fastest)]


def _swept_plain(ranked: list[Row], study: Study) -> Row | None:
    """Return the plain DataLoader with the workers that its sweep has shown to gain, if no finalist stands for it."""
    sweeper, own = study.sweeper, study.data.baseline.workers
    if sweeper is None or any(is_plain(row.candidate) and row.allowed and not row.is_baseline for row in ranked):
        return None
    pipeline = next((pipeline for pipeline in sweeper.pipelines if pipeline.is_plain and pipeline.sweeps), None)
    if pipeline is None:
        return None
    sweep, workers = pipeline.sweeps[0], sweeper.recommended(pipeline).workers
    found = sweep.comparison()
    if found is None or not {own, workers} <= set(sweep.values):
        return None
    chosen = sweep.values.index(workers)
    interval = found.interval(chosen, sweep.values.index(own))
    row = _swept_row(sweep.groups()[0][chosen], [rates[chosen] for rates in sweep.rounds()], found.rates[chosen], study)
    row.speedup, row.speedup_ci95 = stats.centre(interval), interval
    return row if row.allowed and interval[0] > 1 + stats.NEGLIGIBLE else None


def _swept_row(trial: Trial, rates: list[float], rate: float, study: Study) -> Row:
    row = Row(
        **vars(trial.brief()), rates=rates, allowed=study.allows(trial), conditions=study.conditions(trial.candidate)
    )
    row.samples_per_s, row.ci95, row.repeats = rate, stats.with_method_error(stats.interval(rates)), len(rates)
    return row


def _failed_baseline(trials: list[Trial]) -> Row | None:
    return next((Row(**vars(trial), is_baseline=True) for trial in trials if trial.phase == "baseline"), None)


def _measurements(trials: list[Trial]) -> Repeats:
    """Group the trials by candidate.

    A finalist keeps only its repeats, as its search trial was partly luck. Any other setting keeps its first.
    """
    found: Repeats = {}
    for trial in trials:
        if trial.rankable and trial.phase != "confirm" and (trial.phase == "bench" or trial.candidate not in found):
            found.setdefault(trial.candidate, []).append(trial)
    found |= confirm.repeats(trials)
    excluded = confirm.disqualified(trials)
    return {candidate: repeats for candidate, repeats in found.items() if candidate not in excluded}


def _suits_the_options(candidate: Candidate, study: Study) -> bool:
    """Tell whether the options leave room for it. The baseline and the plain DataLoader are measured in any case."""
    if candidate != study.data.baseline and not is_plain(candidate):
        return True
    knobs = study.data.torch.knobs
    for name, value in candidate.settings.items():
        if name in study.options.set and value not in map(knobs[name].parse, study.options.set[name]):
            return False
    return candidate.library in study.libraries


def _row(candidate: Candidate, measured: Repeats, study: Study) -> Row:
    trials = measured[candidate]
    rates = [trial.rate for trial in trials]
    peers = [[trial.rate for trial in others] for others in measured.values() if others is not trials]
    middle = sorted(trials, key=lambda trial: trial.rate)[len(trials) // 2]
    row = Row(**vars(middle.brief()), rates=rates, allowed=all(map(study.allows, trials)))
    row.samples_per_s, row.ci95, row.repeats = stats.centre(rates), stats.interval(rates, peers), len(trials)
    if all(map(study.is_sound, trials)):
        row.conditions = study.conditions(candidate)
    audited = (trial for trial in study.trials if trial.candidate == candidate and Metric.PIXEL_CHECK in trial.metrics)
    row.metrics = next((trial.metrics for trial in audited), {}) | {
        name: statistics.median(trial.metrics[name] for trial in trials if name in trial.metrics)
        for name in sorted({name for trial in trials for name in trial.metrics})
    }
    if not study.options.epochs:  # whole epochs are no prediction
        row.ci95 = stats.with_method_error(row.ci95, restart_share(row, study.data.workload.population))
    row.is_baseline = candidate == study.data.baseline
    baseline = measured.get(study.data.baseline, [])
    if baseline and (len(baseline) > 1) == (len(trials) > 1):  # a single trial does not compare with repeats
        row.speedup = row.rate / stats.centre([trial.rate for trial in baseline])
        row.speedup_ci95 = None if row.is_baseline else _paired_interval(candidate, study.data.baseline, measured)
    return row

"""Turns trials into the leaderboard, and picks its winner."""

import statistics
from dataclasses import dataclass

from suite.search import confirm
from suite.search.confirm import Repeats
from suite.study import payback
from suite.study.diagnosis import restart_share
from suite.study.study import Study
from suite.values import conditions, stats
from suite.values.result import Row
from suite.values.spec import Candidate
from suite.values.trial import Trial


@dataclass
class Ranking:
    leaderboard: list[Row]
    best: Row | None
    baseline: Row | None
    by_batch_size: list[Row]


def rank(study: Study) -> Ranking:
    baseline, measured = study.data.baseline, _measurements(study.trials)
    rows = {candidate: _row(candidate, measured, study) for candidate in measured}
    allowed = {candidate: measured[candidate] for candidate, row in rows.items() if row.allowed}
    # The baseline is always measured, but wins only where the options leave room for it.
    if study.command.recommends and len(allowed) > 1 and not _may_win(study, baseline):
        allowed.pop(baseline, None)
    if study.command.recommends:
        allowed = _without_unproven_batch_sizes(allowed, study)
        for candidate in payback.too_late(study, [rows[candidate] for candidate in allowed]):
            del allowed[candidate]
    best = None
    if allowed:
        winner, equals = confirm.choose(_best_evidenced(allowed), study.cost)
        best = rows[winner]
        best.role = "winner"
        for candidate in equals:
            rows[candidate].role = "tie"
    fastest_first = sorted(rows.values(), key=lambda row: -row.rate)
    return Ranking(
        leaderboard=_worth_showing(fastest_first, study) if study.command.recommends else fastest_first,
        best=best,
        baseline=rows.get(baseline) or _failed_baseline(study.trials),
        by_batch_size=_by_batch_size([row for row in fastest_first if _is_best_for_a_size(row, study)]),
    )


def _without_unproven_batch_sizes(allowed: Repeats, study: Study) -> Repeats:
    """Drop other batch sizes that were not shown to gain. They change training, so noise is no reason for one."""
    size = study.data.baseline.batch_size
    shown = {
        candidate: trials
        for candidate, trials in allowed.items()
        if candidate.batch_size == size or confirm.gains_by_its_batch_size(candidate, size, study.trials)
    }
    return shown or allowed


def _is_best_for_a_size(row: Row, study: Study) -> bool:
    if row.is_baseline and study.command.recommends and not _may_win(study, row.candidate):
        return row.role == "winner"
    return row.allowed or row.conditions == [conditions.BATCH_SIZE]


def _best_evidenced(allowed: Repeats) -> Repeats:
    repeated = {candidate: trials for candidate, trials in allowed.items() if len(trials) > 1}
    interleaved = {candidate: trials for candidate, trials in allowed.items() if trials[0].phase == "confirm"}
    return repeated or interleaved or allowed


def _worth_showing(rows: list[Row], study: Study) -> list[Row]:
    """Keep the finalists, plain PyTorch's best, and the best for each library, kind of storage and condition."""
    if_accepted = {tuple(row.conditions): row for row in sorted(rows, key=lambda row: (row.repeats > 1, row.rate))}
    if_accepted.pop((), None)
    shown = [row for row in rows if row.phase == "confirm" or row.role == "winner" or row.is_baseline]
    shown += [row for row in if_accepted.values() if row not in shown]
    covered = {(row.library, row.candidate.storage) for row in shown if row.allowed and not row.is_baseline}
    for row in sorted(rows, key=lambda row: not row.allowed):
        if (row.library, row.candidate.storage) not in covered and not row.is_baseline:
            covered.add((row.library, row.candidate.storage))
            shown += [] if row in shown else [row]
    plain = next((row for row in rows if row.allowed and study.is_plain_pytorch(row.candidate)), None)
    shown += [plain] if plain and plain not in shown else []
    return sorted(shown, key=lambda row: -row.rate)


def _by_batch_size(rows: list[Row]) -> list[Row]:
    best: dict[int, Row] = {}
    for row in sorted(rows, key=lambda row: row.role != "winner"):
        best.setdefault(row.candidate.batch_size, row)
    return [best[size] for size in sorted(best)]


def _failed_baseline(trials: list[Trial]) -> Row | None:
    return next((Row(**vars(trial), is_baseline=True) for trial in trials if trial.phase == "baseline"), None)


def _measurements(trials: list[Trial]) -> Repeats:
    """Group the trials by candidate. A finalist keeps only its repeats, as its search trial was partly luck."""
    found: Repeats = {}
    for trial in trials:
        if trial.rankable and trial.phase != "confirm":
            found.setdefault(trial.candidate, []).append(trial)
    found |= confirm.repeats(trials)
    excluded = confirm.disqualified(trials)
    return {candidate: repeats for candidate, repeats in found.items() if candidate not in excluded}


def _may_win(study: Study, baseline: Candidate) -> bool:
    knobs = study.data.torch.knobs
    for name, value in baseline.settings.items():
        if name in study.options.set and value not in map(knobs[name].parse, study.options.set[name]):
            return False
    return baseline.library in study.libraries


def _row(candidate: Candidate, measured: Repeats, study: Study) -> Row:
    trials = measured[candidate]
    rates = [trial.rate for trial in trials]
    peers = [[trial.rate for trial in others] for others in measured.values() if others is not trials]
    middle = sorted(trials, key=lambda trial: trial.rate)[len(trials) // 2]
    row = Row(**vars(middle.brief()), rates=rates, allowed=all(map(study.allows, trials)))
    row.samples_per_s, row.ci95, row.repeats = stats.centre(rates), stats.interval(rates, peers), len(trials)
    if all(map(study.is_sound, trials)):
        row.conditions = study.conditions(candidate)
    row.metrics = {
        name: statistics.median(trial.metrics[name] for trial in trials if name in trial.metrics)
        for name in sorted({name for trial in trials for name in trial.metrics})
    }
    if not study.options.epochs:  # whole epochs are no prediction
        row.ci95 = stats.with_method_error(row.ci95, restart_share(row, study.data.workload.population))
    row.is_baseline = candidate == study.data.baseline
    if baseline := [trial.rate for trial in measured.get(study.data.baseline, [])]:
        row.speedup = row.rate / stats.centre(baseline)
        row.speedup_ci95 = None if row.is_baseline else stats.ratio_interval(rates, baseline)
    return row

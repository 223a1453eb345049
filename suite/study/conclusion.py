"""Puts together the result of a study, with the warnings that follow from it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from suite.catalog import steps
from suite.catalog.knobs import CACHE, DECODED, DEVICE
from suite.report import verdict
from suite.runner import environments
from suite.search import confirm
from suite.study import diagnosis, payback, policy, ranking
from suite.study.study import Study
from suite.system.redact import without_secrets
from suite.tracking import runs, ui
from suite.values import evidence, stats, units
from suite.values.metrics import Metric, Trace
from suite.values.notices import Notice, notice
from suite.values.options import Command
from suite.values.result import FleetFacts, Row, StudyResult
from suite.values.trial import Trial

_KEPT_LOG = 4000  # characters, of a trial that went wrong

_SMALL = 2000  # samples, under which a dataset may be too small to measure well
_DRIFT = 0.2  # the change in the baseline's rate that is worth a warning
_LEAST_INCREASE = 1.5  # of a budget that is advised, over the time that this study had
_GROWTH_MB_PER_S = 20
_COPIED_MB = 50  # by each worker


def conclude(study: Study, interrupted: bool, cut_off: bool = False) -> StudyResult:
    command, journal, ranked = study.command, study.log.journal, ranking.rank(study)
    diagnosis.price_formats(study.data, ranked.leaderboard)
    result = StudyResult(
        run_id=journal.run_id,
        command=command.name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        interrupted=interrupted,
        succeeded=_succeeded(command, ranked.best, study.trials) and not cut_off,
        options=without_secrets(study.options),
        machine=study.data.machine,
        versions={name: environments.version(study.library(name)) for name in ["torch", *study.libraries]},
        dataset=study.data.describe(),
        baseline=ranked.baseline,
        best=ranked.best,
        leaderboard=ranked.leaderboard,
        by_batch_size=ranked.by_batch_size,
        swept_plain=ranked.swept_plain,
        fleet=FleetFacts(study.fleet.name, study.fleet.received) if study.fleet else None,
        diagnosis=diagnosis.diagnose(
            study, ranked.best, ranked.baseline, command.recommends and not (interrupted or cut_off)
        ),
        trials=[replace(trial, log="" if trial.status == "ok" else trial.log[-_KEPT_LOG:]) for trial in study.trials],
        report=str(journal.report_file),
    )
    if best := ranked.best:
        result.level = study.route(best.candidate).level
    result.cache = payback.cache_outlook(study, best, ranked.leaderboard)
    result.nodes = study.data.workload.nodes if study.data.workload.nodes > 1 else None
    result.worker_hazards = study.data.worker_hazards()
    result.knobs = study.sweeper.effects(best.candidate if best else None) if study.sweeper else []
    if command.recommends and result.best and not interrupted:
        seconds = max(study.options.budget or 0, study.log.clock.elapsed())
        result.settling_budget = _settling_budget(study, result.best, result.leaderboard, seconds)
    result.settling_budget, left_undone = study.shortfall.with_one_budget(result.settling_budget)
    if experiment := journal.header.get("experiment_id"):
        result.link = runs.link(ui.server_for(study.log.recorder.uri), experiment, journal.run_id)
    result.warnings = [*study.log.notices, *left_undone, *study.data.notices, *warnings_about(result)]
    result.verdict, result.seconds = verdict.of(result), study.log.clock.elapsed()
    return result


def _settling_budget(study: Study, best: Row, rows: list[Row], seconds: float) -> float | None:
    """Estimate the budget that would settle an open verdict. Only the winner and one rival need more repeats."""
    rounds = evidence.settling_rounds(best, rows, confirm.MOST_ROUNDS)
    if rounds is None:
        return None
    rival = evidence.contender(best, rows) or best
    pair = study.expected_seconds(best.candidate) + study.expected_seconds(rival.candidate)
    return max(_LEAST_INCREASE * seconds, rounds * pair / confirm.SHARE)


def _succeeded(command: Command, best: Row | None, trials: list[Trial]) -> bool:
    if command.recommends:
        return best is not None
    passed = [trial.status == "ok" for trial in trials if trial.status != "unsupported" and not trial.disturbed]
    return any(passed) and (command.is_timed or all(passed))


def warnings_about(result: StudyResult) -> Iterator[Notice]:
    yield from _about_data(result)
    yield from _about_trials(result.trials)
    if result.best and result.asked.recommends:
        yield from _about_winner(result, result.best)
    if result.best:
        yield from _about_memory(result, result.best)
    if result.interrupted:
        yield notice("interrupted", run_id=result.run_id)


def _about_data(result: StudyResult) -> Iterator[Notice]:
    dataset = result.dataset
    if dataset.skipped:
        yield notice("skipped-files", count=len(dataset.skipped), **dataset.skipped[0])
    if result.best and 0 < dataset.samples < min(_SMALL, 4 * result.best.candidate.batch_size * result.machine.cpus):
        yield notice("small-dataset", samples=dataset.samples)
    if not Path("/proc/self").exists():
        yield notice("limited-traces")


def _about_trials(trials: list[Trial]) -> Iterator[Notice]:
    if loads := [trial.metrics[Metric.OTHER_LOAD] for trial in trials if policy.is_disturbed(trial)]:
        yield notice("other-load", share=min(1, max(loads)), count=len(loads))
    if unmixed := {trial.library for trial in trials if trial.status == "ok" and not policy.mixes_well(trial)}:
        yield notice("poor-mixing", libraries=", ".join(sorted(unmixed)), floor=policy.MIXING_FLOOR)
    padded = max((trial.metrics.get(Metric.PADDED, 0) for trial in trials), default=0)
    dropped = max((trial.metrics.get(Metric.DROPPED, 0) for trial in trials), default=0)
    if padded or dropped:
        yield notice("uneven-shares", padded=padded, dropped=dropped)
    traced = [trial for trial in trials if trial.device == "cuda" and trial.traces]
    if traced and not any(name.startswith("gpu_") for trial in traced for name in trial.traces):
        yield notice("gpu-traces-missing")
    if (change := _drift(trials)) > _DRIFT:
        yield notice("drift", change=change)


def _drift(trials: list[Trial]) -> float:
    """Return the share by which the baseline's rate changed between its first trial and its repeats."""
    first = next((trial for trial in trials if trial.phase == "baseline" and trial.rankable), None)
    if first is None or Metric.EMULATED_STEP in first.metrics:
        return 0.0
    repeats = [trial for trial in trials if trial.phase == "confirm" and trial.rankable]
    later = [trial.rate for trial in repeats if trial.candidate == first.candidate]
    return abs(stats.centre(later) / first.rate - 1) if later else 0.0


def _about_winner(result: StudyResult, best: Row) -> Iterator[Notice]:
    winner = best.candidate
    if best.ci95 is None and not result.interrupted:
        yield notice("unconfirmed")
    if best.metrics.get(Metric.REPEATED_DRAWS) or any(_has_repeated_draws(trial, best) for trial in result.trials):
        yield notice("repeated-draws")
    if best.rereads_downloads:
        yield notice("downloads-kept", rate=units.rate(best.metrics[Metric.FIRST_EPOCH_RATE]))
    if winner.storage == DEVICE and not steps.named(result.options.step).runs_code:
        yield notice("step-memory-unknown")
    if CACHE.of(best.settings):
        yield notice("cached")


def _about_memory(result: StudyResult, best: Row) -> Iterator[Notice]:
    winner = best.candidate
    growth = min(_memory_growth(trial) for trial in result.trials if trial.rankable and trial.candidate == winner)
    growing = next((trial for trial in [best, *result.trials] if Metric.GROWTH in trial.metrics), None)
    if growing and growing.metrics[Metric.GROWTH] > _COPIED_MB * growing.candidate.workers:
        size, workers = Metric.GROWTH.text(growing.metrics[Metric.GROWTH]), growing.candidate.workers
        projection = f"With {units.counted(workers, 'worker')}, memory will grow by about {size} over an epoch."
        yield notice("memory-growth", growth=projection)
    elif growth > _GROWTH_MB_PER_S and result.asked.recommends and winner.storage != DECODED:  # those count as read
        seen = f"The winner's memory grew by {units.size(60e6 * growth)} a minute in every repeat."
        yield notice("memory-growth", growth=seen)


def _has_repeated_draws(trial: Trial, best: Row) -> bool:
    """Tell whether a trial like the winner repeated its random draws, where the winner had no such audit of its own."""
    is_alike = trial.library == best.library and 0 < trial.candidate.workers <= best.candidate.workers
    return is_alike and bool(trial.metrics.get(Metric.REPEATED_DRAWS)) and Metric.REPEATED_DRAWS not in best.metrics


def _memory_growth(trial: Trial) -> float:
    """Return the growth in MB/s, in whichever of the trial's last two thirds grew less: buffers fill once, a leak goes
    on.
    """
    seconds = np.array(trial.traces.get("seconds", []))
    if len(seconds) < 6:
        return 0.0
    private = np.array(trial.traces[Trace.MEMORY]) - np.array(trial.traces[Trace.SHARED_MEMORY])
    first, second, third = np.array_split(np.arange(len(seconds)), 3)

    def growth(early: np.ndarray, late: np.ndarray) -> float:
        return float((private[late].min() - private[early].max()) / (seconds[late].mean() - seconds[early].mean()))

    return min(growth(first, second), growth(second, third))

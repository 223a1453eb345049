"""The result of a study."""

from dataclasses import replace
from datetime import UTC, datetime

from suite.report import verdict
from suite.runner import environments
from suite.search import effects
from suite.study.concluding import cautions, diagnosis, payback, ranking
from suite.study.measuring.study import Study
from suite.study.options import without_secrets
from suite.tracking import ui, views
from suite.values import evidence
from suite.values.options import Command
from suite.values.result import FleetFacts, Row, StudyResult
from suite.values.trial import Trial

_KEPT_LOG = 4000  # characters, of a trial that went wrong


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
    result.knobs = effects.of(study.trials)
    if command.recommends and result.best and not interrupted:
        seconds = max(study.options.budget or 0, study.log.clock.elapsed())
        result.settling_budget = evidence.settling_budget(result.best, result.leaderboard, seconds)
    result.settling_budget, left_undone = study.shortfall.with_one_budget(result.settling_budget)
    if experiment := journal.header.get("experiment_id"):
        result.link = views.link(ui.server_for(study.log.recorder.uri), experiment, journal.run_id)
    result.warnings = [*study.log.notices, *left_undone, *study.data.notices, *cautions.of(result)]
    result.verdict, result.seconds = verdict.of(result), study.log.clock.elapsed()
    return result


def _succeeded(command: Command, best: Row | None, trials: list[Trial]) -> bool:
    if command.recommends:
        return best is not None
    passed = [trial.status == "ok" for trial in trials if trial.status != "unsupported" and not trial.disturbed]
    return any(passed) and (command.is_timed or all(passed))

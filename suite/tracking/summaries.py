"""The leaderboard in MLflow: a run for each ranked setting, and below them one for each that failed."""

from typing import Any

from suite.tracking import runs, views
from suite.values import evidence, units
from suite.values.metrics import Metric
from suite.values.result import Row, StudyResult
from suite.values.spec import Candidate, Json
from suite.values.trial import Trial

_MOST_LINKS = 30  # a description holds 4,000 characters


def upload(client: Any, experiment_id: str, tags: Json, result: StudyResult) -> list[str]:
    """Gives the runs' ids."""
    run_ids, bests = [], result.library_bests()
    for standing, row in enumerate(result.ranked(), 1):
        kind = {runs.KIND: runs.SUMMARY, runs.LIBRARY_BEST: str(row in bests).lower()}
        run_ids.append(client.create_run(experiment_id, None, tags | kind, _name(row, result)).info.run_id)
        _log_row(client, run_ids[-1], row, standing, _links(experiment_id, row.candidate, result))
        for middle in (trial for trial in result.trials if trial.number == row.number):
            runs.log_series(client, run_ids[-1], middle)
        client.set_terminated(run_ids[-1])
    for standing, trial in enumerate(_failures(result), len(run_ids) + 1):
        name = f"{trial.status}: {runs.name_of(trial.candidate)}"
        run_ids.append(client.create_run(experiment_id, None, tags | {runs.KIND: runs.FAILURE}, name).info.run_id)
        notes = {"reason": trial.reason, runs.NOTE: _links(experiment_id, trial.candidate, result)}
        runs.log(client, run_ids[-1], runs.parameters(trial), notes, runs.rates(trial) | {Metric.STANDING: standing})
        client.set_terminated(run_ids[-1], "FAILED")
    return run_ids


def _log_row(client: Any, run_id: str, row: Row, standing: int, links: str) -> None:
    metrics: Json = dict.fromkeys(runs.rates(row), units.rounded_rate(row.rate, row.ci95))
    metrics[Metric.STANDING] = standing
    metrics[Metric.SPEEDUP] = row.speedup and round(row.speedup, 2)
    metrics[Metric.UTILISATION] = row.metrics.get(Metric.UTILISATION)
    interval = " to ".join(units.rate(end) for end in row.ci95) if row.ci95 else "one trial"
    note = f"{links}\n\nThe traces here are those of #{row.number}."
    tags = {"ci95": interval, "role": row.role, "repeats": row.repeats, runs.NOTE: note}
    runs.log(client, run_id, runs.parameters(row), tags, metrics)


def _name(row: Row, result: StudyResult) -> str:
    """With the marks and the rate, since the name is the one column that MLflow keeps over a reload."""
    is_winner = row.role == "winner"
    is_undecided = is_winner and bool(result.settling_budget) and evidence.is_undecided(row, result.leaderboard)
    marks = {
        "not recommended": not row.allowed,
        "tie": row.role == "tie",
        "baseline": row.is_baseline,
        "unsure": row.ci95 is None or is_undecided,
    }
    said = ", ".join(mark for mark, holds in marks.items() if holds)
    rate = f"{units.rate(units.rounded_rate(row.rate, row.ci95))}/s"
    return " ".join(filter(None, ["★" if is_winner else "", said and f"{said}:", rate, runs.name_of(row.candidate)]))


def _links(experiment_id: str, candidate: Candidate, result: StudyResult) -> str:
    """In Markdown, to each trial of this setting."""
    trials = [trial for trial in result.trials if trial.candidate == candidate][-_MOST_LINKS:]
    links = [f"[#{trial.number} {trial.phase}]({views.run_link(experiment_id, trial.run_id)})" for trial in trials]
    return f"Its trials: {' · '.join(links)}"


def _failures(result: StudyResult) -> list[Trial]:
    """The last trial of each setting that is not ranked because it failed."""
    ranked = {row.candidate for row in result.leaderboard}
    failed = [trial for trial in result.trials if trial.status not in ("ok", "unsupported") and not trial.disturbed]
    return list({trial.candidate: trial for trial in failed if trial.candidate not in ranked}.values())

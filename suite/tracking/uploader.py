"""Copies a journal to MLflow. Every step can be repeated, so an upload that was cut short is simply run again."""

from typing import Any

from suite.tracking import experiments, runs, views
from suite.tracking.journal import Journal
from suite.values.metrics import Metric
from suite.values.result import Result, Row, StudyResult
from suite.values.trial import Trial


class Uploader:
    def __init__(self, client: Any, journal: Journal) -> None:
        """Opens the parent run: the journal's, the one that `mlflow run` made, or a new one."""
        self._client, self._journal = client, journal
        header = journal.header
        run_id = header["run_id"] or _study_run(client, journal)
        run = client.get_run(run_id)
        self.experiment_id: str = run.info.experiment_id
        journal.update(run_id=run_id, experiment_id=self.experiment_id)
        client.update_run(run_id, "RUNNING", header["name"])
        # The launcher has logged its parameters already, shell-quoted, and none may be logged twice.
        params = {key: value for key, value in header["params"].items() if key not in run.data.params}
        runs.log(client, run_id, params, header["tags"] | {"suite.command": header["command"]})
        views.save(client, self.experiment_id, run_id, has_summaries=False)
        children = client.search_runs([self.experiment_id], f"tags.{runs.PARENT} = '{run_id}'", max_results=50_000)
        self._children = {child.data.tags.get("suite.trial"): child.info.run_id for child in children}
        self._summaries = [child.info.run_id for child in children if child.data.tags.get(runs.KIND) == runs.SUMMARY]

    def upload(self, trial: Trial) -> None:
        tags = self._journal.header["tags"] | {
            runs.PARENT: self._journal.run_id,
            "suite.trial": str(trial.number),
            runs.KIND: runs.TRIAL,
            "phase": trial.phase,
            "status": _status_text(trial),
        }
        if trial.reason:
            tags["reason"] = tags["mlflow.note.content"] = trial.reason[:4000]
        if str(trial.number) not in self._children:
            name = f"#{trial.number} {runs.name_of(trial.candidate)}"
            created = self._client.create_run(self.experiment_id, int(1000 * trial.started), tags, name)
            self._children[str(trial.number)] = created.info.run_id
        runs.log_trial(self._client, self._children[str(trial.number)], trial)
        trial.run_id = self._children[str(trial.number)]
        self._journal.save(trial)

    def close(self, status: str) -> None:
        journal, client = self._journal, self._client
        if journal.result_file.exists():
            result = self._result_with_run_ids()
            if isinstance(result, StudyResult) and result.leaderboard:
                self._upload_summaries(result)
            # A program that started `mlflow run` looks for the result in the run that it was given.
            for run_id in dict.fromkeys(filter(None, [journal.run_id, journal.header.get("launcher_run_id")])):
                self._upload_answer(result, run_id)
        client.set_terminated(journal.run_id, status)
        journal.update(pending=False)

    def _upload_answer(self, result: Result, run_id: str) -> None:
        journal = self._journal
        tags = {"mlflow.note.content": views.description(result.verdict, self.experiment_id, journal.run_id)}
        metrics: dict[str, float | None] = {}
        if result.best:
            tags["best.library"] = result.best.library
            metrics |= {Metric.BEST_RATE: result.best.samples_per_s, Metric.SPEEDUP: result.best.speedup}
        if result.baseline:
            metrics[Metric.BASELINE_RATE] = result.baseline.samples_per_s
        runs.log(self._client, run_id, tags=tags, metrics=metrics)
        for file in (journal.result_file, journal.report_file, journal.optuna_file):
            if file.exists():
                self._client.log_artifact(run_id, str(file))

    def _upload_summaries(self, result: StudyResult) -> None:
        while self._summaries:  # those of a study that has since been resumed
            self._client.delete_run(self._summaries.pop())
        rows, bests = result.ranked(), result.library_bests()
        stand_ins = {name: 0 if type(value) is int else "none" for row in rows for name, value in row.settings.items()}
        for rank, row in enumerate(rows, 1):
            tags = self._journal.header["tags"] | {runs.PARENT: self._journal.run_id, runs.KIND: runs.SUMMARY}
            tags[runs.LIBRARY_BEST] = str(row in bests).lower()
            name = f"{_mark(row)}{runs.name_of(row.candidate)}"
            self._summaries.append(self._client.create_run(self.experiment_id, None, tags, name).info.run_id)
            runs.log_summary(self._client, self._summaries[-1], row, rank, stand_ins)
        views.save(self._client, self.experiment_id, self._journal.run_id, has_summaries=True)

    def _result_with_run_ids(self) -> Result:
        """A result written while MLflow was away lacks them."""
        result = self._journal.result()
        result.run_id = self._journal.run_id
        for trial in filter(None, [result.best, result.baseline, *result.trials, *result.leaderboard]):
            trial.run_id = trial.run_id or self._children.get(str(trial.number), "")
        self._journal.save_result(result)
        return result


def _status_text(trial: Trial) -> str:
    if trial.stopped_early:
        return "stopped early"
    return "disturbed" if trial.disturbed else trial.status


def _mark(row: Row) -> str:
    if row.role == "winner":
        return "★ "
    if not row.allowed:
        return "not recommended: "
    return "baseline: " if row.is_baseline else ""


def _study_run(client: Any, journal: Journal) -> str:
    """The launcher's, if that is in an experiment that the user chose. Runs cannot be moved, so otherwise our own."""
    launched = journal.header.get("launcher_run_id")
    if launched and client.get_run(launched).info.experiment_id != experiments.DEFAULT_ID:
        return launched
    experiment_id, marker = experiments.for_studies(client), journal.folder.name
    earlier = client.search_runs([experiment_id], f"tags.`suite.journal` = '{marker}'")
    return (earlier[0] if earlier else client.create_run(experiment_id, tags={"suite.journal": marker})).info.run_id

"""Copies a journal to MLflow. Every step can be repeated, so an upload that was cut short is simply run again."""

import os
from typing import Any

from suite.tracking import runs
from suite.tracking.journal import Journal
from suite.values.metrics import Metric
from suite.values.result import Result
from suite.values.trial import Trial


class Uploader:
    def __init__(self, client: Any, journal: Journal) -> None:
        """Opens the parent run: the journal's, the one that `mlflow run` made, or a new one."""
        self._client, self._journal = client, journal
        header = journal.header
        run_id = header["run_id"] or header.get("launcher_run_id")
        if run_id is None:
            experiment_id = _experiment(client)
            marker = {"suite.journal": journal.folder.name}
            earlier = client.search_runs([experiment_id], f"tags.`suite.journal` = '{journal.folder.name}'")
            run_id = (earlier[0] if earlier else client.create_run(experiment_id, tags=marker)).info.run_id
        run = client.get_run(run_id)
        self.experiment_id: str = run.info.experiment_id
        journal.update(run_id=run_id, experiment_id=self.experiment_id)
        client.update_run(run_id, "RUNNING", header["name"])
        # The launcher has logged its parameters already, shell-quoted, and none may be logged twice.
        params = {key: value for key, value in header["params"].items() if key not in run.data.params}
        runs.log(client, run_id, params, header["tags"] | {"suite.command": header["command"]})
        runs.save_leaderboard_view(client, self.experiment_id, run_id)
        children = client.search_runs([self.experiment_id], f"tags.{runs.PARENT} = '{run_id}'", max_results=50_000)
        self._children = {child.data.tags.get("suite.trial"): child.info.run_id for child in children}

    def upload(self, trial: Trial) -> None:
        tags = self._journal.header["tags"] | {
            runs.PARENT: self._journal.run_id,
            "suite.trial": str(trial.number),
            "phase": trial.phase,
            "status": _status_text(trial),
        }
        if trial.reason:
            tags["reason"] = tags["mlflow.note.content"] = trial.reason[:4000]
        if str(trial.number) not in self._children:
            created = self._client.create_run(self.experiment_id, int(1000 * trial.started), tags, runs.name_of(trial))
            self._children[str(trial.number)] = created.info.run_id
        runs.log_trial(self._client, self._children[str(trial.number)], trial)
        trial.run_id = self._children[str(trial.number)]
        self._journal.save(trial)

    def close(self, status: str) -> None:
        journal, client = self._journal, self._client
        if journal.result_file.exists():
            result = self._result_with_run_ids()
            tags = {"mlflow.note.content": result.verdict}
            metrics: dict[str, float | None] = {}
            if result.best:
                tags["best.library"] = result.best.library
                metrics |= {Metric.BEST_RATE: result.best.samples_per_s, Metric.SPEEDUP: result.best.speedup}
            if result.baseline:
                metrics[Metric.BASELINE_RATE] = result.baseline.samples_per_s
            runs.log(client, journal.run_id, tags=tags, metrics=metrics)
            for file in (journal.result_file, journal.report_file):
                client.log_artifact(journal.run_id, str(file))
        client.set_terminated(journal.run_id, status)
        journal.update(pending=False)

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


def _experiment(client: Any) -> str:
    if os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return os.environ["MLFLOW_EXPERIMENT_ID"]
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or runs.EXPERIMENT
    experiment = client.get_experiment_by_name(name)
    if experiment and experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id if experiment else client.create_experiment(name)

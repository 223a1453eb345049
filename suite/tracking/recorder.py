"""Copies a journal to MLflow from one background thread, so that a slow or dead server never holds up a trial."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from itertools import product
from typing import TYPE_CHECKING, Any, TypeVar

from suite.system.redact import redact
from suite.tracking import answer, client, experiments, history, runs
from suite.tracking.journal import Journal
from suite.values import units
from suite.values.metrics import Metric
from suite.values.result import Result, StudyResult
from suite.values.spec import Json, digest
from suite.values.trial import Trial

if TYPE_CHECKING:
    from mlflow import MlflowClient

T = TypeVar("T")

# Seconds to wait for a server.
_BETWEEN_TRIALS = 2.0  # one that takes longer is waiting on its network, which costs a trial nothing
_AT_THE_END = 4.0


class Uploader:
    """This writes one study to MLflow, and waits for each request."""

    def __init__(self, client: MlflowClient, journal: Journal) -> None:
        """Open the study's parent run: the one that the journal names, or a new one."""
        self._client, self._journal = client, journal
        header = journal.header
        run_id = header["run_id"] or _study_run(client, journal)
        run = client.get_run(run_id)
        self.experiment_id: str = run.info.experiment_id
        journal.update(run_id=run_id, experiment_id=self.experiment_id)
        client.update_run(run_id, "RUNNING", header["name"])
        # A resumed study has logged its parameters already, and none may change.
        params = {key: value for key, value in header["params"].items() if key not in run.data.params}
        if "source_tags" not in header:
            launched = header.get("launcher_run_id")
            journal.update(source_tags=answer.source_tags(client.get_run(launched).data.tags if launched else {}))
        self._tags: Json = header["tags"] | header["source_tags"]
        runs.log(client, run_id, params, self._tags | {"suite.command": header["command"]})
        self._views = runs.Views(self.experiment_id, run_id, header["name"])
        self._views.save_trials(client)
        children = client.search_runs([self.experiment_id], f"tags.{runs.PARENT} = '{run_id}'", max_results=50_000)
        self._children = {child.data.tags.get("suite.trial"): child.info.run_id for child in children}
        self._summaries = [
            child.info.run_id for child in children if child.data.tags.get(runs.KIND) in (runs.SUMMARY, runs.FAILURE)
        ]

    def upload(self, trial: Trial) -> None:
        tags = self._tags | {
            runs.PARENT: self._journal.run_id,
            "suite.trial": str(trial.number),
            runs.KIND: runs.TRIAL,
            runs.LIBRARY: trial.candidate.short_library,
            "phase": trial.phase,
            "status": _status_text(trial),
        }
        if trial.reason:
            tags["reason"] = tags[runs.NOTE] = trial.reason[:4000]
        if str(trial.number) not in self._children:
            rate = f"{units.rate(trial.rate)}/s " if trial.rankable else ""
            name = f"#{trial.number} {rate}{runs.name_of(trial.candidate)}"
            created = self._client.create_run(self.experiment_id, int(1000 * trial.started), tags, name)
            self._children[str(trial.number)] = created.info.run_id
        runs.log_trial(self._client, self._children[str(trial.number)], trial)
        trial.run_id = self._children[str(trial.number)]
        self._journal.save(trial)

    def close(self, status: str) -> None:
        journal, client = self._journal, self._client
        # A program that started `mlflow run` looks for the result in the run that it was given.
        run_ids = list(dict.fromkeys(filter(None, [journal.run_id, journal.header.get("launcher_run_id")])))
        result = self._result_with_run_ids() if journal.result_file.exists() else None
        if isinstance(result, StudyResult):
            answer.log_dataset(client, journal.run_id, result)
            if result.asked.recommends:
                client.update_run(journal.run_id, name=answer.run_name(journal.header["name"], result))
            if result.leaderboard:
                self._upload_summaries(result)
        if result:
            self._views.save_libraries(client, result)
            for run_id in run_ids:
                self._upload_answer(result, run_id)
        artifact_error = self._upload_artifacts(run_ids, result)
        client.set_terminated(journal.run_id, status)  # raises if it was the server that failed
        journal.update(pending=False, artifact_error=artifact_error)

    def _upload_artifacts(self, run_ids: list[str], result: Result | None) -> str | None:
        """Upload the files, and return the error if any.

        They come last, so that a store that fails or hangs holds up no trial.
        """
        journal = self._journal
        try:
            for run_id, file in product(run_ids, (journal.result_file, journal.report_file, journal.optuna_file)):
                if file.exists():
                    self._client.log_artifact(run_id, str(file))
            if isinstance(result, StudyResult):
                answer.log_tables(self._client, journal.run_id, result)
            for picture in journal.plots_folder.glob("*.png"):
                self._client.log_artifact(journal.run_id, str(picture), journal.plots_folder.name)
            for trial in journal.trials():
                runs.log_output(self._client, trial)
        except Exception as error:  # each kind of store has its own
            return redact(f"{type(error).__name__}: {error}")[:300]
        return None

    def _upload_answer(self, result: Result, run_id: str) -> None:
        tags = {runs.NOTE: self._views.description(result)}
        metrics: dict[str, float | None] = {}
        if result.best:
            tags["best.library"] = result.best.library
            metrics |= {Metric.BEST_RATE: result.best.samples_per_s, Metric.SPEEDUP: result.best.speedup}
        if result.baseline:
            metrics[Metric.BASELINE_RATE] = result.baseline.samples_per_s
        runs.log(self._client, run_id, tags=tags, metrics=metrics)

    def _upload_summaries(self, result: StudyResult) -> None:
        while self._summaries:  # those of a study that has since been resumed
            self._client.delete_run(self._summaries.pop())
        tags = self._tags | {runs.PARENT: self._journal.run_id}
        self._summaries += runs.upload_summaries(self._client, self.experiment_id, tags, result)
        self._views.save_ranking(self._client)

    def _result_with_run_ids(self) -> Result:
        """Fill in the run ids, which a result lacks if it was written while MLflow could not be reached."""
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


def _study_run(client: MlflowClient, journal: Journal) -> str:
    """Find or create the study's parent run.

    It is never the run that `mlflow run` made, which has every parameter as typed, and '' for each that was left out.
    """
    launched, marker = journal.header.get("launcher_run_id"), journal.folder.name
    launched_in = client.get_run(launched).info.experiment_id if launched else experiments.DEFAULT_ID
    was_chosen = launched_in != experiments.DEFAULT_ID
    experiment_id = launched_in if was_chosen else experiments.for_studies(client)
    earlier = client.search_runs([experiment_id], f"tags.`suite.journal` = '{marker}'")
    run_id = (earlier[0] if earlier else client.create_run(experiment_id, tags={"suite.journal": marker})).info.run_id
    if was_chosen:  # so that the experiment lists each study once
        client.set_tag(launched, runs.PARENT, run_id)
        client.update_run(launched, name="mlflow run")
    return run_id


class Recorder:
    """This runs an `Uploader` in the background, for whatever is appended to `trials`."""

    def __init__(self, journal: Journal, trials: list[Trial]) -> None:
        self.uri = client.tracking_uri()
        self.error: str | None = None
        self._journal, self._trials = journal, trials
        self._is_remote = self.uri.startswith(("http", "postgres", "mysql", "mssql", "databricks"))
        self._client: MlflowClient | None = None
        self._uploader: Uploader | None = None
        self._tasks: queue.SimpleQueue[tuple[Callable[[], object], Future[Any]]] = queue.SimpleQueue()
        journal.update(tracking=digest(self.uri), pending=True, status=None)
        threading.Thread(target=self._work, daemon=True).start()  # a pool would be joined at exit
        self._imported = self._submit(lambda: client.connect(self.uri) if self._is_remote else None)
        self._latest = self._submit(self._sync)

    def ready(self) -> None:
        """Wait until MLflow is imported and its database exists, which must be over before anything is timed."""
        wait([self._imported])
        self._wait(self._latest, _AT_THE_END)

    def sync(self) -> None:
        if self._latest.done():  # otherwise the server is behind, and will catch up in its own time
            self._latest = self._submit(self._sync)
            self._wait(self._latest, 0 if self.error else _BETWEEN_TRIALS)

    def flush(self) -> None:
        self._latest = self._submit(self._sync)
        self._wait(self._latest, _AT_THE_END)

    def earlier_result(self, tags: Json) -> Result | None:
        if self._uploader is None:
            return None
        found = self._submit(lambda: next(history.results(self._client, tags), None))
        self._wait(found, _BETWEEN_TRIALS)
        return found.result() if found.done() else None

    def close(self, status: str) -> None:
        """End the study's run. What does not reach MLflow in time stays pending, and the next command uploads it."""
        self._journal.update(status=status)
        self._wait(self._submit(lambda: self._sync().close(status)), 2 * _AT_THE_END)

    def _sync(self) -> Uploader:
        if self._uploader is None:
            self._client = client.connect(self.uri)
            self._uploader = Uploader(self._client, self._journal)
            upload_pending(self._client, self.uri, but=self._journal)
        for trial in self._trials:
            if not trial.run_id:
                self._uploader.upload(trial)
        self.error = None
        return self._uploader

    def _wait(self, task: Future[T], seconds: float) -> None:
        wait([task], seconds if self._is_remote else None)

    def _submit(self, task: Callable[[], T]) -> Future[T | None]:
        future: Future[T | None] = Future()
        self._tasks.put((task, future))
        return future

    def _work(self) -> None:
        while True:
            task, future = self._tasks.get()
            try:
                future.set_result(task())
            except Exception as error:  # whatever MLflow raises, the journal has the results
                self.error = redact(f"{type(error).__name__}: {error}")[:300]
                future.set_result(None)


def upload_pending(connection: MlflowClient, uri: str, but: Journal | None = None) -> None:
    """Complete the ended studies that were meant for this server and did not reach it."""
    from mlflow.exceptions import MlflowException

    for journal in Journal.all():
        header = journal.header
        mine = but is not None and journal.folder == but.folder
        if mine or not (header["pending"] and header.get("status") and header.get("tracking") == digest(uri)):
            continue
        try:
            uploader = Uploader(connection, journal)
        except MlflowException:  # its run was deleted; the journal stays
            continue
        for trial in journal.trials():
            if not trial.run_id:
                uploader.upload(trial)
        uploader.close(header["status"])

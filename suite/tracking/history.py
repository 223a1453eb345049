"""Reads stored results back from MLflow or a file."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from suite.system import cache
from suite.system.redact import redact
from suite.tracking import client, experiments
from suite.tracking.journal import Journal
from suite.values.errors import InputError
from suite.values.result import Result, from_document
from suite.values.spec import Json

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


def reach(uri: str) -> MlflowClient:
    """Connect, and check that the server answers."""
    try:
        connection = client.connect(uri)
        connection.search_experiments(max_results=1)
    except Exception as error:
        cause = redact(f"{uri} ({type(error).__name__})")
        raise InputError(f"Cannot reach MLflow at {cause}. Check MLFLOW_TRACKING_URI and the server.") from None
    return connection


def studies(connection: MlflowClient, tags: Json, limit: int = 20) -> list[Run]:
    """List parent runs, newest first. Tag values must be ours (digests, commands), never names from the data."""
    conditions = [f"tags.`{key}` = '{value}'" for key, value in tags.items()] or ["tags.`suite.command` LIKE '%'"]
    ids = experiments.with_studies(connection)
    return connection.search_runs(ids, " AND ".join(conditions), max_results=limit, order_by=["start_time DESC"])


def study_run(connection: MlflowClient, run_id: str | None) -> Run | None:
    """Return the newest study whose id starts with `run_id`, or None."""
    return next((run for run in studies(connection, {}, 1000) if run.info.run_id.startswith(run_id or "")), None)


def results(connection: MlflowClient, tags: Json) -> Iterator[Result]:
    """Yield the results of the studies that found a winner."""
    for run in studies(connection, tags):
        run_id = run.info.run_id
        if "best.library" in run.data.tags and (journal := Journal.find(run_id)) and journal.result_file.exists():
            yield journal.result()
        elif "best.library" in run.data.tags and connection.list_artifacts(run_id):  # its store may have failed
            yield from_document(_download(connection, run_id), run_id)


def read(name: str | Path) -> Result:
    """Read a result from a file, or by its run id."""
    path = Path(name).expanduser()
    if path.is_file():
        try:
            result = cache.read_json(path)
        except (json.JSONDecodeError, UnicodeDecodeError):
            result = None
    elif re.fullmatch(r"[0-9a-f]{8,32}", str(name)):
        result = _of_run(str(name))
    else:
        raise InputError(f"'{name}' is neither a file nor a run id. Give the file that --json wrote, or a run's id.")
    return from_document(result, name)


def _of_run(run_id: str) -> Json:
    journal = Journal.find(run_id)
    if journal and journal.result_file.exists():
        return cache.read_json(journal.result_file)
    uri = client.tracking_uri()
    try:
        if client.is_empty(uri):
            raise FileNotFoundError("it does not exist")
        connection = client.connect(uri)
        run = study_run(connection, run_id) if len(run_id) < 32 else None
        return _download(connection, run.info.run_id if run else run_id)
    except Exception as error:
        cause = redact(f"{uri} ({str(error).splitlines()[0][:200]})")
        raise InputError(
            f"Found no result of run {run_id} in {cause}. Give a study's parent run, and check MLFLOW_TRACKING_URI."
        ) from None


def _download(connection: MlflowClient, run_id: str) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        return cache.read_json(Path(connection.download_artifacts(run_id, "result.json", folder)))

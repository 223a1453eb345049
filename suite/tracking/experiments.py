"""Chooses the MLflow experiment that studies go to."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from suite.tracking import client
from suite.tracking.journal import Journal
from suite.values.errors import InputError
from suite.values.spec import digest

if TYPE_CHECKING:
    from mlflow import MlflowClient

OURS = "dataloader-suite"
DEFAULT_ID = "0"  # where `mlflow run` puts its own run, unless it is told otherwise
_NAME = "MLFLOW_EXPERIMENT_NAME"


def name() -> str:
    return os.environ.get(_NAME) or OURS


def check_name() -> None:
    has_id = os.environ.get("MLFLOW_EXPERIMENT_ID", DEFAULT_ID) != DEFAULT_ID
    if client.tracking_uri().startswith("databricks") and not (has_id or name().startswith("/")):
        raise InputError(f"Databricks needs an experiment with an absolute name. Set {_NAME}=/Users/YOU/{OURS}.")


def for_studies(connection: MlflowClient) -> str:
    """Return the id of the experiment for new studies, which is created or restored if need be."""
    chosen = os.environ.get("MLFLOW_EXPERIMENT_ID", "")
    was_not_chosen = chosen == DEFAULT_ID and "MLFLOW_RUN_ID" in os.environ
    if chosen and not was_not_chosen:
        return chosen
    experiment = connection.get_experiment_by_name(name())
    if experiment is None:
        # Without this tag, the UI opens it on a page for language models, which shows no runs.
        return connection.create_experiment(name(), tags={"mlflow.experimentKind": "custom_model_development"})
    if experiment.lifecycle_stage != "active":
        connection.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def with_studies(connection: MlflowClient) -> list[str]:
    """List the ids of the experiments that may hold our studies. A shared server has thousands of others."""
    named = filter(None, map(connection.get_experiment_by_name, dict.fromkeys([name(), OURS, "Default"])))
    ids = [experiment.experiment_id for experiment in named]
    ids.append(os.environ.get("MLFLOW_EXPERIMENT_ID"))
    server = digest(client.tracking_uri())
    ids += [
        journal.header.get("experiment_id") for journal in Journal.all() if journal.header.get("tracking") == server
    ]
    return list(dict.fromkeys(filter(None, ids)))

"""How a study and its trials look as MLflow runs."""

import json
import time
from collections.abc import Iterator
from typing import Any

from suite.values.metrics import Metric
from suite.values.spec import Json
from suite.values.trial import Trial

EXPERIMENT = "dataloader-suite"
PARENT = "mlflow.parentRunId"
_BATCH_LIMIT = 900  # entries in one request

_COLUMNS = [
    f"metrics.`{Metric.RATE}`",
    "tags.`phase`",
    "tags.`status`",
    *(f"params.`{name}`" for name in ("library", "storage", "num_workers", "batch_size", "prefetch", "decoder")),
    *(f"metrics.`{name}`" for name in (Metric.MIXING, Metric.CPU_PER_1000, Metric.PEAK_MEMORY, Metric.FIRST_BATCH)),
]


def name_of(trial: Trial) -> str:
    settings = trial.settings
    parts = [trial.library.rpartition(":")[2], "decoded" if settings.get("storage") == "decoded" else ""]
    parts += [
        f"{short}{settings[name]}"
        for short, name in (("w", "num_workers"), ("b", "batch_size"), ("p", "prefetch"))
        if name in settings
    ]
    return " ".join(filter(None, [*parts, f"#{trial.number}"]))


def log(
    client: Any, run_id: str, params: Json | None = None, tags: Json | None = None, metrics: Json | None = None
) -> None:
    from mlflow import entities

    now = int(time.time() * 1000)
    client.log_batch(
        run_id,
        metrics=[
            entities.Metric(str(key), float(value), now, 0)
            for key, value in (metrics or {}).items()
            if value is not None
        ],
        params=[entities.Param(key, str(value)[:500]) for key, value in (params or {}).items()],
        tags=[entities.RunTag(key, str(value)[:4000]) for key, value in (tags or {}).items() if value is not None],
    )


def log_trial(client: Any, run_id: str, trial: Trial) -> None:
    # A trial cut short has a rough figure, which must not sort among the real ones.
    rate: Json = {Metric.RATE if trial.rankable else Metric.ROUGH_RATE: trial.samples_per_s}
    log(client, run_id, {"library": trial.library} | trial.settings, metrics=rate | trial.metrics)
    points = list(_series(trial))
    for start in range(0, len(points), _BATCH_LIMIT):
        client.log_batch(run_id, metrics=points[start : start + _BATCH_LIMIT])
    if trial.log or trial.reason:
        client.log_text(run_id, "\n".join(filter(None, [trial.reason, trial.log])), "trial.log")
    ended = int(1000 * (trial.started + trial.seconds))
    client.set_terminated(run_id, "FINISHED" if trial.status == "ok" else "FAILED", ended)


def _series(trial: Trial) -> Iterator[Any]:
    from mlflow import entities

    began = trial.started + trial.metrics.get(Metric.PREPARATION, 0)
    for prefix, series in (("batch_", trial.timeline), ("epoch_", trial.epochs), ("system/", trial.traces)):
        for name, values in series.items():
            for step, (seconds, value) in enumerate(zip(series["seconds"], values, strict=False)):
                if name != "seconds":
                    yield entities.Metric(prefix + name, value, int(1000 * (began + seconds)), step)


def save_leaderboard_view(client: Any, experiment_id: str, run_id: str) -> None:
    """Without this, MLflow collapses the trials under their parent and shows no columns. It is undocumented."""
    view = {
        "searchFilter": f"tags.{PARENT} = '{run_id}'",
        "orderByKey": f"metrics.`{Metric.RATE}`",
        "orderByAsc": False,
        "selectedColumns": _COLUMNS,
    }
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{run_id}", json.dumps(view))


def leaderboard_link(server: str, experiment_id: str, run_id: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={run_id}"
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?{query}"

"""How a study and its trials look as MLflow runs."""

import json
import time
from collections.abc import Iterator
from typing import Any

from suite.spec import Json, Trial

EXPERIMENT = "dataloader-suite"
PARENT = "mlflow.parentRunId"
_BATCH_LIMIT = 900  # entries in one request

_COLUMNS = [
    "metrics.`samples_per_s`",
    "tags.`phase`",
    "tags.`status`",
    *(f"params.`{name}`" for name in ("library", "storage", "num_workers", "batch_size", "prefetch", "decoder")),
    *(f"metrics.`{name}`" for name in ("mixing", "cpu_s_per_1000", "peak_memory_mb", "first_batch_s")),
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
    from mlflow.entities import Metric, Param, RunTag

    now = int(time.time() * 1000)
    client.log_batch(
        run_id,
        metrics=[Metric(key, float(value), now, 0) for key, value in (metrics or {}).items() if value is not None],
        params=[Param(key, str(value)[:500]) for key, value in (params or {}).items()],
        tags=[RunTag(key, str(value)[:4000]) for key, value in (tags or {}).items() if value is not None],
    )


def log_trial(client: Any, run_id: str, trial: Trial) -> None:
    # A trial cut short has a rough figure, which must not sort among the real ones.
    rate = {"samples_per_s" if trial.rankable else "rough_samples_per_s": trial.samples_per_s}
    log(client, run_id, {"library": trial.library} | trial.settings, metrics=rate | trial.metrics)
    points = list(_series(trial))
    for start in range(0, len(points), _BATCH_LIMIT):
        client.log_batch(run_id, metrics=points[start : start + _BATCH_LIMIT])
    if trial.log or trial.reason:
        client.log_text(run_id, "\n".join(filter(None, [trial.reason, trial.log])), "trial.log")
    ended = int(1000 * (trial.started + trial.seconds))
    client.set_terminated(run_id, "FINISHED" if trial.status == "ok" else "FAILED", ended)


def _series(trial: Trial) -> Iterator[Any]:
    from mlflow.entities import Metric

    began = trial.started + trial.metrics.get("preparation_s", 0)
    for prefix, series in (("batch_", trial.timeline), ("epoch_", trial.epochs), ("system/", trial.traces)):
        for name, values in series.items():
            for step, (seconds, value) in enumerate(zip(series["seconds"], values, strict=False)):
                if name != "seconds":
                    yield Metric(prefix + name, value, int(1000 * (began + seconds)), step)


def save_leaderboard_view(client: Any, experiment_id: str, run_id: str) -> None:
    """Without this, MLflow collapses the trials under their parent and shows no columns. It is undocumented."""
    view = {
        "searchFilter": f"tags.{PARENT} = '{run_id}'",
        "orderByKey": "metrics.`samples_per_s`",
        "orderByAsc": False,
        "selectedColumns": _COLUMNS,
    }
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{run_id}", json.dumps(view))


def leaderboard_link(server: str, experiment_id: str, run_id: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={run_id}"
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?{query}"

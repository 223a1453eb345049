"""Puts a study's whole answer into its own run: its data, its ranking, its sweeps and where it came from."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING

from suite.system import remote
from suite.system.redact import redact
from suite.values import units
from suite.values.errors import printable
from suite.values.metrics import Metric
from suite.values.options import script_name
from suite.values.result import StudyResult
from suite.values.spec import Json, digest, short_name

if TYPE_CHECKING:
    from mlflow import MlflowClient

RANKING_TABLE, SWEEPS_TABLE = "ranking.json", "sweeps.json"
_OF_THE_SOURCE = ("mlflow.source.", "mlflow.project.", "mlflow.user", "mlflow.git")


def source_tags(launchers: Json) -> Json:
    """Return the tags that MLflow gives any run: those of `mlflow run` if it started us, else this program's."""
    from mlflow.tracking.context.registry import resolve_tags
    from mlflow.utils import git_utils, mlflow_tags

    folder = os.getcwd()  # an installed command is in no repository, but the user's work may be
    tags = {
        mlflow_tags.MLFLOW_GIT_COMMIT: git_utils.get_git_commit(folder),
        mlflow_tags.MLFLOW_GIT_BRANCH: git_utils.get_git_branch(folder),
        mlflow_tags.MLFLOW_GIT_REPO_URL: git_utils.get_git_repo_url(folder),
    }
    found = launchers or resolve_tags()
    tags = found if mlflow_tags.MLFLOW_GIT_COMMIT in found else tags | found
    return {name: printable(redact(text)) for name, text in tags.items() if text and name.startswith(_OF_THE_SOURCE)}


def run_name(name: str, result: StudyResult) -> str:
    """Add the winner's rate and the start of the id, which tell two studies of the same data apart."""
    best = result.best
    rate = f" {units.rate(units.rounded_rate(best.rate, best.ci95))}/s" if best and best.rate else ""
    return f"{name}{rate} {result.run_id[:6]}"


def log_dataset(client: MlflowClient, run_id: str, result: StudyResult) -> None:
    from mlflow.entities import Dataset, DatasetInput, InputTag

    facts = result.dataset
    place = printable(redact(facts.name))
    is_files = facts.task is not None
    dataset = Dataset(
        name=printable(script_name(result.options.script) or os.path.basename(place) or place)[:200],
        digest=digest(facts.fingerprint),
        source_type=("s3" if remote.is_remote(facts.name) else "local") if is_files else "code",
        source=json.dumps({"uri": place} if is_files else {"tags": {"mlflow.source.name": place}}),
        profile=json.dumps({"num_rows": facts.samples, "classes": facts.classes, "tuned_on": facts.tuned_on}),
    )
    client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])


def log_tables(client: MlflowClient, run_id: str, result: StudyResult) -> None:
    for file, rows in ((RANKING_TABLE, _ranking(result)), (SWEEPS_TABLE, _sweeps(result))):
        if rows:
            client.log_dict(run_id, {"columns": [], "data": []}, file)  # a resumed study would add to its old table
            client.log_table(run_id, {name: [row[name] for row in rows] for name in rows[0]}, file)


def _ranking(result: StudyResult) -> list[Json]:
    return [
        {
            Metric.RATE.value: units.rounded_rate(row.rate, row.ci95),
            "library": row.candidate.short_library,
            "role": "baseline" if row.is_baseline and not row.role else row.role,
            "speedup": row.speedup and round(row.speedup, 2),
            "ci95_low": row.ci95 and units.rounded_rate(row.ci95[0]),
            "ci95_high": row.ci95 and units.rounded_rate(row.ci95[1]),
            "repeats": row.repeats,
            "needs_accept": ",".join(row.conditions),
            "settings": " ".join(f"{name}={str(value).lower()}" for name, value in row.settings.items()),
        }
        for row in result.comparable()
    ]


def _sweeps(result: StudyResult) -> list[Json]:
    return [
        {
            "library": short_name(effect.library) + (" (plain)" if effect.plain else ""),
            "knob": effect.knob,
            "value": value,
            Metric.RATE.value: units.rounded_rate(effect.rates[place]),
            "finding": effect.finding,
            "share_of_best": round(effect.rates[place] / max(effect.rates), 2),
            "ci95_low": round(effect.ci95[place][0], 2),
            "ci95_high": round(effect.ci95[place][1], 2),
            Metric.OWN_MEMORY.value: round(effect.own_memory_mb[place]),
            Metric.CPU_PER_1000.value: round(effect.cpu_s_per_1000[place], 3),
        }
        for effect in result.knobs
        if effect.ci95
        for place, value in enumerate(effect.values)
    ]

"""Saved views of a study. Without them, MLflow collapses its runs and shows no columns. They are undocumented."""

import json
from typing import Any

from suite.tracking.runs import KIND, LIBRARY_BEST, PARENT, SUMMARY
from suite.values.metrics import Metric

RANKING, LIBRARIES, TRIALS = "", "-libraries", "-trials"
TITLES = {RANKING: "Ranking", LIBRARIES: "Each library's best", TRIALS: "All trials"}

_KNOBS = [f"params.`{name}`" for name in ("num_workers", "batch_size", "prefetch", "library")]
# MLflow's own side panels leave about 300 pixels of 1280 for these. A run's name has its library and main knobs.
_WIDTHS = {f"metrics.`{Metric.RATE}`": 75, "tags.`ci95`": 125, f"metrics.`{Metric.SPEEDUP}`": 80}
_SUMMARIES = {
    "orderByKey": f"metrics.`{Metric.STANDING}`",
    "orderByAsc": True,
    "selectedColumns": [*_WIDTHS, *_KNOBS],
    "columnOrder": [*_WIDTHS, *_KNOBS, "attributes.`Duration`"],
    "columnWidths": _WIDTHS | dict.fromkeys(_KNOBS, 80),
}
_TRIALS = {
    "orderByKey": f"metrics.`{Metric.RATE}`",
    "orderByAsc": False,
    "selectedColumns": [
        *(f"metrics.`{name}`" for name in (Metric.RATE, Metric.MIXING, Metric.CPU_PER_1000, Metric.PEAK_MEMORY)),
        *_KNOBS,
        "tags.`phase`",
        "tags.`status`",
    ],
}


def save(client: Any, experiment_id: str, run_id: str, has_summaries: bool) -> None:
    """Until a study has its summaries, its link shows the trials."""
    children = f"tags.{PARENT} = '{run_id}'"
    views = dict.fromkeys([RANKING, TRIALS], _TRIALS | {"searchFilter": f"{children} AND tags.`suite.trial` != ''"})
    if has_summaries:
        summaries = f"{children} AND tags.`{KIND}` = '{SUMMARY}'"
        views[RANKING] = _SUMMARIES | {"searchFilter": summaries}
        views[LIBRARIES] = _SUMMARIES | {"searchFilter": f"{summaries} AND tags.`{LIBRARY_BEST}` = 'true'"}
    for suffix, view in views.items():
        client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{run_id}{suffix}", json.dumps(view))


def link(server: str, experiment_id: str, run_id: str, view: str = RANKING) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={run_id}{view}"
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?{query}"


def description(verdict: str, experiment_id: str, run_id: str) -> str:
    """For the study's own run, in Markdown."""
    links = [f"[{title}]({link('', experiment_id, run_id, view).lstrip('/')})" for view, title in TITLES.items()]
    links.append(f"[Report](#/experiments/{experiment_id}/runs/{run_id}/artifacts/report.html)")
    return f"{' · '.join(links)}\n\n{verdict}"

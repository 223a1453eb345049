"""Saved views of a study. Without them, MLflow collapses its runs and shows no columns. They are undocumented."""

import json
import time
from dataclasses import dataclass
from typing import Any

from suite.tracking.runs import KIND, LIBRARY, LIBRARY_BEST, PARENT, TRIAL
from suite.values.metrics import Metric
from suite.values.result import Result
from suite.values.spec import Json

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
_TRIAL_METRICS = (Metric.RATE, Metric.ROUGH_RATE, Metric.MIXING, Metric.CPU_PER_1000, Metric.PEAK_MEMORY)
_TRIALS = {
    "orderByKey": f"metrics.`{Metric.RATE}`",
    "orderByAsc": False,
    "selectedColumns": [*(f"metrics.`{name}`" for name in _TRIAL_METRICS), *_KNOBS, "tags.`phase`", "tags.`status`"],
}


@dataclass(frozen=True)
class Views:
    experiment_id: str
    run_id: str
    study_name: str

    def save_trials(self, client: Any) -> None:
        """Until a study has its summaries, its link shows the trials."""
        for view in (RANKING, TRIALS):
            self._save(client, view, TITLES[view], _TRIALS, "tags.`suite.trial` != ''")

    def save_ranking(self, client: Any) -> None:
        self._save(client, RANKING, TITLES[RANKING], _SUMMARIES, f"tags.`{KIND}` != '{TRIAL}'")
        self._save(client, LIBRARIES, TITLES[LIBRARIES], _SUMMARIES, f"tags.`{LIBRARY_BEST}` = 'true'")

    def save_libraries(self, client: Any, result: Result) -> None:
        for name in _libraries(result):  # a catalog's name or a class's, so it needs no quoting
            self._save(client, f"{TRIALS}-{name}", f"Trials of {name}", _TRIALS, f"tags.`{LIBRARY}` = '{name}'")

    def description(self, result: Result) -> str:
        """For the study's own run, in Markdown."""
        links = [self._markdown_link(title, view) for view, title in TITLES.items()]
        links.append(f"[Report]({run_link(self.experiment_id, self.run_id)}/artifacts/report.html)")
        links += [self._markdown_link(name, f"{TRIALS}-{name}") for name in _libraries(result)]
        return f"{' · '.join(links)}\n\n{result.verdict}"

    def _markdown_link(self, title: str, view: str) -> str:
        return f"[{title}]({link('', self.experiment_id, self.run_id, view).lstrip('/')})"

    def _save(self, client: Any, view: str, title: str, layout: Json, condition: str) -> None:
        state = layout | {"searchFilter": f"tags.{PARENT} = '{self.run_id}' AND {condition}"}
        # With these three fields it is also listed in the Views menu. Older servers read the state beside them.
        name = f"{title}: {self.study_name} {self.run_id[:8]}"
        listed = {"name": name, "createdAt": int(1000 * time.time()), "state": json.dumps(state)}
        key = f"mlflow.sharedViewState.{self.run_id}{view}"
        client.set_experiment_tag(self.experiment_id, key, json.dumps(state | listed))


def _libraries(result: Result) -> list[str]:
    ran = [trial for trial in result.trials if trial.status != "unsupported"]
    return list(dict.fromkeys(trial.candidate.short_library for trial in ran))


def link(server: str, experiment_id: str, run_id: str, view: str = RANKING) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={run_id}{view}"
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?{query}"


def run_link(experiment_id: str, run_id: str) -> str:
    """From another page of the same server."""
    return f"#/experiments/{experiment_id}/runs/{run_id}"

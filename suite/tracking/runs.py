"""Defines how a study, its trials and its leaderboard look in MLflow."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from suite.catalog.knobs import MAIN, Knob
from suite.catalog.libraries import KNOBS, LIBRARIES
from suite.values import evidence, units
from suite.values.errors import printable
from suite.values.metrics import Metric, Trace
from suite.values.result import Result, Row, StudyResult
from suite.values.spec import Candidate, Json
from suite.values.trial import Trial

if TYPE_CHECKING:
    from mlflow import MlflowClient, entities

PARENT = "mlflow.parentRunId"
KIND, TRIAL, SUMMARY, FAILURE = "suite.kind", "trial", "summary", "failure"
LIBRARY, LIBRARY_BEST = "suite.library", "suite.library_best"
NOTE = "mlflow.note.content"
_BATCH_LIMIT = 900  # entries in one request

# The saved views of a study, each named by the ending of its key.
RANKING, BY_LIBRARY, TRIALS = "", "-libraries", "-trials"
TITLES = {RANKING: "Ranking", BY_LIBRARY: "Each library's best", TRIALS: "All trials"}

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
_TRIAL_COLUMNS = [*(f"metrics.`{name}`" for name in _TRIAL_METRICS), *_KNOBS, "tags.`phase`", "tags.`status`"]
_TRIALS = {
    "orderByKey": f"metrics.`{Metric.RATE}`",
    "orderByAsc": False,
    "selectedColumns": _TRIAL_COLUMNS,
    "columnOrder": [*_TRIAL_COLUMNS, "attributes.`Duration`"],
    "columnWidths": dict.fromkeys(_TRIAL_COLUMNS, 80),
}

_MOST_LINKS = 30  # a description holds 4,000 characters


def name_of(candidate: Candidate) -> str:
    """Make a short run name that differs for different settings of a library."""
    knobs = KNOBS | LIBRARIES[candidate.library].knobs if candidate.library in LIBRARIES else {}
    main = {knob.name: knob.phrase[0] for knob in MAIN}
    parts = [f"{letter}{candidate.settings[name]}" for name, letter in main.items() if name in candidate.settings]
    for name, value in candidate.settings.items():
        knob = knobs.get(name) or Knob(name, [""])
        if name not in main and value != knob.plain_value:
            parts.append(knob.text(value))
    return " ".join([candidate.short_library, *parts])


def parameters(trial: Trial) -> Json:
    """Return a trial's parameters, with the main knobs a second time: numbered, and with a word where there is no
    value.

    MLflow's Compare plot opens on the first three parameters by name that differ, and draws a missing number at the
    top.
    """
    axes = {f"{place}. {knob.name}": trial.settings.get(knob.name, "none") for place, knob in enumerate(MAIN, 1)}
    return {"library": trial.library} | trial.settings | axes


def rates(trial: Trial) -> Json:
    """Return the rates, which are logged first, as the Compare plot opens on the first metric that all its runs have.

    A trial cut short has a rough figure, which must not sort among the real ones.
    """
    return {Metric.RATE if trial.rankable else Metric.ROUGH_RATE: trial.samples_per_s, Metric.ACHIEVED_RATE: trial.rate}


def log(
    client: MlflowClient, run_id: str, params: Json | None = None, tags: Json | None = None, metrics: Json | None = None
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
        params=[entities.Param(key, printable(str(value))[:500]) for key, value in (params or {}).items()],
        tags=[
            entities.RunTag(key, printable(str(value))[:4000])
            for key, value in (tags or {}).items()
            if value is not None
        ],
    )


def log_trial(client: MlflowClient, run_id: str, trial: Trial) -> None:
    log(client, run_id, parameters(trial), metrics=rates(trial) | trial.metrics)
    log_series(client, run_id, trial)
    ended = int(1000 * (trial.started + trial.seconds))
    client.set_terminated(run_id, "FINISHED" if trial.status == "ok" else "FAILED", ended)


def log_output(client: MlflowClient, trial: Trial) -> None:
    if trial.log or trial.reason:
        client.log_text(trial.run_id, printable("\n".join(filter(None, [trial.reason, trial.log]))), "trial.log")


def log_series(client: MlflowClient, run_id: str, trial: Trial) -> None:
    points = list(_series(trial))
    for start in range(0, len(points), _BATCH_LIMIT):
        client.log_batch(run_id, metrics=points[start : start + _BATCH_LIMIT])


def _series(trial: Trial) -> Iterator[entities.Metric]:
    from mlflow import entities

    began = trial.started + trial.metrics.get(Metric.PREPARATION, 0)
    for prefix, series in (("batch_", trial.timeline), ("epoch_", trial.epochs), ("system/", trial.traces)):
        for name, values in series.items():
            for step, (seconds, value) in enumerate(zip(series["seconds"], values, strict=False)):
                # Between its readings, this trace repeats the last.
                is_held = name == Trace.SHARED_MEMORY and step > 0 and value == values[step - 1]
                if name != "seconds" and not is_held:
                    yield entities.Metric(prefix + name, value, int(1000 * (began + seconds)), step)


@dataclass(frozen=True)
class Views:
    """This saves a study's views of MLflow's table of runs, which its links open."""

    experiment_id: str
    run_id: str
    study_name: str

    def save_trials(self, client: MlflowClient) -> None:
        """Save the view of the trials, which the study's link also shows until it has its summaries."""
        for view in (RANKING, TRIALS):
            self._save(client, view, TITLES[view], _TRIALS, "tags.`suite.trial` != ''")

    def save_ranking(self, client: MlflowClient) -> None:
        self._save(client, RANKING, TITLES[RANKING], _SUMMARIES, f"tags.`{KIND}` != '{TRIAL}'")
        self._save(client, BY_LIBRARY, TITLES[BY_LIBRARY], _SUMMARIES, f"tags.`{LIBRARY_BEST}` = 'true'")

    def save_libraries(self, client: MlflowClient, result: Result) -> None:
        for name in _libraries(result):  # a catalog's name or a class's, so it needs no quoting
            self._save(client, f"{TRIALS}-{name}", f"Trials of {name}", _TRIALS, f"tags.`{LIBRARY}` = '{name}'")

    def description(self, result: Result) -> str:
        """Write the description of the study's own run, in Markdown."""
        links = [self._markdown_link(title, view) for view, title in TITLES.items()]
        links.append(f"[Report]({run_link(self.experiment_id, self.run_id)}/artifacts/report.html)")
        links += [self._markdown_link(name, f"{TRIALS}-{name}") for name in _libraries(result)]
        return f"{' · '.join(links)}\n\n" + result.verdict.replace("\n", "  \n")

    def _markdown_link(self, title: str, view: str) -> str:
        return f"[{title}]({link('', self.experiment_id, self.run_id, view).lstrip('/')})"

    def _save(self, client: MlflowClient, view: str, title: str, layout: Json, condition: str) -> None:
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
    """Return a link that works from another page of the same server."""
    return f"#/experiments/{experiment_id}/runs/{run_id}"


def upload_summaries(client: MlflowClient, experiment_id: str, tags: Json, result: StudyResult) -> list[str]:
    """Create a run for each row of the leaderboard and for each failed setting, and return their ids."""
    run_ids, bests = [], result.library_bests()
    for standing, row in enumerate(result.ranked(), 1):
        kind = {KIND: SUMMARY, LIBRARY_BEST: str(row in bests).lower()}
        run_ids.append(client.create_run(experiment_id, None, tags | kind, _name(row, result)).info.run_id)
        _log_row(client, run_ids[-1], row, standing, _links(experiment_id, row.candidate, result))
        for middle in (trial for trial in result.trials if trial.number == row.number):
            log_series(client, run_ids[-1], middle)
        client.set_terminated(run_ids[-1])
    for standing, trial in enumerate(_failures(result), len(run_ids) + 1):
        name = f"{trial.status}: {name_of(trial.candidate)}"
        run_ids.append(client.create_run(experiment_id, None, tags | {KIND: FAILURE}, name).info.run_id)
        notes = {"reason": trial.reason, NOTE: _links(experiment_id, trial.candidate, result)}
        log(client, run_ids[-1], parameters(trial), notes, rates(trial) | {Metric.STANDING: standing})
        client.set_terminated(run_ids[-1], "FAILED")
    return run_ids


def _log_row(client: MlflowClient, run_id: str, row: Row, standing: int, links: str) -> None:
    metrics: Json = dict.fromkeys(rates(row), units.rounded_rate(row.rate, row.ci95))
    metrics[Metric.STANDING] = standing
    metrics[Metric.SPEEDUP] = row.speedup and round(row.speedup, 2)
    metrics[Metric.UTILISATION] = row.metrics.get(Metric.UTILISATION)
    interval = " to ".join(units.rate(end) for end in row.ci95) if row.ci95 else "one trial"
    note = f"{links}\n\nThe traces here are those of #{row.number}."
    tags = {"ci95": interval, "role": row.role, "repeats": row.repeats, NOTE: note}
    log(client, run_id, parameters(row), tags, metrics)


def _name(row: Row, result: StudyResult) -> str:
    """Name a summary run with its marks and its rate, as the name is the one column that MLflow keeps on a reload."""
    is_winner = row.role == "winner"
    is_undecided = is_winner and evidence.leaves_it_open(result)
    marks = {
        "not recommended": not row.allowed,
        "tie": row.role == "tie",
        "baseline": row.is_baseline,
        "not ranked": row in result.unranked(),
        "unsure": row in result.comparable() and (row.ci95 is None or is_undecided),
    }
    said = ", ".join(mark for mark, holds in marks.items() if holds)
    rate = f"{units.rate(units.rounded_rate(row.rate, row.ci95))}/s"
    return " ".join(filter(None, ["★" if is_winner else "", said and f"{said}:", rate, name_of(row.candidate)]))


def _links(experiment_id: str, candidate: Candidate, result: StudyResult) -> str:
    """Link to each trial of this setting, in Markdown."""
    trials = [trial for trial in result.trials if trial.candidate == candidate][-_MOST_LINKS:]
    links = [f"[#{trial.number} {trial.phase}]({run_link(experiment_id, trial.run_id)})" for trial in trials]
    return f"Its trials: {' · '.join(links)}"


def _failures(result: StudyResult) -> list[Trial]:
    """List the last trial of each setting that is not ranked because it failed."""
    ranked = {row.candidate for row in result.leaderboard}
    failed = [trial for trial in result.trials if trial.status not in ("ok", "unsupported") and not trial.disturbed]
    return list({trial.candidate: trial for trial in failed if trial.candidate not in ranked}.values())

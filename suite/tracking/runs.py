"""How a study and its trials look as MLflow runs."""

import time
from collections.abc import Iterator
from typing import Any

from suite.adapters.catalog import KNOBS, LIBRARIES
from suite.loading.knobs import MAIN, Knob
from suite.values.metrics import Metric, Trace
from suite.values.spec import Candidate, Json
from suite.values.text import printable
from suite.values.trial import Trial

PARENT = "mlflow.parentRunId"
KIND, TRIAL, SUMMARY, FAILURE = "suite.kind", "trial", "summary", "failure"
LIBRARY, LIBRARY_BEST = "suite.library", "suite.library_best"
NOTE = "mlflow.note.content"
_BATCH_LIMIT = 900  # entries in one request


def name_of(candidate: Candidate) -> str:
    """Short, and different for different settings of a library."""
    knobs = KNOBS | LIBRARIES[candidate.library].knobs if candidate.library in LIBRARIES else {}
    main = {knob.name: knob.phrase[0] for knob in MAIN}
    parts = [f"{letter}{candidate.settings[name]}" for name, letter in main.items() if name in candidate.settings]
    for name, value in candidate.settings.items():
        knob = knobs.get(name) or Knob(name, [""])
        if name not in main and value != knob.plain_value:
            parts.append(knob.text(value))
    return " ".join([candidate.short_library, *parts])


def parameters(trial: Trial) -> Json:
    """The Compare plot opens on the first three by name that differ, and draws a missing number at the top.

    So the main knobs are there a second time, numbered, and with a word where the setting has none.
    """
    axes = {f"{place}. {knob.name}": trial.settings.get(knob.name, "none") for place, knob in enumerate(MAIN, 1)}
    return {"library": trial.library} | trial.settings | axes


def rates(trial: Trial) -> Json:
    """The Compare plot opens on the first metric that all its runs have, so these are logged first.

    A trial cut short has a rough figure, which must not sort among the real ones.
    """
    return {Metric.RATE if trial.rankable else Metric.ROUGH_RATE: trial.samples_per_s, Metric.ACHIEVED_RATE: trial.rate}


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
        params=[entities.Param(key, printable(str(value))[:500]) for key, value in (params or {}).items()],
        tags=[
            entities.RunTag(key, printable(str(value))[:4000])
            for key, value in (tags or {}).items()
            if value is not None
        ],
    )


def log_trial(client: Any, run_id: str, trial: Trial) -> None:
    log(client, run_id, parameters(trial), metrics=rates(trial) | trial.metrics)
    log_series(client, run_id, trial)
    ended = int(1000 * (trial.started + trial.seconds))
    client.set_terminated(run_id, "FINISHED" if trial.status == "ok" else "FAILED", ended)


def log_output(client: Any, trial: Trial) -> None:
    if trial.log or trial.reason:
        client.log_text(trial.run_id, printable("\n".join(filter(None, [trial.reason, trial.log]))), "trial.log")


def log_series(client: Any, run_id: str, trial: Trial) -> None:
    points = list(_series(trial))
    for start in range(0, len(points), _BATCH_LIMIT):
        client.log_batch(run_id, metrics=points[start : start + _BATCH_LIMIT])


def _series(trial: Trial) -> Iterator[Any]:
    from mlflow import entities

    began = trial.started + trial.metrics.get(Metric.PREPARATION, 0)
    for prefix, series in (("batch_", trial.timeline), ("epoch_", trial.epochs), ("system/", trial.traces)):
        for name, values in series.items():
            for step, (seconds, value) in enumerate(zip(series["seconds"], values, strict=False)):
                # Between its readings, this trace repeats the last.
                is_held = name == Trace.SHARED_MEMORY and step > 0 and value == values[step - 1]
                if name != "seconds" and not is_held:
                    yield entities.Metric(prefix + name, value, int(1000 * (began + seconds)), step)

"""The result document of a study."""

import time
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from suite import journal, stats, units
from suite.report import prose
from suite.runner import environments
from suite.spec import Json, Trial
from suite.study import diagnosis, standings
from suite.study.notices import notice
from suite.study.session import MIXING_FLOOR, OTHER_LOAD, Session
from suite.tracking import runs, ui

_DRIFT = 0.2
_CACHED = 0.5  # of what the first epoch fetched
_GROWTH_MB_PER_S = 20


def conclude(command: str, session: Session, interrupted: bool, cut_off: bool = False) -> Json:
    header, trials = session.journal.header, session.trials
    table = standings.rank(command, session)
    diagnosis.price_formats(session, table.rows)
    passed = [trial.status == "ok" for trial in trials if trial.status != "unsupported" and not trial.disturbed]
    succeeded = {"tune": table.best is not None, "bench": any(passed), "check": any(passed) and all(passed)}
    result: Json = {
        "format": journal.FORMAT,
        "run_id": session.journal.run_id,
        "command": command,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "interrupted": interrupted,
        "succeeded": succeeded[command] and not cut_off,
        "options": session.options.stored(),
        "machine": asdict(session.machine) | {"fingerprint": session.machine.fingerprint},
        "versions": {name: environments.version(session.library(name)) for name in ["torch", *session.libraries]},
        "dataset": session.subject.describe() | {"page_cache": "cold" if session.subject.workload.cold else "warm"},
        "baseline": table.baseline,
        "best": table.best,
        "leaderboard": table.rows,
        "fleet": session.fleet and {"study": session.fleet.name, "trials_received": session.fleet.received},
        "by_batch_size": table.by_batch_size,
        "diagnosis": diagnosis.diagnose(
            session, table.best, measure=command == "tune" and not (interrupted or cut_off)
        ),
        "trials": [asdict(trial) | {"log": "" if trial.status == "ok" else trial.log[-4000:]} for trial in trials],
        "report": str(session.journal.report_file),
        "link": header.get("experiment_id")
        and runs.leaderboard_link(ui.server_for(session.recorder.uri), header["experiment_id"], session.journal.run_id),
    }
    result["warnings"] = [*session.notices, *session.subject.notices, *_about_data(result), *_about_trials(trials)]
    result["warnings"] += _about_winner(result, trials) if table.best and command == "tune" else []
    if interrupted:
        result["warnings"].append(notice("interrupted", run_id=session.journal.run_id))
    return result | {"verdict": prose.verdict(result), "seconds": time.monotonic() - session.started}


def _about_data(result: Json) -> list[Json]:
    dataset, found = result["dataset"], []
    if dataset["skipped"]:
        found.append(notice("skipped-files", count=len(dataset["skipped"]), **dataset["skipped"][0]))
    if (
        result["best"]
        and 0 < dataset["samples"] < 4 * result["best"]["settings"]["batch_size"] * result["machine"]["cpus"]
    ):
        found.append(notice("small-dataset", samples=dataset["samples"]))
    if not Path("/proc/self").exists():
        found.append(notice("limited-traces"))
    return found


def _about_trials(trials: list[Trial]) -> list[Json]:
    found = []
    loads = [trial.metrics["other_load"] for trial in trials if trial.metrics.get("other_load", 0) > OTHER_LOAD]
    if loads:
        found.append(notice("other-load", share=min(1, max(loads)), count=len(loads)))
    unmixed = {
        trial.library for trial in trials if trial.status == "ok" and trial.metrics.get("mixing", 1) < MIXING_FLOOR
    }
    if unmixed:
        found.append(notice("poor-mixing", libraries=", ".join(sorted(unmixed)), floor=MIXING_FLOOR))
    uneven = {
        name: max(t.metrics.get(f"{name}_samples", 0) for t in trials) for name in ("padded", "dropped") if trials
    }
    if any(uneven.values()):
        found.append(notice("uneven-shares", **uneven))
    first = next((trial for trial in trials if trial.phase == "baseline" and trial.rankable), None)
    later = [t.rate for t in trials if first and t.phase == "confirm" and t.rankable and t.candidate == first.candidate]
    if first and later and abs(change := stats.centre(later) / first.rate - 1) > _DRIFT:
        found.append(notice("drift", change=abs(change)))
    return found


def _about_winner(result: Json, trials: list[Trial]) -> list[Json]:
    best, baseline, found = result["best"], result["baseline"], []
    if best["ci95"] is None and not result["interrupted"]:
        found.append(notice("unconfirmed"))
    if baseline and best["settings"]["batch_size"] != baseline["settings"]["batch_size"]:
        found.append(
            notice("batch-size", best=best["settings"]["batch_size"], baseline=baseline["settings"]["batch_size"])
        )
    fetched = [best["metrics"].get(f"fetched_{epoch}_epoch_mb", 0) for epoch in ("first", "later")]
    if fetched[1] < _CACHED * fetched[0]:
        found.append(notice("downloads-kept", rate=units.rate(best["metrics"]["first_epoch_samples_per_s"])))
    if best["settings"].get("max_side"):
        found.append(notice("resized", side=best["settings"]["max_side"]))
    own = [
        trial
        for trial in trials
        if trial.rankable and (trial.library, trial.settings) == (best["library"], best["settings"])
    ]
    growth = min(map(memory_growth, own))
    if (
        growth > _GROWTH_MB_PER_S and best["settings"].get("storage") != "decoded"
    ):  # mapped pixels count as they are read
        found.append(notice("memory-growth", size=units.size(60e6 * growth)))
    return found


def memory_growth(trial: Trial) -> float:
    """MB/s, in whichever of the trial's last two thirds grew less: buffers fill once, a leak goes on."""
    seconds = np.array(trial.traces.get("seconds", []))
    if len(seconds) < 6:
        return 0.0
    private = np.array(trial.traces["memory_pss_megabytes"]) - np.array(trial.traces["shared_memory_megabytes"])
    thirds = np.array_split(np.arange(len(seconds)), 3)
    return float(
        min(
            (private[late].min() - private[early].max()) / (seconds[late].mean() - seconds[early].mean())
            for early, late in (thirds[:2], thirds[1:])
        )
    )

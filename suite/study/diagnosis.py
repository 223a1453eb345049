"""Why the figures are what they are, and what a format costs."""

import math

from suite.errors import InputError, JobError
from suite.report import prose
from suite.search.bench import FED
from suite.spec import Candidate, Json
from suite.study import costs
from suite.study import subject as subjects
from suite.study.session import Session


def diagnose(session: Session, best: Json | None, measure: bool) -> Json:
    subject, share = session.subject, session.machine.share(session.subject.workload.local_ranks)
    cpus = share.cpu_quota
    stages = subject.costs["stages"]
    found = {
        "stages": stages,
        "bottleneck": costs.bottleneck(stages, cpus, subject.baseline.workers),
        "hottest": subject.costs.get("hottest", []),
    }
    if best is None:
        return found
    winner = Candidate(best["library"], best["settings"])
    theirs = _winner_stages(session, winner) if measure else None
    cpu_seconds = costs.cpu_seconds(theirs) if theirs else best["metrics"]["cpu_s_per_1000"] / 1000
    if theirs:
        ceiling = subject.ceiling(session.machine, max(winner.workers, share.cpus), theirs)
        found |= {"winner_stages": theirs, "winner_bottleneck": costs.bottleneck(theirs, cpus, winner.workers)}
        found |= {"ceiling": ceiling, "share_of_ceiling": best["samples_per_s"] / ceiling}
    if best["metrics"].get("utilisation", 0) >= FED:
        found["winner_bottleneck"] = "step"
    if "step" in stages:
        found["cores_to_feed_step"] = math.ceil(subject.workload.local_ranks * cpu_seconds / stages["step"]["wall"])
    found["cores_used"] = best["samples_per_s"] * best["metrics"]["cpu_s_per_1000"] / 1000 / subject.workload.nodes
    return found


def _winner_stages(session: Session, winner: Candidate) -> Json | None:
    """Stages can be told apart in our own pipeline, not inside a library's native one."""
    subject, torch = session.subject, session.library("torch")
    if winner == subject.baseline or subject.source.opaque:
        return subject.costs["stages"]
    library = session.library(winner.library)
    if library.shares_batches or subject.reads_remotely(torch, {}):  # each library fetches in its own way
        return None
    same_pipeline = torch.candidate({name: value for name, value in winner.settings.items() if name in torch.knobs})
    try:
        stages = subjects.measure_costs(subject, same_pipeline, session.runner, 30, step="none")["stages"]
    except (JobError, InputError):
        return None  # the result stands without it
    return stages | {name: cost for name, cost in subject.costs["stages"].items() if name == "step"}


def price_formats(session: Session, rows: list[Json]) -> None:
    """Adds to each row that needs a conversion what that takes for the whole dataset, and when it has paid."""
    population, sample = session.subject.workload.population or 0, session.subject.epoch_samples
    rival = prose.fastest_unconverted(rows)
    for row in rows:
        if "conversion_s" in row["metrics"]:
            seconds = row["metrics"]["conversion_s"] * population / sample
            saved = population / rival["samples_per_s"] - population / row["samples_per_s"] if rival else 0
            apart = rival and (row["ci95"] or [row["samples_per_s"] * 0.9])[0] > rival["samples_per_s"]
            row["conversion"] = {
                "seconds": seconds,
                "bytes": row["metrics"]["converted_mb"] * 1e6 * population / sample,
                "compared": rival is not None,
                "pays_after_epochs": math.ceil(seconds / saved) if apart else None,
            }

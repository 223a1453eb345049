"""Decides what may be recommended, and which of two equally fast settings is to be preferred."""

import math

from suite.catalog.library import Library
from suite.values import conditions
from suite.values.metrics import Metric
from suite.values.options import Options
from suite.values.spec import Candidate, Level
from suite.values.trial import Trial

MIXING_FLOOR = 0.7
OTHER_LOAD = 0.15  # of the CPUs; more spoils a trial


def is_within_limits(trial: Trial, options: Options, nodes: int) -> bool:
    memory = trial.metrics.get(Metric.PEAK_MEMORY, 0) + trial.metrics.get(Metric.GROWTH, 0)
    return (
        mixes_well(trial)
        and memory * 1e6 <= (options.max_memory or math.inf)
        and cores_used(trial, nodes) <= 1.1 * (options.max_cpus or math.inf)
    )


def mixes_well(trial: Trial) -> bool:
    return trial.metrics.get(Metric.MIXING, 1) >= MIXING_FLOOR


def changes_pixels(trial: Trial) -> bool:
    return trial.metrics.get(Metric.PIXEL_CHANGE, 0) > conditions.MOST_PIXEL_CHANGE


def cores_used(trial: Trial, nodes: int) -> float:
    """Return how many cores the trial kept busy on each node."""
    return trial.rate * trial.metrics.get(Metric.CPU_PER_1000, 0) / 1000 / nodes


def is_disturbed(trial: Trial) -> bool:
    return trial.status == "ok" and trial.metrics.get(Metric.OTHER_LOAD, 0) > OTHER_LOAD


def cost(library: Library, candidate: Candidate, baseline: Candidate, level: Level | None = None) -> tuple[float, ...]:
    """Return a key that sorts the simpler and cheaper candidates first."""
    knobs = library.knobs
    turned = [
        name
        for name, value in candidate.settings.items()
        if value not in (knobs[name].default, knobs[name].plain_value)
    ]
    return (
        candidate != baseline,
        level.number if level else 0,
        library.isolated,
        library.needs_conversion(candidate.settings),
        candidate.batch_size != baseline.batch_size,
        candidate.workers,
        library.name != baseline.library,
        len(turned),
    )

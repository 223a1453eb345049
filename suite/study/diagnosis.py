"""Why the figures are what they are, and what a format costs."""

import math

from suite.search.bench import FED
from suite.study import policy
from suite.study.data import StudyData
from suite.study.study import Study
from suite.values import stages
from suite.values.metrics import Metric
from suite.values.result import Conversion, Diagnosis, Row, fastest_unconverted


def diagnose(study: Study, best: Row | None, measure: bool) -> Diagnosis:
    data = study.data
    costs, cpus = data.profile.stages, data.share.cpu_quota
    found = Diagnosis(costs, stages.bottleneck(costs, cpus, data.baseline.workers), data.profile.hottest)
    if best is None:
        return found
    workers, cpu_seconds = best.candidate.workers, best.metrics[Metric.CPU_PER_1000] / 1000
    if measure and (theirs := data.stages_of(study.library(best.library), best.candidate, study.measurer.runner)):
        cpu_seconds = stages.cpu_seconds(theirs)
        found.winner_stages, found.winner_bottleneck = theirs, stages.bottleneck(theirs, cpus, workers)
        found.ceiling = data.ceiling(max(workers, data.share.cpus), theirs)
        found.share_of_ceiling = best.rate / found.ceiling
    if best.metrics.get(Metric.UTILISATION, 0) >= FED:
        found.winner_bottleneck = "step"
    if "step" in costs:
        found.cores_to_feed_step = math.ceil(data.workload.local_ranks * cpu_seconds / costs["step"].wall)
    found.cores_used = policy.cores_used(best, data.workload.nodes)
    return found


def price_formats(data: StudyData, rows: list[Row]) -> None:
    """Adds to each row that needs a conversion what that takes for the whole dataset, and when it has paid."""
    population, rival = data.workload.population or 0, fastest_unconverted(rows)
    for row in rows:
        if Metric.CONVERSION not in row.metrics:
            continue
        scale = population / data.epoch_samples
        seconds, epochs = row.metrics[Metric.CONVERSION] * scale, None
        surely_reached = row.ci95[0] if row.ci95 else 0.9 * row.rate
        if rival and surely_reached > rival.rate:
            epochs = math.ceil(seconds / (population / rival.rate - population / row.rate))
        row.conversion = Conversion(seconds, row.metrics[Metric.CONVERTED] * 1e6 * scale, rival is not None, epochs)

"""Works out after how many epochs a cache or a converted copy has paid for itself, and whether that is in time."""

import math
from collections.abc import Iterable
from dataclasses import replace

from suite.catalog.knobs import CACHE
from suite.study.study import Study
from suite.values.caching import CacheOutlook, epochs_until_ahead
from suite.values.metrics import Metric
from suite.values.result import Row
from suite.values.spec import Candidate
from suite.values.stages import Cost


def too_late(study: Study, rows: list[Row]) -> list[Candidate]:
    """List the settings that would still be behind when the script ends, if its number of epochs is known."""
    epochs, rival = (study.log.journal.header.get("script") or {}).get("epochs"), _rival(rows)
    if not (epochs and rival):
        return []
    paying = (row for row in rows if _pays_first(row))
    return [row.candidate for row in paying if (_epochs_until_ahead(study, row, rival) or math.inf) > epochs]


def cache_outlook(study: Study, best: Row | None, leaderboard: list[Row]) -> CacheOutlook | None:
    """Describe the winner's cache, or else that of the fastest setting that has one."""
    rows = [row for row in [best, *leaderboard] if row and row.allowed]
    cached = next((row for row in rows if CACHE.of(row.settings)), None)
    outlook = study.data.cache_outlook(cached.candidate if cached else None)
    if not (outlook and cached):
        return outlook
    rival = _rival(rows)
    outlook = replace(outlook, first_epoch_rate=_first_epoch_rate(study, cached, rival))
    if rival:
        return replace(outlook, rival_rate=rival.rate, ahead_after_epochs=_epochs_until_ahead(study, cached, rival))
    return outlook


def _pays_first(row: Row) -> bool:
    return bool(CACHE.of(row.settings)) or Metric.CONVERSION in row.metrics


def _rival(rows: Iterable[Row]) -> Row | None:
    """Return the fastest row that pays nothing in advance, among the finalists if any is."""
    plain = [row for row in rows if not _pays_first(row)]
    return max(plain, key=lambda row: (row.phase == "confirm", row.rate), default=None)


def _epochs_until_ahead(study: Study, row: Row, rival: Row) -> int | None:
    first = 1 / (_first_epoch_rate(study, row, rival) if CACHE.of(row.settings) else row.rate)  # seconds a sample
    if Metric.CONVERSION in row.metrics:
        first += row.metrics[Metric.CONVERSION] / study.data.epoch_samples
    return epochs_until_ahead(first, 1 / row.rate, 1 / rival.rate)


def _first_epoch_rate(study: Study, row: Row, rival: Row | None) -> float:
    """Predict the rate while the cache fills. It is scaled from the rival's, so that the machine's drift cancels."""
    data = study.data
    outlook, costs = data.cache_outlook(row.candidate), data.profile.stages
    reading = sum(cost.wall for name, cost in costs.items() if name in ("read", "getitem", "decode", "transform"))
    storing = reading * (outlook.first_epoch_slowdown - 1) if outlook else 0.0
    ceiling = data.ceiling(row.candidate.workers, costs | {"storing": Cost(storing, storing)})
    reached = rival.rate / data.ceiling(rival.candidate.workers) if rival else 1.0
    return min(row.rate, reached * ceiling)

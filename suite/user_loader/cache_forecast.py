"""Predicts what `cache=true` would gain and take for a whole Dataset, from a survey of a few samples."""

from dataclasses import dataclass

from suite.caching.store import default_room
from suite.catalog import knobs
from suite.values import stages
from suite.values.caching import CacheOutlook, CacheSurvey
from suite.values.options import Options
from suite.values.spec import Settings
from suite.values.stages import Stages

_WORTH_TRYING = 0.85  # of a sample's time, that may be left once it is kept
_SHARE_OF_MAX_MEMORY = 0.5  # the rest is for the workers and their batches
_WAITING, _MOST_WORKERS_A_CPU = 1.5, 32  # as the search has them


@dataclass(frozen=True)
class CacheForecast:
    survey: CacheSurvey | None
    population: int
    options: Options

    @property
    def helps(self) -> bool:
        survey = self.survey
        return bool(survey and survey.bytes_per_sample and survey.kept_s < _WORTH_TRYING * survey.plain_s)

    @property
    def sample_bytes(self) -> float:
        return self.survey.bytes_per_sample if self.survey else 0.0

    @property
    def limit_mb(self) -> int:
        """Returns the value for `cache_mb`: 0, unless --max-memory leaves less than the cache would take by itself."""
        allowed = _SHARE_OF_MAX_MEMORY * (self.options.max_memory or 0)
        return max(1, int(allowed / 1e6)) if 0 < allowed < default_room() else 0

    def share(self, settings: Settings) -> float:
        """Returns the share of the samples for which the cache has room."""
        room = 1e6 * knobs.CACHE_MB.of(settings) or default_room()
        return min(1.0, room / max(1.0, self.population * self.sample_bytes))

    def outlook(self, settings: Settings) -> CacheOutlook | None:
        survey = self.survey
        if survey is None:
            return None
        if not survey.bytes_per_sample:
            return CacheOutlook("no call in its catalog both recurs and takes long", advice=survey.advice)
        share = self.share(settings)
        slowdown = 1 + share * max(0.0, survey.first_s / survey.plain_s - 1)
        size = share * self.population * self.sample_bytes
        return CacheOutlook(None, size, share, slowdown, survey.advice, remaining=survey.remaining)

    def first_epoch_workers(self, costs: Stages, cpus: int, batches: float) -> int:
        """Returns as many workers as an epoch without the cache has a use for."""
        cpus = min(cpus, max(1, (self.options.max_cpus or cpus * self.options.ranks) // self.options.ranks))
        hiding = min(stages.saturating_workers(costs, cpus), _MOST_WORKERS_A_CPU * cpus, batches / 2)
        return int(hiding) if hiding > _WAITING * cpus else cpus

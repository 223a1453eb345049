"""Decides which numbers of workers leave the training through a user's loader as it is."""

from collections.abc import Sequence
from dataclasses import dataclass

from suite.catalog import knobs
from suite.runner.runner import Runner
from suite.user_loader.requests import FindHazards, ObjectFacts
from suite.values import conditions
from suite.values.conditions import Hazard, Reliance
from suite.values.errors import InputError, JobError
from suite.values.metrics import Metric
from suite.values.spec import Candidate, Settings
from suite.values.trial import Trial

_REPEATED_DRAWS = Hazard(
    "repeated draws",
    "each worker would copy a random generator that the Dataset holds, and so make the same draws. "
    "A worker_init_fn that seeds it from get_worker_info().seed would cure that",
)


@dataclass(frozen=True)
class WorkerSafety:
    hazards: list[Hazard]
    own: Settings  # of the user's loader; empty for a bare Dataset, which has no workers of its own
    drops_last: bool

    @property
    def own_workers(self) -> int:
        return knobs.WORKERS.of(self.own)

    def learn_from(self, trials: Sequence[Trial]) -> None:
        if _REPEATED_DRAWS not in self.hazards and any(trial.metrics.get(Metric.REPEATED_DRAWS) for trial in trials):
            self.hazards.append(_REPEATED_DRAWS)

    def met_by(self, candidate: Candidate, in_threads: bool = False) -> list[Hazard]:
        """Returns the hazards that these settings run into."""
        own, workers = self.own_workers, candidate.workers
        adds_the_first = not own and workers > 0
        reads_in_other_processes = workers > 0 and not in_threads
        has_other_prefetch = workers > 0 and candidate.prefetch != knobs.PREFETCH.of(self.own)
        is_met = {
            "changed by the script": adds_the_first,
            "changed by loading": adds_the_first or (own > 0 and not reads_in_other_processes),
            "position": workers != own or has_other_prefetch or (workers > 0 and in_threads),
            "stream": adds_the_first or max(1, workers) != max(1, own),
            "no children": adds_the_first,
            "repeated draws": workers > own and reads_in_other_processes,
        }
        return [hazard for hazard in self.hazards if is_met[hazard.kind]]

    def can_start(self, candidate: Candidate, in_threads: bool = False) -> bool:
        return in_threads or all(hazard.kind != "no children" for hazard in self.met_by(candidate))

    def reliances(self, candidate: Candidate, in_threads: bool = False) -> list[Reliance]:
        return [self.reliance(hazard, candidate.workers) for hazard in self.met_by(candidate, in_threads)]

    def reliance(self, hazard: Hazard, workers: int | None = None) -> Reliance:
        named = [knobs.WORKERS.name, knobs.PREFETCH.name] if workers == self.own_workers else [knobs.WORKERS.name]
        changes_only_order = hazard.kind == "stream" and not self.drops_last
        return Reliance(conditions.WORKERS, named, conditions.ORDER if changes_only_order else None)

    def in_force(self) -> list[Hazard]:
        """Returns the hazards that rule out more workers, which a study would otherwise advise."""
        return self.met_by(Candidate("torch", self.own | {knobs.WORKERS.name: self.own_workers + 2}))


def of(reference: str, facts: ObjectFacts, runner: Runner, timeout: float) -> WorkerSafety:
    """Asks a trial process for the hazards of the user's loader."""
    try:
        hazards = runner.ask(FindHazards(reference), timeout)
    except (JobError, InputError) as error:  # if the loader itself fails, its first trial shows that in full
        why = conditions.why_unreadable(str(error))
        hazards = [Hazard("changed by loading", why), *([Hazard("stream", why)] if facts.is_stream else [])]
    return WorkerSafety(hazards, facts.settings or {}, facts.drops_last)

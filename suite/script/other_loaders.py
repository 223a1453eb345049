"""Finds a worker count for a script's loader that does not train, such as the one for validation.

That is nearly all there is to gain from such a loader, and it takes three or four audited trials.
"""

import math
import time
from dataclasses import dataclass

from suite.catalog.knobs import WORKERS
from suite.catalog.libraries import LIBRARIES
from suite.runner.runner import Runner
from suite.search.confirm import is_fed
from suite.study import policy
from suite.user_loader import worker_safety
from suite.user_loader.requests import DescribeObject
from suite.user_loader.worker_safety import WorkerSafety
from suite.values.errors import InputError, JobError
from suite.values.metrics import Metric
from suite.values.options import Options
from suite.values.script import Pace, ScriptLoader
from suite.values.spec import Candidate, ObjectWorkload, TrialSpec
from suite.values.trial import Trial

_TORCH = LIBRARIES["torch"].without_image_knobs()  # their Dataset runs as it is
_WINDOW_SECONDS = 0.7
_MOST_TRIALS = 3  # after the baseline's
_MOST_GROWTH = 8  # of the workers, from one trial to the next
_MOST_WORKERS_PER_CPU = 16
_WORTHWHILE = 1.1  # the least gain for which more workers are taken
_USUAL_BATCHES = 100  # in a pass over a stream of unknown length


def pace_of(trial: Trial, loader: ScriptLoader, ranks: int = 1) -> Pace:
    steady_rate = trial.metrics.get(Metric.STEADY_RATE, trial.rate)
    return Pace(trial.metrics.get(Metric.RESTART, 0.0), loader.batch_samples * ranks / steady_rate)


@dataclass(frozen=True)
class WorkerSearch:
    loader: ScriptLoader  # which gets what is found
    reference: str
    runner: Runner
    options: Options
    cpus: float  # of one rank
    deadline: float  # on the monotonic clock; no trial begins after it

    def run(self) -> None:
        try:
            facts = self.runner.ask(DescribeObject(self.reference), self.options.trial_timeout)
            first = self._measure(_TORCH.candidate(facts.settings or {}), facts.samples, None)
            if not first.rankable:
                self.loader.left_out = f"its trial gave no rate ({first.reason})"
                return
            self.loader.pace = self.loader.tuned_pace = pace_of(first, self.loader)
            safety = worker_safety.of(self.reference, facts, self.runner, self.options.trial_timeout)
            self._decide(first, self._with_more_workers(first, facts.samples, safety), safety)
        except (InputError, JobError) as error:  # the training loader can be tuned all the same
            self.loader.left_out = f"a trial could not read it ({str(error).splitlines()[-1]})"

    def _with_more_workers(self, first: Trial, samples: int | None, safety: WorkerSafety) -> Trial:
        best = first
        for _ in range(_MOST_TRIALS):
            workers = self._next_count(best)
            if workers is None or time.monotonic() > self.deadline:
                break
            more = _TORCH.candidate(first.candidate.settings | {WORKERS.name: workers})
            if not safety.can_start(more):
                break
            trial = self._measure(more, samples, first)
            is_allowed = trial.rankable and policy.is_within_limits(trial, self.options, nodes=1)
            if not is_allowed or self._seconds(best) < _WORTHWHILE * self._seconds(trial):
                break
            best = trial
        return best

    def _decide(self, first: Trial, best: Trial, safety: WorkerSafety) -> None:
        """Gives the loader the workers of the best trial, unless those would change what it delivers."""
        # A --set is meant for the training loader, so it vouches for no other.
        accepted = self.options.accept
        safety.learn_from([best])
        hazards = [hazard for hazard in safety.in_force() if not safety.reliance(hazard).is_accepted(accepted, ())]
        if hazards:
            self.loader.left_out = hazards[0].why
            if best is not first:
                gain = self._seconds(first) / self._seconds(best)
                self.loader.left_out += f". With --accept workers, one trial made a pass {gain:.1f}× as fast"
        elif best is not first:
            self.loader.changes = {WORKERS.name: best.candidate.workers}
            self.loader.tuned_pace = pace_of(best, self.loader)

    def _next_count(self, best: Trial) -> int | None:
        """As many as would keep the step or the CPUs busy, if their rate grew with their number."""
        if is_fed(best):
            return None
        present = best.candidate.workers
        for_the_step = 1 / max(best.metrics.get(Metric.STEADY_UTILISATION, 0.0), 1 / _MOST_GROWTH)
        for_the_cpus = self.cpus / max(policy.cores_used(best, nodes=1), 1e-3)
        wanted = math.ceil(max(1, present) * min(for_the_step, for_the_cpus))
        wanted = min(wanted, math.ceil(_MOST_WORKERS_PER_CPU * self.cpus), self.loader.batches or wanted)
        if stated := self.options.set.get(WORKERS.name):
            wanted = min(map(int, stated), key=lambda count: abs(count - wanted))
        return wanted if wanted > present else None

    def _seconds(self, trial: Trial) -> float:
        return pace_of(trial, self.loader).seconds(self.loader.batches or _USUAL_BATCHES)

    def _measure(self, candidate: Candidate, samples: int | None, first: Trial | None) -> Trial:
        """`first` is the trial of the loader as it stands, which needs no audit."""
        sample_seconds = max(1, first.candidate.workers) / first.rate if first else ObjectWorkload.sample_seconds
        workload = ObjectWorkload(
            self.reference, step=self.loader.step, population=samples, sample_seconds=sample_seconds
        )
        spec = TrialSpec(workload, candidate, self.options.seed, _WINDOW_SECONDS, audited=first is not None)
        return self.runner.run(spec, LIBRARIES["torch"], self.options.trial_timeout, code_is_proven=first is not None)

"""Tunes the workers of a script's loader that does not train, such as the one for validation.

That is nearly all there is to gain from such a loader, so the search gets only that knob, and three audited trials.
"""

import time
from dataclasses import dataclass, field, replace

from suite.catalog.knobs import PERSISTENT, WORKERS
from suite.catalog.library import Library
from suite.runner.runner import Runner
from suite.search.explore import Explorer
from suite.search.space import Space
from suite.study import policy
from suite.study.data import StudyData
from suite.study.spaces import Limits
from suite.user_loader import worker_safety
from suite.user_loader.requests import DescribeObject
from suite.user_loader.study import ObjectData, UserObject
from suite.values.conditions import Hazard
from suite.values.errors import InputError, JobError
from suite.values.metrics import Metric
from suite.values.script import Pace, ScriptLoader
from suite.values.spec import Candidate, TrialSpec
from suite.values.trial import Phase, Trial

_WINDOW_SECONDS = 0.7
_MOST_TRIALS = 4  # with the baseline's
_MOST_WORKERS_PER_CPU = 16  # more would spend the few trials on starting them
_WORTHWHILE = 1.1  # the least gain for which more workers are taken
_NEGLIGIBLE = 0.1  # of an epoch
_USUAL_BATCHES = 100  # in a pass over a stream of unknown length


def tune(loader: ScriptLoader, reference: str, training: StudyData, runner: Runner, deadline: float) -> None:
    """Notes in `loader` its pace and its best number of workers, or why it keeps its own."""
    try:
        data = _OtherData(loader, reference, training)
        data.look(runner)
        bench = _Bench(data, runner, deadline)
        baseline = bench.measure(data.baseline, "baseline")
        if not baseline.rankable:
            loader.left_out = f"its trial gave no rate ({baseline.reason})"
            return
        loader.pace = loader.tuned_pace = pace_of(baseline, loader)
        if bench.remaining() > 0 and not _is_negligible(loader, training):
            data.measure_stages(runner)
            Explorer(bench, [_space(data, loader)], data.ceiling_of, data.options.seed).run(lambda is_essential: 0.0)
        allowed = [trial for trial in bench.trials[1:] if trial.rankable and bench.allows(trial)]
        _decide(loader, baseline, allowed, data.unaccepted_hazards())
    except (InputError, JobError) as error:  # the training loader can be tuned all the same
        loader.left_out = f"a trial could not read it ({str(error).splitlines()[-1]})"


def _is_negligible(loader: ScriptLoader, training: StudyData) -> bool:
    """Tells whether its passes are too small a part of an epoch for other workers to show."""
    seconds, samples = loader.seconds(tuned=False), training.workload.population
    if not (seconds and samples and loader.passes and training.profile.stages) or loader.every_seconds:
        return False
    return loader.passes * seconds < _NEGLIGIBLE * samples / training.ceiling(training.baseline.workers)


def pace_of(trial: Trial, loader: ScriptLoader, ranks: int = 1) -> Pace:
    steady_rate = trial.metrics.get(Metric.STEADY_RATE, trial.rate)
    return Pace(trial.metrics.get(Metric.RESTART, 0.0), loader.batch_samples * ranks / steady_rate)


class _OtherData(ObjectData):
    """This is one rank's loader, with its share of the machine. Its Dataset runs as it is."""

    def __init__(self, loader: ScriptLoader, reference: str, training: StudyData) -> None:
        given = training.options
        options = replace(
            given,
            data=reference,
            step=loader.step,
            ranks=1,
            max_cpus=given.max_cpus and max(1, given.max_cpus // given.ranks),
            set={name: values for name, values in given.set.items() if name == WORKERS.name},
            keep=[],
            samples=None,
        )
        super().__init__(UserObject(reference), options, training.share)

    def look(self, runner: Runner) -> None:
        """Describes the loader without building it in the runner's host, which holds the training loader."""
        reference, timeout = self.source.name, self.options.trial_timeout
        self.facts = runner.ask(DescribeObject(reference), timeout)
        self.workload = replace(self.workload, population=self.facts.samples)
        self.baseline = self.torch.candidate(self.facts.settings or {})
        self._safety = worker_safety.of(reference, self.facts, runner, timeout)

    def adapt(self, library: Library) -> Library:
        return library.without_image_knobs()

    def unaccepted_hazards(self) -> list[Hazard]:
        # A --set is meant for the training loader, so it vouches for no other.
        accepted, reliance = self.options.accept, self._safety.reliance
        return [hazard for hazard in self.worker_hazards() if not reliance(hazard).is_accepted(accepted, ())]


@dataclass
class _Bench:
    """This runs the search's trials. They stay out of the study's log, which ranks the training loader's."""

    data: _OtherData
    runner: Runner
    deadline: float  # on the monotonic clock
    trials: list[Trial] = field(default_factory=list)

    def measure(self, candidate: Candidate, phase: Phase, give_up_below: float | None = None) -> Trial:
        data, is_changed = self.data, phase != "baseline"  # the loader as it stands needs no audit
        spec = TrialSpec(data.workload, candidate, data.options.seed, _WINDOW_SECONDS, give_up_below, is_changed)
        trial = self.runner.run(spec, data.torch, data.options.trial_timeout, self._guard, code_is_proven=is_changed)
        trial.phase = phase
        self.trials.append(trial)
        data.learn_from([trial])
        return trial

    def _guard(self) -> None:
        """Ends a trial at the deadline, once the baseline and one other have run."""
        if len(self.trials) > 1 and self.remaining() < 0:
            raise JobError("timeout", "the budget ran out before it finished")

    def remaining(self) -> float:
        return self.deadline - time.monotonic() if len(self.trials) < _MOST_TRIALS else 0.0

    def expected_seconds(self, candidate: Candidate) -> float:
        return max(trial.seconds for trial in self.trials)

    def allows(self, trial: Trial) -> bool:
        return policy.is_within_limits(trial, self.data.options, nodes=1)

    def cost(self, candidate: Candidate) -> tuple[float, ...]:
        return (candidate.workers,)


def _space(data: _OtherData, loader: ScriptLoader) -> Space:
    """Builds the study's space, held to the loader's own settings and to more workers.

    It includes the counts that need `--accept workers`, so that their gain can be shown.
    """
    whole, own = Limits(data).space(data.torch, "search"), data.baseline
    counts = [int(count) for count in whole.axes[WORKERS.name]]
    if WORKERS.name not in data.options.set:
        most = _MOST_WORKERS_PER_CPU * data.share.cpus
        counts = [min(count, most, loader.batches or most) for count in counts]
    more = dict.fromkeys(count for count in counts if count > own.workers)
    # Some knobs have a value only with workers.
    with_workers = data.torch.candidate({PERSISTENT.name: False} | own.settings | {WORKERS.name: own.workers + 1})
    axes = {name: (value,) for name, value in with_workers.settings.items()}
    return replace(whole, axes=axes | {WORKERS.name: (*more, own.workers)})


def _decide(loader: ScriptLoader, baseline: Trial, searched: list[Trial], hazards: list[Hazard]) -> None:
    """Gives the loader the fewest workers that are nearly the fastest, unless those would change what it delivers."""

    def seconds(trial: Trial) -> float:
        return pace_of(trial, loader).seconds(loader.batches or _USUAL_BATCHES)

    trials = [baseline, *searched]
    fast_enough = [trial for trial in trials if seconds(trial) < _WORTHWHILE * min(map(seconds, trials))]
    best = min(fast_enough, key=lambda trial: trial.candidate.workers)
    if hazards:
        loader.left_out = hazards[0].why
        if best is not baseline:
            gain = seconds(baseline) / seconds(best)
            loader.left_out += f". With --accept workers, one trial made a pass {gain:.1f}× as fast"
    elif best is not baseline:
        loader.changes = {WORKERS.name: best.candidate.workers}
        loader.tuned_pace = pace_of(best, loader)

"""Defines what a study needs to know of its data: how much of it a trial reads, and what the baseline is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from suite.catalog import knobs
from suite.catalog.knobs import Knob, Need
from suite.catalog.libraries import LIBRARIES
from suite.catalog.library import Library
from suite.runner.runner import Runner
from suite.trial.messages import MeasureStages
from suite.values import stages
from suite.values.caching import CacheOutlook
from suite.values.conditions import Hazard, Reliance
from suite.values.errors import InputError, JobError
from suite.values.machine import Machine
from suite.values.notices import Notice, notice
from suite.values.options import Options
from suite.values.result import DatasetFacts
from suite.values.spec import AnyWorkload, Candidate, Level, Settings, Value
from suite.values.stages import Profile, Stages
from suite.values.trial import Trial

NO_KEEP = "--keep names functions of your own Dataset, and image files have none. Leave it out."
_LEAST_SAMPLE = 32
_ROUNDS_IN_SAMPLE = 3
_NO_WAITING = 0.05  # of the time that loading a sample takes


class Source(Protocol):
    """This identifies the data of a study, before any of it is read."""

    @property
    def name(self) -> str: ...

    @property
    def default_recipe(self) -> str: ...

    @property
    def fingerprint(self) -> str:
        """The fingerprint changes whenever the data does."""

    @property
    def content_key(self) -> str:
        """This key is equal for copies of the data, wherever they lie."""


@dataclass(frozen=True)
class Route:
    """This describes how samples get from the data to the step under one candidate."""

    audit_path: object  # equal for candidates of which one full audit speaks for all
    batch_bytes: float  # as a batch leaves a worker
    reliances: list[Reliance]  # the conditions on which it rests, accepted or not
    level: Level | None = None  # on which it reaches the user's own loader, if that is the data
    is_suited: bool = True  # to this data, so that it is worth a trial
    dataset_copies: int = 0  # the processes that read the user's object, on one machine
    spawning_seconds: float = 0.0  # to start its workers once, where they are not forked


class StudyData(ABC):
    """This is the study's view of its data. Image files and the user's own loader each have a subclass."""

    source: Source
    workload: AnyWorkload
    baseline: Candidate
    profile = Profile({}, 0.0)  # of the baseline, once measured
    baseline_is_users = False
    audits_while_preparing = False  # so that a trial's time of preparation includes that of its audit
    selected: int | None = None  # how many files the sample was asked for; None for all
    remote_url: str | None = None  # what trials read from S3, if anything

    def __init__(self, options: Options, machine: Machine) -> None:
        self.options, self.machine = options, machine
        self.notices: list[Notice] = []
        self.needs_met: set[Need] = knobs.met_by_machine(bool(machine.gpus))
        self.has_stated_epoch = bool(options.epochs or options.samples)

    @abstractmethod
    def look(self, runner: Runner) -> None:
        """Learn enough of the data to set the baseline, and to measure what a sample costs."""

    @abstractmethod
    def require(self, library: Library) -> None:
        """Raise `UnsupportedError` if the library cannot load this data."""

    @abstractmethod
    def take(self, samples: int | None) -> None:
        """Make trials read about this many samples in an epoch, or all of them for None."""

    @abstractmethod
    def take_for_check(self) -> None: ...

    @property
    @abstractmethod
    def epoch_samples(self) -> int:
        """One epoch of a trial holds this many samples."""

    @abstractmethod
    def summary(self) -> str:
        """Say in one line how the data was read."""

    @abstractmethod
    def describe(self) -> DatasetFacts: ...

    @abstractmethod
    def stages_of(self, library: Library, candidate: Candidate, runner: Runner) -> Stages | None:
        """Measure what each stage costs under this candidate, or return None if the stages cannot be told apart."""

    @abstractmethod
    def route(self, library: Library, candidate: Candidate) -> Route: ...

    @abstractmethod
    def can_end_epochs(self, library: Library) -> bool:
        """Tell whether a trial can end this library's epoch at will, to time the steady rate and the restart apart."""

    def _reliances_of_knobs(self, library: Library, candidate: Candidate, own: Settings) -> list[Reliance]:
        """List the conditions that come with the candidate's values, except values that the user's `own` loader has."""
        return [
            Reliance(condition, [name])
            for name, value in candidate.settings.items()
            if (condition := library.knobs[name].conditions.get(value)) and own.get(name) != value
        ]

    def take_validation(self) -> None:  # noqa: B027
        """Have trials validate after each epoch, if the data allows."""

    def go_on_without_changed_files(self) -> bool:
        """Leave out the files that changed during the study, and tell whether there were any."""
        return False

    def cache_outlook(self, winner: Candidate | None) -> CacheOutlook | None:
        return None

    def holds_for_all_data(self, trial: Trial) -> bool:
        """Tell whether the whole dataset would give the figure that this trial's sample gave."""
        return True

    def learn_from(self, trials: Sequence[Trial]) -> None:  # noqa: B027
        """Take note of what the audits of these trials have shown about the data."""

    def worker_hazards(self) -> list[Hazard]:
        """List the reasons why the user's loader may not simply get more workers."""
        return []

    def adapt(self, library: Library) -> Library:
        """Return the library with only the knobs that act on this data."""
        return library

    def reads_remotely(self, library: Library, settings: Settings) -> bool:
        return False

    def only_computes(self) -> bool:
        """Tell whether loading is known to be work for the CPUs of one process tree, with no device and no waiting."""
        loading = [cost for name, cost in self.profile.stages.items() if name != "step"]
        waits = sum(cost.wall - cost.cpu for cost in loading) > _NO_WAITING * sum(cost.wall for cost in loading)
        return not (waits or self.machine.gpus or self.remote_url or self.workload.ranks > 1)

    def workload_for(self, library: Library, candidate: Candidate) -> AnyWorkload:
        return self.workload

    def narrowed(self, knob: Knob, values: Sequence[Value]) -> Sequence[Value]:
        """Return those of a knob's values that suit this data, the best guess first."""
        return values

    def has_room_for(self, knob: Knob, value: Value, memory: float) -> bool:
        return True

    def can_measure(self, library: Library, samples_in_a_round: int) -> bool:
        is_whole = self.epoch_samples >= (self.workload.population or 0)
        has_rounds = samples_in_a_round * _ROUNDS_IN_SAMPLE <= self.epoch_samples
        return is_whole or has_rounds or self.can_end_epochs(library)

    def sample_size(self, libraries: Sequence[Library], epoch_seconds: float, largest_round: int = 0) -> int | None:
        """Size the sample at about `epoch_seconds` of the baseline's work.

        The size is a power of two, so that later studies find the sample already converted.
        """
        stretches = all(map(self.can_end_epochs, libraries))  # then the step never has to go through the sample
        loading = {name: cost for name, cost in self.profile.stages.items() if name != "step"}
        rate = self.ceiling(max(self.baseline.workers, self.share.cpus), loading if stretches else None)
        timed = 2 ** round(math.log2(max(1, rate * epoch_seconds)))
        return max(timed, self._least_sample(libraries, largest_round))

    def _least_sample(self, libraries: Sequence[Library], largest_round: int) -> int:
        if all(map(self.can_end_epochs, libraries)):
            return _LEAST_SAMPLE * self.workload.ranks
        # Where an epoch cannot be stretched, the sample itself must hold several rounds.
        step_bound = stages.bottleneck(self.profile.stages, self.share.cpu_quota, self.share.cpus) == "step"
        together = 2 if step_bound else max(2, self.baseline.workers)
        return self.workload.ranks * max(4 * self.baseline.batch_size * together, 7 * largest_round)

    @property
    def torch(self) -> Library:
        return self.adapt(LIBRARIES["torch"])

    @property
    def share(self) -> Machine:
        """Each rank may use this part of the machine."""
        return self.machine.share(self.workload.local_ranks)

    def _stock_settings(self, batch_size: int) -> Settings:
        return {
            knobs.BATCH_SIZE.name: batch_size,
            knobs.WORKERS.name: self.share.cpus,
            knobs.PERSISTENT.name: False,
            knobs.PIN_MEMORY.name: bool(self.machine.gpus),
        }

    def _set_baseline(self, settings: Settings) -> None:
        stated = [int(knobs.BATCH_SIZE.parse(size)) for size in self.options.set.get(knobs.BATCH_SIZE.name, [])]
        self.baseline = self.torch.candidate(settings)
        if stated and self.baseline.batch_size not in stated:
            self.baseline = self.baseline.changed(batch_size=stated[0])

    def measure_profile(self, runner: Runner) -> None:
        self.profile = runner.ask(MeasureStages(self.workload, self.baseline), self.options.trial_timeout)
        if self.machine.gpus and self.profile.cuda_problem:
            self.needs_met.discard(knobs.GPU)
            self.note_once(notice("gpu-unusable", gpu=self.machine.gpus[0], problem=self.profile.cuda_problem))

    def _measure_stages(self, candidate: Candidate, runner: Runner) -> Stages | None:
        """Measure the loading stages. The step is taken to cost what it did for the baseline."""
        try:
            measured = runner.ask(MeasureStages(replace(self.workload, step="none"), candidate), 30).stages
        except (JobError, InputError):
            return None  # the result stands without them
        return measured | {name: cost for name, cost in self.profile.stages.items() if name == "step"}

    def ceiling(self, workers: int, costs: Stages | None = None) -> float:
        """Return the highest rate that the stage costs allow all ranks together, each with this many workers."""
        return self.workload.ranks * stages.ceiling(costs or self.profile.stages, self.share.cpu_quota, workers)

    def ceiling_of(self, candidate: Candidate) -> float:
        """Return the best guess at a candidate's rate before any trial of it."""
        return self.ceiling(candidate.workers)

    def note_once(self, warning: Notice) -> None:
        if all(known.code != warning.code for known in self.notices):
            self.notices.append(warning)


def consumer_of(options: Options, nodes: int) -> dict[str, Any]:
    """Return the fields that every kind of workload has."""
    return {"step": options.step, "precision": options.precision, "ranks": options.ranks, "nodes": nodes}

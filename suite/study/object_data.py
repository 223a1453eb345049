"""A study's data, when that is the user's own Dataset, DataLoader or DataModule."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import replace

from suite.data.sources import NO_CLASSES, UserObject
from suite.loading import knobs
from suite.loading.knobs import Knob
from suite.loading.library import Library
from suite.report import pasting
from suite.runner.runner import Runner
from suite.study.data import StudyData, consumer_of
from suite.system import cache, progress
from suite.tasks import step_names
from suite.trial.messages import DescribeObject, ObjectFacts
from suite.values import conditions, stages, units
from suite.values.errors import InputError
from suite.values.machine import Machine
from suite.values.notices import notice
from suite.values.options import Options
from suite.values.result import DatasetFacts
from suite.values.spec import Candidate, ObjectWorkload, Settings, Value
from suite.values.stages import Stages

_IMPORT_SECONDS = 3.0


class ObjectData(StudyData):
    source: UserObject
    workload: ObjectWorkload
    facts: ObjectFacts

    def __init__(self, source: UserObject, options: Options, machine: Machine, nodes: int = 1) -> None:
        """Refuses the options that are for image files."""
        super().__init__(options, machine)
        given = {
            "--recipe": options.recipe or options.val_recipe,
            "--page-cache cold": options.page_cache == "cold",
            "--store": options.store,
        }
        if misplaced := [option for option, value in given.items() if value]:
            raise InputError(f"{misplaced[0]} applies to image files. Your own Dataset reads and transforms by itself.")
        if options.classes:
            raise InputError(NO_CLASSES)
        if options.target_accuracy:
            raise InputError("--target-accuracy needs class folders with a validation split, and a model as --step.")
        self.source = source
        self.workload = ObjectWorkload(source.name, **consumer_of(options, nodes))

    def look(self, runner: Runner) -> None:
        patience = 5 * self.options.trial_timeout
        if self.workload.ranks == 1:  # ranks each build their own, as it may depend on the rank
            progress.report("Building your data", 0, 1)
            runner.build_once(self.source.name, patience)
        facts = self.facts = runner.ask(DescribeObject(self.source.name), patience)
        self._check_options()
        if facts.prebatched:
            self.notices.append(notice("prebatched"))
        shares = self.workload.ranks if facts.is_one_ranks else 1
        self.workload = replace(self.workload, population=facts.samples and facts.samples * shares)
        if self._own.get(knobs.PIN_MEMORY.name):
            self.needs_met.add(knobs.GPU)  # so that it stays on, for the GPU that they will train on
        self.baseline_is_users = facts.settings is not None
        self.set_baseline(facts.settings or self.stock_settings(int(knobs.BATCH_SIZE.default)))

    def measure_profile(self, runner: Runner) -> None:
        super().measure_profile(runner)
        self.workload = replace(self.workload, sample_seconds=stages.worker_seconds(self.profile.stages))
        self.baseline = self.torch.candidate(self.baseline.settings)  # with the knobs that have now been found to act

    def _check_options(self) -> None:
        facts, options = self.facts, self.options
        own_size = [str(knobs.BATCH_SIZE.of(facts.settings or {}))]
        if facts.fixes_batch_size and options.set.get(knobs.BATCH_SIZE.name, own_size) != own_size:
            raise InputError("Your loader's batch sampler or dataset decides the batch size. Leave out --batch-size.")
        if facts.is_stream and options.ranks > 1:
            raise InputError(
                "Nothing makes an IterableDataset give ranks equal shares, so DDP could hang. Use --ranks 1."
            )
        if options.epochs and not (facts.samples or options.samples):
            raise InputError("This stream has no known end. Add --samples N to say how long an epoch is.")

    def is_plain_pytorch(self, candidate: Candidate) -> bool:
        return pasting.is_plain(candidate)

    def adapt(self, library: Library) -> Library:
        library = library.without_image_knobs()
        found = self.profile.shortcuts if library.name == "torch" else []
        return library.with_knobs([*library.own_knobs, *(knob for knob in knobs.SHORTCUTS if knob.name in found)])

    def has_room_for(self, knob: Knob, value: Value, memory: float) -> bool:
        if knob.name != knobs.CACHE.name or not value:
            return True
        size = (self.workload.population or 0) * self.profile.sample_bytes
        room = min(memory, shutil.disk_usage(cache.folder("objects")).free)
        return size < room / 2 and self.workload.ranks == 1  # each rank would fill its own, from a new share each epoch

    def abilities(self, library: Library) -> list[str]:
        return self.facts.abilities

    @property
    def _own(self) -> Settings:
        return self.facts.settings or {}

    def narrowed(self, knob: Knob, values: Sequence[Value]) -> Sequence[Value]:
        present = (self._own | self.baseline.settings).get(knob.name)
        match knob.name:
            case knobs.BATCH_SIZE.name if self.facts.fixes_batch_size or self.facts.is_wrapped:
                return [self.baseline.batch_size]  # a wrapper may count on it
            case knobs.WORKERS.name:
                return self._worker_counts(list(map(int, values)))
            case knobs.PREFETCH.name if (draws := step_names.draws(self.workload.step)) > 1:
                values = [*values, draws]  # with which even one worker has a whole update ready
            case knobs.FETCH.name:
                return values
            case knobs.IN_ORDER.name:
                return [knob.default if present is None else present]  # the user's sampler may mean its order
            case knobs.PIN_MEMORY.name if not self.machine.gpus:
                return [bool(present)]
            case knobs.METHOD.name if not self.profile.repeatable:
                return values[::-1]
            case knobs.PERSISTENT.name:
                return [bool(present), not present]
        return values if present is None else list(dict.fromkeys([present, *values]))

    def _worker_counts(self, counts: list[int]) -> list[int]:
        if self.facts.spawns and counts[0] > self.share.cpus:  # more start in turns, for seconds each
            counts.sort(key=lambda count: abs(count - self.share.cpus))
        if "initialisers" in self.facts.abilities and self.baseline.workers:
            return [count for count in counts if count]  # without workers it would not run
        if knobs.FETCH.name in self.profile.shortcuts:
            return sorted(counts, key=bool)  # a whole batch comes sooner than a worker could send it
        return counts

    def spawning_seconds(self, library: Library, candidate: Candidate) -> float:
        if not self.facts.spawns or library.uses_threads(candidate.settings):
            return 0.0
        return _IMPORT_SECONDS * math.ceil(candidate.workers / self.share.cpus)

    def _rests_on(self, library: Library, candidate: Candidate) -> list[str]:
        found = []
        if candidate.settings.get(knobs.PERSISTENT.name) and not self._own.get(knobs.PERSISTENT.name):
            found.append(conditions.PERSISTENT)
        if candidate.workers and library.uses_threads(candidate.settings) and not self.profile.repeatable:
            found.append(conditions.THREADS)
        return found

    def audit_path(self, library: Library, candidate: Candidate) -> object:
        in_threads = library.uses_threads(candidate.settings)
        # A race or a stream's shares depend on the very count. Processes share alike from two up.
        workers = candidate.workers if in_threads or self.facts.is_stream else min(2, candidate.workers)
        others = (knobs.PERSISTENT, *knobs.SHORTCUTS)
        return library.name, in_threads, workers, *(candidate.settings.get(knob.name) for knob in others)

    def can_end_epochs(self, library: Library) -> bool:
        return not self.has_stated_epoch

    def take(self, samples: int | None) -> None:
        if self.has_stated_epoch:  # otherwise each trial ends its epoch when it has seen enough
            self._limit_to(samples or self.workload.population)

    def take_for_check(self) -> None:
        self._limit_to(self.options.samples or self.sample_size([], 3.0))

    def _limit_to(self, samples: int | None) -> None:
        self.workload = replace(self.workload, limit=samples and math.ceil(samples / self.workload.ranks))

    @property
    def epoch_samples(self) -> int:
        known = [self.workload.population, (self.workload.limit or 0) * self.workload.ranks]
        return min(filter(None, known), default=0)

    def stages_of(self, library: Library, candidate: Candidate, runner: Runner) -> Stages | None:
        takes_shortcut = any(knob.of(candidate.settings) != knob.default for knob in knobs.SHORTCUTS)
        return None if takes_shortcut else self.profile.stages

    def summary(self) -> str:
        facts, kind = self.facts, "Dataset" if self.facts.settings is None else "DataLoader"
        samples = self.workload.population
        size = "of unknown length" if samples is None else f"of {units.counted(samples, 'sample')}"
        return f"Read your own {kind}: {'a stream' if facts.is_stream else 'an indexed dataset'} {size}."

    def describe(self) -> DatasetFacts:
        return DatasetFacts(
            name=self.source.name,
            fingerprint=self.source.fingerprint,
            content_key=self.source.content_key,
            samples=self.workload.population or 0,
            tuned_on=self.epoch_samples,
            endless=self.workload.population is None,
            is_lightning=self.facts.is_lightning,
            built_at=self.facts.built_at,
            obstacle=self.facts.obstacle,
            is_stream=self.facts.is_stream,
            own_settings=self.facts.settings,
        )

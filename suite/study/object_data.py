"""A study's data, when that is the user's own Dataset, DataLoader or DataModule."""

import math
from collections.abc import Sequence
from dataclasses import replace

from suite.data.sources import NO_CLASSES, UserObject
from suite.loading import knobs
from suite.loading.knobs import Knob
from suite.loading.library import Library
from suite.runner.runner import Runner
from suite.study.data import StudyData
from suite.trial.messages import DescribeObject, ObjectFacts
from suite.values.errors import InputError
from suite.values.machine import Machine
from suite.values.notices import notice
from suite.values.options import Options
from suite.values.result import DatasetFacts
from suite.values.spec import Candidate, ObjectWorkload, Value
from suite.values.stages import Stages


class ObjectData(StudyData):
    source: UserObject
    workload: ObjectWorkload
    facts: ObjectFacts

    def __init__(self, source: UserObject, options: Options, machine: Machine, nodes: int = 1) -> None:
        """Refuses the options that are for image files."""
        super().__init__(options, machine)
        given = {
            "--recipe": options.recipe,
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
        self.workload = ObjectWorkload(source.name, step=options.step, ranks=options.ranks, nodes=nodes)

    def look(self, runner: Runner) -> None:
        facts = self.facts = runner.ask(DescribeObject(self.source.name), 5 * self.options.trial_timeout)
        self._check_options()
        if facts.prebatched:
            self.notices.append(notice("prebatched"))
        self.workload = replace(self.workload, population=facts.samples)
        self.baseline_is_users = facts.settings is not None
        self.set_baseline(facts.settings or self.stock_settings(int(knobs.BATCH_SIZE.default)))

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

    def adapt(self, library: Library) -> Library:
        return library.without_image_knobs()

    def abilities(self, library: Library) -> list[str]:
        return ["objects", "streams"] if self.facts.is_stream else ["objects"]

    def searched_values(self, knob: Knob) -> Sequence[Value] | None:
        if knob.name == knobs.BATCH_SIZE.name and self.facts.fixes_batch_size:
            return [self.baseline.batch_size]
        if knob.name == knobs.IN_ORDER.name:
            return [knob.of(self.baseline.settings)]  # the user's sampler may mean its order
        if knob.name == knobs.METHOD.name and self.facts.has_worker_init:
            return ["process"]
        return None

    def take(self, samples: int | None) -> None:
        limit = samples or self.workload.population
        self.workload = replace(self.workload, limit=limit and math.ceil(limit / self.workload.ranks))

    def take_for_check(self) -> None:
        self.take(self.options.samples if self.has_stated_epoch else self.sample_size(3.0))

    @property
    def epoch_samples(self) -> int:
        workload = self.workload
        return int(min((workload.limit or math.inf) * workload.ranks, workload.population or math.inf))

    def workload_for(self, candidate: Candidate) -> ObjectWorkload:
        """Nothing is converted, so each trial takes as many whole rounds as it needs."""
        if not self.workload.limit or self.has_stated_epoch:
            return self.workload
        per_round = max(1, candidate.workers) * candidate.batch_size
        return replace(self.workload, limit=per_round * max(7, math.ceil(self.workload.limit / per_round)))

    def stages_of(self, library: Library, candidate: Candidate, runner: Runner) -> Stages:
        return self.profile.stages

    def describe(self) -> DatasetFacts:
        return DatasetFacts(
            name=self.source.name,
            fingerprint=self.source.fingerprint,
            samples=self.workload.population or 0,
            tuned_on=self.epoch_samples,
            endless=self.workload.population is None,
        )

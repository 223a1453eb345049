"""Plans the study of the user's own Dataset, DataLoader or DataModule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.catalog import knobs, steps
from suite.catalog.knobs import Knob
from suite.catalog.library import Library
from suite.images import study
from suite.images.sources import NO_CLASSES
from suite.runner.runner import Runner
from suite.study.data import Route, StudyData, consumer_of
from suite.system import progress, references
from suite.user_loader import levels, worker_safety
from suite.user_loader.cache_forecast import CacheForecast
from suite.user_loader.levels import Part, Plan
from suite.user_loader.requests import DescribeObject, ObjectFacts, Survey, SurveyObject
from suite.values import conditions, stages, units
from suite.values.caching import CacheOutlook
from suite.values.conditions import Hazard, Reliance
from suite.values.errors import InputError, JobError, UnsupportedError
from suite.values.machine import Machine
from suite.values.notices import notice
from suite.values.options import Options
from suite.values.result import DatasetFacts
from suite.values.spec import Candidate, ObjectWorkload, Settings, Value
from suite.values.stages import Stages
from suite.values.trial import Trial

_IMPORT_SECONDS = 3.0  # in a worker that is spawned
_CHECKED_SECONDS = 3.0  # of the baseline's work, which `check` audits
_FIRST_EPOCH_SHARE = 0.85  # of the best rate without a cache, that the workers must reach while they fill one
_FUSED: Settings = {knobs.DECODER.name: "torchvision", knobs.NORMALIZE.name: "batch", knobs.WORKERS.name: 1}


@dataclass(frozen=True)
class UserObject:
    """This names a Dataset, DataLoader or DataModule, whose files we cannot see."""

    name: str  # a reference
    default_recipe: str = "imagenet"  # it has no use for one, but stored names of studies hold this

    @property
    def fingerprint(self) -> str:
        return references.version(self.name)

    @property
    def content_key(self) -> str:
        return references.identity(self.name)


class ObjectData(StudyData):
    source: UserObject
    workload: ObjectWorkload
    facts: ObjectFacts
    survey = Survey()
    audits_while_preparing = True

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
        self.workload = ObjectWorkload(source.name, keep=tuple(options.keep), **consumer_of(options, nodes))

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
        self.needs_met |= facts.traits.needs_met - {knobs.GPU}
        if self._theirs.get(knobs.PIN_MEMORY.name):
            self.needs_met.add(knobs.GPU)  # so that it stays on, for the GPU that they will train on
        self.baseline_is_users = facts.settings is not None
        self._safety = worker_safety.of(self.source.name, facts, runner, patience)
        ours = self._stock_settings(int(knobs.BATCH_SIZE.default))
        if self._safety.in_force():
            ours[knobs.WORKERS.name] = 0
        self._set_stock_baseline(facts.settings or ours)

    def measure_stages(self, runner: Runner) -> None:
        super().measure_profile(runner)
        self.workload = replace(self.workload, sample_seconds=stages.worker_seconds(self.profile.stages))

    def measure_profile(self, runner: Runner) -> None:
        self.measure_stages(runner)
        try:
            remembers = any(hazard.kind == "changed by loading" for hazard in self._safety.hazards)
            request = SurveyObject(self.source.name, self.workload.keep, remembers)
            self.survey = runner.ask(request, self.options.trial_timeout)
        except (JobError, InputError) as error:  # the loader itself has worked, so the study can go on
            if self.options.keep and isinstance(error, InputError):
                raise
            self.notices.append(notice("survey-failed", error=str(error).strip().splitlines()[-1]))
        self._set_stock_baseline(self.baseline.settings)  # with the knobs that have now been found to act

    def _set_stock_baseline(self, settings: Settings) -> None:
        stock = {name: value for name, value in knobs.STOCK_PIPELINE.items() if name in self.torch.knobs}
        self._set_baseline(settings | stock)

    def _check_options(self) -> None:
        facts, options = self.facts, self.options
        their_size = [str(knobs.BATCH_SIZE.of(self._theirs))]
        if facts.fixes_batch_size and options.set.get(knobs.BATCH_SIZE.name, their_size) != their_size:
            raise InputError("Your loader's batch sampler or dataset decides the batch size. Leave out --batch-size.")
        if facts.is_stream and options.ranks > 1:
            raise InputError(
                "Nothing makes an IterableDataset give ranks equal shares, so DDP could hang. Use --ranks 1."
            )
        if options.epochs and not (facts.samples or options.samples):
            raise InputError("This stream has no known end. Add --samples N to say how long an epoch is.")

    @property
    def _theirs(self) -> Settings:
        return self.facts.settings or {}

    @property
    def _cache(self) -> CacheForecast:
        return CacheForecast(self.survey.cache, self.workload.population or 0, self.options)

    def _plan(self, library: Library, settings: Settings) -> Plan:
        """Returns the plan that a trial and `suite.load` will follow too."""
        return levels.plan(library, settings, self.facts.traits)

    def require(self, library: Library) -> None:
        if fallbacks := self._plan(library, {}).fallbacks:
            raise UnsupportedError(fallbacks[0].reason.removesuffix("."))

    def route(self, library: Library, candidate: Candidate) -> Route:
        settings, workers = candidate.settings, candidate.workers
        plan, in_threads = self._plan(library, settings), library.uses_threads(settings)
        fills_too_slowly = knobs.CACHE.of(settings) and not self._keep_up(workers)
        # The image pipeline runs none of their code, and starts anew when the folder changes.
        runs_their_code = not plan.reads_as_image_data
        rounds_of_spawning = math.ceil(workers / self.share.cpus) if self.facts.spawns and not in_threads else 0
        return Route(
            audit_path=self._audit_path(library, candidate),
            batch_bytes=candidate.batch_size * self.profile.sample_bytes,
            reliances=self._reliances(library, candidate, plan, runs_their_code),
            level=plan.level,
            is_suited=self._safety.can_start(candidate, in_threads) and not (fills_too_slowly or plan.fallbacks),
            dataset_copies=workers * self.workload.local_ranks if runs_their_code and not in_threads else 0,
            spawning_seconds=_IMPORT_SECONDS * rounds_of_spawning,
        )

    def _reliances(self, library: Library, candidate: Candidate, plan: Plan, runs_their_code: bool) -> list[Reliance]:
        found = self._reliances_of_knobs(library, candidate, self._theirs)
        found += self._safety.reliances(candidate, plan.uses_threads)
        if candidate.batch_size != self.baseline.batch_size:
            found.append(Reliance(conditions.BATCH_SIZE, [knobs.BATCH_SIZE.name]))
        if plan.pipeline == levels.OWN_ORDER:
            found.append(Reliance(conditions.ORDER))
        persists = candidate.settings.get(knobs.PERSISTENT.name) and not self._theirs.get(knobs.PERSISTENT.name)
        if runs_their_code and persists:
            found.append(Reliance(conditions.PERSISTENT, [knobs.PERSISTENT.name]))
        if runs_their_code and plan.uses_threads and not self.facts.traits.is_thread_safe:
            found.append(Reliance(conditions.THREADS, [knobs.METHOD.name]))
        return found

    def learn_from(self, trials: Sequence[Trial]) -> None:
        self._safety.learn_from(trials)

    def worker_hazards(self) -> list[Hazard]:
        return self._safety.in_force()

    def _audit_path(self, library: Library, candidate: Candidate) -> object:
        in_threads = library.uses_threads(candidate.settings)
        # A race or a stream's shares depend on the very count. Processes share alike from two up.
        workers = candidate.workers if in_threads or self.facts.is_stream else min(2, candidate.workers)
        others = tuple(candidate.settings.get(knob.name) for knob in (knobs.PERSISTENT, *knobs.SHORTCUTS))
        return library.pixel_path(candidate.settings), in_threads, workers, others

    def _keep_up(self, workers: int) -> bool:
        """Tells whether these workers do for the first epoch. A trial of the cache shows only later ones."""
        needed, baseline = self.baseline.workers, self.baseline
        if not (self._safety.in_force() or self.facts.spawns):
            batches = (self.workload.population or math.inf) / (baseline.batch_size * self.workload.ranks)
            needed = max(needed, self._cache.first_epoch_workers(self.profile.stages, self.share.cpus, batches))
        is_asked_for = knobs.WORKERS.name in self.options.set
        return is_asked_for or self.ceiling(workers) >= _FIRST_EPOCH_SHARE * self.ceiling(needed)

    def adapt(self, library: Library) -> Library:
        return library.with_knobs(filter(self._acts, levels.for_objects(library).own_knobs))

    def _acts(self, knob: Knob) -> bool:
        """Tells whether a knob can act on this Dataset. One that is asked for by name gets its chance."""
        is_stated = knob.name in self.options.set
        match knob.name:
            case knobs.RUN_AHEAD.name:
                return False  # their Dataset may change between epochs, so the next one cannot be begun early
            case knobs.FETCH.name:
                return knobs.ARRAY_INDEXING in self.needs_met
            case knobs.CACHE.name | knobs.CACHE_MB.name:
                return knobs.INDEXED in self.needs_met and (self._cache.helps or knobs.CACHE.name in self.options.set)
            case knobs.WORKER_THREADS.name:
                return is_stated or bool(self.profile.thread_pools)
            case knobs.DECODER.name if self.survey.has_compose:
                return True
        return not knob.images_only or self.facts.folder is not None

    def narrowed(self, knob: Knob, values: Sequence[Value]) -> Sequence[Value]:
        present = (self._theirs | self.baseline.settings).get(knob.name)
        match knob.name:
            case knobs.BATCH_SIZE.name if self.facts.fixes_batch_size or self.facts.is_wrapped:
                return [self.baseline.batch_size]  # a wrapper may count on it
            case knobs.WORKERS.name:
                return [count for count in self._worker_counts(list(map(int, values))) if count >= knob.minimum]
            case knobs.PREFETCH.name if (draws := steps.named(self.workload.step).draws) > 1:
                values = [*values, draws]  # with which even one worker has a whole update ready
            case knobs.CACHE.name if self.facts.folder:
                return knob.values  # the search starts from its files, and from its decoded pixels
            case knobs.CACHE_MB.name:
                return [self._cache.limit_mb]
            case knobs.FETCH.name | knobs.CACHE.name | knobs.WORKER_THREADS.name:
                return values
            case knobs.IN_ORDER.name if self.facts.is_stream:
                return [knob.default if present is None else present]
            case knobs.PIN_MEMORY.name if not self.machine.gpus:
                return [bool(present)]
            case knobs.METHOD.name if not self.facts.traits.is_thread_safe:
                return values[::-1]
            case knobs.PERSISTENT.name:
                keeps_workers = self.facts.folder and not self._plan(self.torch, _FUSED | {knob.name: True}).fallbacks
                return knob.values if keeps_workers else [bool(present), not present]
            case knobs.DECODER.name if not self.facts.folder:
                return ["torchvision", "pillow"]  # their code decodes, so it is fused or it is not
            case _ if knob.images_only:
                on_the_host = [value for value in values if knobs.GPU not in knob.needs.get(value, ())]
                return [value for value in on_the_host if self._is_open(knob, value)]
        return values if present is None else list(dict.fromkeys([present, *values]))

    def _is_open(self, knob: Knob, value: Value) -> bool:
        return knob.name not in self.torch.knobs or not self._plan(self.torch, _FUSED | {knob.name: value}).fallbacks

    def _worker_counts(self, counts: list[int]) -> list[int]:
        if self.facts.spawns and counts[0] > self.share.cpus:  # more start in turns, for seconds each
            counts.sort(key=lambda count: abs(count - self.share.cpus))
        if self._cache.helps and not self._keep_up(counts[0]):
            enough = filter(self._keep_up, sorted({self.baseline.workers, *counts}))
            counts = list(dict.fromkeys([next(enough, counts[0]), *counts]))
        counts = list(dict.fromkeys([*counts, self.baseline.workers]))  # which may turn out to be all that is safe
        if Part.INITIALISER in self.facts.traits.parts and self.baseline.workers:
            return [count for count in counts if count]  # without workers it would not run
        if knobs.ARRAY_INDEXING in self.needs_met:
            return sorted(counts, key=bool)  # a whole batch comes sooner than a worker could send it
        return counts

    def has_room_for(self, knob: Knob, value: Value, memory: float) -> bool:
        folder = self.facts.folder
        if folder is None or knob.name != knobs.STORAGE.name or value == knob.default:
            return True
        if value == knobs.SHRUNK:
            return study.is_worth_shrinking(self, folder.sizes, folder.resolution)
        return study.fits_decoded(self, study.decoded_bytes(self, folder.sizes, folder.files), memory)

    def workload_for(self, library: Library, candidate: Candidate) -> ObjectWorkload:
        if not knobs.CACHE.of(candidate.settings):
            return self.workload
        share = self._cache.share(candidate.settings)
        return replace(
            self.workload, cached_share=share, cached_bytes=self._cache.sample_bytes, fewest_cached=self.fewest_cached
        )

    @property
    def fewest_cached(self) -> int:
        """So many samples must be in the cache for a pass over only those to be like a later epoch."""
        return self.survey.cache.fewest_samples if self.survey.cache else 0

    def cache_outlook(self, winner: Candidate | None) -> CacheOutlook | None:
        return self._cache.outlook(winner.settings if winner else {})

    def can_end_epochs(self, library: Library) -> bool:
        return not self.has_stated_epoch and self._plan(library, {}).pipeline != levels.OWN_ORDER

    def can_measure(self, library: Library, samples_in_a_round: int) -> bool:
        return self.has_stated_epoch or super().can_measure(library, samples_in_a_round)

    def sample_size(self, libraries: Sequence[Library], epoch_seconds: float, largest_round: int = 0) -> int | None:
        served = [library for library in libraries if not self._plan(library, {}).fallbacks]
        wanted, folder = super().sample_size(served, epoch_seconds, largest_round), self.facts.folder
        if folder is None or wanted is None:
            return wanted
        wanted = min(wanted, max(self._least_sample(served, 0), int(study.MOST_SAMPLE_BYTES / folder.mean_bytes)))
        return wanted if study.WORTH_SAMPLING * wanted < folder.files else None

    def take(self, samples: int | None) -> None:
        self.workload = replace(self.workload, sampled_files=samples if self.facts.folder else None)
        if self.has_stated_epoch:  # otherwise each trial ends its epoch when it has seen enough
            self._limit_to(samples or self.workload.population)

    def take_for_check(self) -> None:
        samples = self.options.samples or self.sample_size([], _CHECKED_SECONDS)
        self.take(samples)
        self._limit_to(samples or self.workload.population)

    def _limit_to(self, samples: int | None) -> None:
        self.workload = replace(self.workload, limit=samples and math.ceil(samples / self.workload.ranks))

    @property
    def epoch_samples(self) -> int:
        workload = self.workload
        known = [workload.population, workload.sampled_files, (workload.limit or 0) * workload.ranks]
        return min(filter(None, known), default=0)

    def stages_of(self, library: Library, candidate: Candidate, runner: Runner) -> Stages | None:
        plan = self._plan(library, candidate.settings)
        if knobs.CACHE.of(plan.settings) or knobs.FETCH.of(plan.settings) != knobs.FETCH.default:
            return None
        if not knobs.leave_stock(plan.settings):
            return self.profile.stages
        return self._measure_stages(candidate, runner) if plan.pipeline is None else None

    def summary(self) -> str:
        facts, kind = self.facts, "Dataset" if self.facts.settings is None else "DataLoader"
        samples = self.workload.population
        size = "of unknown length" if samples is None else f"of {units.counted(samples, 'sample')}"
        return f"Read your own {kind}: {'a stream' if facts.is_stream else 'an indexed dataset'} {size}."

    def describe(self) -> DatasetFacts:
        folder, traits = self.facts.folder, self.facts.traits
        unsafe = levels.why_unsafe(levels.IMAGES, traits) if folder else None
        return DatasetFacts(
            name=self.source.name,
            fingerprint=self.source.fingerprint,
            content_key=self.source.content_key,
            samples=self.workload.population or 0,
            tuned_on=self.epoch_samples,
            classes=folder.classes if folder else 0,
            endless=self.workload.population is None,
            is_lightning=self.facts.is_lightning,
            built_at=self.facts.built_at,
            obstacle=unsafe,
            is_stream=self.facts.is_stream,
            own_settings=self.facts.settings,
        )

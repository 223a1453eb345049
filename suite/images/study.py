"""Plans the study of image files."""

import math
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from suite.catalog import knobs, steps
from suite.catalog.knobs import Knob
from suite.catalog.library import Library
from suite.catalog.recipes import Reading, Resolution
from suite.catalog.tasks import MODELS, recipe_named, task_for
from suite.images import needs
from suite.images.dataset import formats
from suite.images.dataset.listing import skipped_file
from suite.images.dataset.manifest import Manifest, select
from suite.images.sources import ImageFiles
from suite.runner.runner import Runner
from suite.study.data import NO_KEEP, Route, StudyData, consumer_of
from suite.system import cache, files
from suite.transforms import reference
from suite.trial.messages import ReadRecipe
from suite.values import conditions, units
from suite.values.conditions import Reliance
from suite.values.errors import InputError
from suite.values.machine import Machine, room_for_pixels
from suite.values.notices import notice
from suite.values.options import Options
from suite.values.result import DatasetFacts
from suite.values.spec import Candidate, ImageWorkload, Settings, Value
from suite.values.stages import Stages
from suite.values.trial import Trial

Sizes = Iterable[tuple[int, int]]  # widths and heights
MOST_SAMPLE_BYTES = 4e9  # each format gets a copy
WORTH_SAMPLING = 1.25  # times the sample's size; a smaller dataset is taken whole
_USABLE_SHARE = 0.8  # of the memory, or of the disk


def is_worth_shrinking(data: StudyData, sizes: Sizes, resolution: Resolution) -> bool:
    scales = [resolution.scale_for(*size) for size in sizes]
    return knobs.STORAGE.name in data.options.set or float(np.mean(scales)) < formats.WORTH_IT


def decoded_bytes(data: StudyData, sizes: Sizes, population: int) -> float:
    sides = list(map(int, data.options.set.get(knobs.MAX_SIDE.name, ["0"])))
    largest_side = 0 if 0 in sides else max(sides)
    return population * float(np.mean([3 * math.prod(reference.shrunk(*size, largest_side)) for size in sizes]))


def fits_decoded(data: StudyData, size: float, memory: float) -> bool:
    """Tells whether the decoded pixels fit. `memory` is one rank's, and all ranks map the same file."""
    disk = shutil.disk_usage(cache.folder(data.options.store or "converted")).free
    room = _USABLE_SHARE * min(memory * data.workload.local_ranks, disk)
    if size > room:
        data.note_once(notice("decoded-too-large", size=units.size(size), room=units.size(room)))
    return size <= room


_PROBE_SAMPLES, _PROBE_BYTES = 128, 50e6
_LEAST_PROBED = 8  # samples, however large they are
_FLOAT_BYTES = 4
_AUDITED_SAMPLES = 640
_SIZED = 2000  # images, from whose sizes that of a converted copy is estimated


class ImageData(StudyData):
    source: ImageFiles
    workload: ImageWorkload
    manifest: Manifest  # of the sample

    def __init__(self, source: ImageFiles, options: Options, machine: Machine, nodes: int = 1) -> None:
        """Refuses options that do not go with this data."""
        super().__init__(options, machine)
        recipe, labels = options.recipe or source.default_recipe, source.labels_of(options.classes)
        self.source, self.recipe, self.task = source, recipe_named(recipe), task_for(recipe, source.target_kind)
        self.workload = ImageWorkload(
            "", recipe, labels=labels, store=options.store, val_recipe=options.val_recipe, **consumer_of(options, nodes)
        )
        self.kept = source.train.only(labels)  # the training files that --classes leaves
        self.reading = Reading(resolution=self.recipe.resolution)
        self.remote_url = next((url for url in (options.store, source.name) if files.file_system(url).is_remote), None)
        self._unreadable: dict[str, dict[str, str]] = {}  # among the files opened so far, by path
        source.check_store(options.store)
        self._check_step()
        if options.keep:
            raise InputError(NO_KEEP)

    def _check_step(self) -> None:
        step = steps.named(self.options.step)
        if self.options.target_accuracy and not (self._can_validate() and step.runs_code):
            raise InputError("--target-accuracy needs class folders with a validation split, and a model as --step.")
        held = self.source.target_kind if self.source.train.classes else "no labels"
        if isinstance(step, steps.BuiltInModel) and (needed := MODELS[step.name].targets) != held:
            raise InputError(f"--step {step.name} learns from {needed}, and this data has {held}. Choose another.")

    def _can_validate(self) -> bool:
        has_labels = self.source.target_kind == "labels" and bool(self.source.train.classes)
        return has_labels and self._validation_samples() > 0

    def _validation_samples(self) -> int:
        return self.source.splits["val"].only(self.workload.labels).population if "val" in self.source.splits else 0

    def look(self, runner: Runner) -> None:
        if self.recipe.custom:
            self._read_their_recipe(runner)
        self.needs_met |= needs.met_by_images(self.task, self.reading, self.options.store)
        stock = self._stock_settings(self.task.batch_size) | knobs.STOCK_PIPELINE
        if self.reads_remotely(self.torch, stock):
            stock[knobs.DOWNLOAD_THREADS.name] = 1
        self._set_baseline(stock)
        self._choose_page_cache()
        affordable = int(_PROBE_BYTES / np.mean(self.kept.sizes))
        self._use(select(self.kept, max(_LEAST_PROBED, min(_PROBE_SAMPLES, affordable)), self.options.seed))

    def _read_their_recipe(self, runner: Runner) -> None:
        if self.task.moves_targets:
            self.reading = Reading("it moves the targets too", is_wholly_ours=False)
        else:
            self.reading = runner.ask(ReadRecipe(self.workload.recipe))
        if not (self.options.val_recipe or self.reading.is_wholly_ours) and "val" in self.source.splits:
            self.notices.append(notice("no-val-recipe"))

    def _choose_page_cache(self) -> None:
        size, stated = self.kept.total_bytes, self.options.page_cache
        too_large = size > self.machine.free_memory
        cold = stated == "cold" if stated else too_large and files.CAN_EVICT
        if too_large and stated != "cold":
            self.notices.append(notice("cold-cache" if cold else "exceeds-memory", size=units.size(size)))
        self.workload = replace(self.workload, cold=cold)

    def require(self, library: Library) -> None:
        abilities = needs.abilities_for_images(self.task, self.recipe, self.workload.labels)
        library.require([*abilities, "remote"] if self.reads_remotely(library, {}) else abilities)

    def reads_remotely(self, library: Library, settings: Settings) -> bool:
        return self.adapt(library).reads_remotely(settings, self.source.train.is_remote, self.workload.store)

    def only_computes(self) -> bool:
        return super().only_computes() and not self.workload.cold

    def can_end_epochs(self, library: Library) -> bool:
        return library.can_stretch(self.workload, self.reads_remotely(library, {})) and not self.options.epochs

    def route(self, library: Library, candidate: Candidate) -> Route:
        settings = candidate.settings
        in_threads = library.uses_threads(settings)
        as_bytes = knobs.NORMALIZE.of(settings) == knobs.NORMALIZE.default  # the baseline's are floats
        runs_their_code = self.recipe.custom and not (self.reading.is_wholly_ours and as_bytes)
        shares_their_code = candidate.workers and in_threads and runs_their_code
        reliances = self._reliances_of_knobs(library, candidate, {})
        if shares_their_code:
            reliances.append(Reliance(conditions.THREADS, [knobs.METHOD.name]))
        return Route(
            audit_path=(library.pixel_path(settings), tuple(library.layout(settings).items()), in_threads),
            batch_bytes=candidate.batch_size * self.profile.sample_bytes / (_FLOAT_BYTES if as_bytes else 1),
            reliances=reliances,
        )

    def holds_for_all_data(self, trial: Trial) -> bool:
        if trial.rereads_downloads and self.kept.total_bytes > self.machine.free_memory:
            self.note_once(notice("downloads-too-large", size=units.size(self.kept.total_bytes)))
            return False
        return True

    def narrowed(self, knob: Knob, values: Sequence[Value]) -> Sequence[Value]:
        if knob.name == knobs.RUN_AHEAD.name and (self.remote_url or self.workload.cold):
            return [False]  # those trials tell one epoch's reads from the next one's
        return values[::-1] if knob.name == knobs.METHOD.name and not self.reading.is_wholly_ours else values

    def sample_size(self, libraries: Sequence[Library], epoch_seconds: float, largest_round: int = 0) -> int | None:
        room = MOST_SAMPLE_BYTES * len(self.kept) / len(self.source.train)
        most = max(self._least_sample(libraries, 0), 2 ** int(math.log2(room / self.manifest.sizes.mean())))
        wanted = min(super().sample_size(libraries, epoch_seconds, largest_round) or most, most)
        return wanted if WORTH_SAMPLING * wanted < len(self.kept) else None

    def take(self, samples: int | None) -> None:
        # The sample holds the other classes too, in proportion: leaving them out is the libraries' work.
        self.selected = samples and math.ceil(samples * len(self.source.train) / len(self.kept))
        self._use(select(self.source.train, self.selected, self.options.seed))

    def take_for_check(self) -> None:
        """Every file is checked; a sample is converted and audited."""
        self.take(None)
        self.take(self.options.samples or _AUDITED_SAMPLES)
        if "val" in self.source.splits:
            self._note_unreadable(select(self.source.splits["val"], mix=False))

    def take_validation(self) -> None:
        if self._can_validate():
            manifest = select(self.source.splits["val"], mix=False)
            self.workload = replace(self.workload, validation=str(manifest.folder))

    def _use(self, manifest: Manifest) -> None:
        self.recipe.require_equal_outputs(manifest.widths, manifest.heights)
        self.manifest = manifest
        self._note_unreadable(manifest)
        lost = len(self._unreadable)
        if self.workload.labels:
            lost = sum(os.path.join(self.kept.root, path) in self._unreadable for path in self.kept.paths)
        self.workload = replace(self.workload, manifest=str(manifest.folder), population=self.kept.population - lost)

    def _note_unreadable(self, manifest: Manifest) -> None:
        self._unreadable |= {file["path"]: file for file in manifest.skipped}
        if crushed := manifest.facts.get("crushed"):
            self.note_once(notice("few-grey-levels", **crushed))

    def go_on_without_changed_files(self) -> bool:
        train, sampled = self.source.train, set(self.manifest.listed_paths())
        suspects = [index for index, path in enumerate(train.paths) if path in sampled]
        changed = set(compress(suspects, files.in_threads(train.has_changed, suspects, files.READERS)))
        if not changed:
            return False
        if len(changed) == len(train):
            raise InputError(f"The files of {self.source.name} are gone. Restore them, and --resume the study.")
        paths = [os.path.join(train.root, train.paths[index]) for index in sorted(changed)]
        self.notices.append(notice("files-changed", count=len(paths), path=paths[0]))
        rest = train.keeping([index not in changed for index in range(len(train))])
        rest.skipped = [*rest.skipped, *(skipped_file(path, "deleted or changed during the study") for path in paths)]
        self.source = replace(self.source, splits=self.source.splits | {"train": rest})
        self.kept = rest.only(self.workload.labels)
        self._use(select(rest, self.selected, self.options.seed))
        return True

    def adapt(self, library: Library) -> Library:
        return library.over(self.source.train.packing)

    def summary(self) -> str:
        return self.source.summary(self.task.name)

    @property
    def epoch_samples(self) -> int:
        return len(self.manifest.ids_with(self.workload.labels))

    def has_room_for(self, knob: Knob, value: Value, memory: float) -> bool:
        if knob.name != knobs.STORAGE.name or value == knobs.STORAGE.default:
            return True
        sizes = zip(self.manifest.widths[:_SIZED].tolist(), self.manifest.heights[:_SIZED].tolist(), strict=True)
        if value == knobs.SHRUNK:
            return is_worth_shrinking(self, sizes, self.reading.resolution)
        size = decoded_bytes(self, sizes, sum(listing.population for listing in self.source.splits.values()))
        if value == knobs.DEVICE and size > self._room_on_the_device():
            return False
        return fits_decoded(self, size, memory)

    def _room_on_the_device(self) -> float:
        """The step was measured at the baseline's batch size, and the winner's may be larger."""
        stated = [int(knobs.BATCH_SIZE.parse(size)) for size in self.options.set.get(knobs.BATCH_SIZE.name, [])]
        growth = max(stated) / self.baseline.batch_size if stated else knobs.BATCH_SIZE_REACH
        return room_for_pixels(self.profile.free_device_memory, self.profile.step_device_memory, growth)

    def stages_of(self, library: Library, candidate: Candidate, runner: Runner) -> Stages | None:
        """Times the stages of our own pipeline. Those inside a library's native one cannot be told apart."""
        if candidate == self.baseline:
            return self.profile.stages
        on_gpu = candidate.storage == knobs.DEVICE or knobs.DECODER.of(candidate.settings) == "nvjpeg"
        if library.shares_batches or on_gpu or self.reads_remotely(self.torch, {}):
            return None
        same_pipeline = {name: value for name, value in candidate.settings.items() if name in self.torch.knobs}
        return self._measure_stages(self.torch.candidate(same_pipeline), runner)

    def describe(self) -> DatasetFacts:
        train = self.source.train
        unlisted = [file for listing in self.source.splits.values() for file in listing.skipped]
        return DatasetFacts(
            name=self.source.name,
            fingerprint=self.source.fingerprint,
            content_key=self.source.content_key,
            recipe=self.workload.recipe,
            samples=self.workload.population or 0,
            tuned_on=self.epoch_samples,
            classes=len(self.workload.labels) or len(self.manifest.classes) - train.annotations.reserved_classes,
            skipped=[*unlisted, *self._unreadable.values()],
            page_cache="cold" if self.workload.cold else "warm",
            task=self.task.name,
            obstacle=self.reading.obstacle,
            bytes=self.kept.total_bytes,
            layout=self.source.layout,
            validation_samples=self._validation_samples(),
        )

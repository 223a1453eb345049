"""A study's data, when that is the user's ImageFolder: their own object, which our image pipeline can also serve."""

from collections.abc import Sequence
from dataclasses import replace

from suite.data.sources import ImageFiles
from suite.loading import knobs
from suite.loading.knobs import Knob
from suite.loading.library import Library
from suite.runner.runner import Runner
from suite.study.image_data import ImageData
from suite.study.object_data import ObjectData
from suite.values import conditions
from suite.values.result import DatasetFacts
from suite.values.spec import AnyWorkload, Candidate, Value
from suite.values.stages import Stages


class FolderData(ObjectData):
    """A candidate on the stock pipeline is measured on their object, and any other on a sample of their files."""

    def __init__(self, seen: ObjectData, runner: Runner) -> None:
        vars(self).update(vars(seen))
        assert self.facts.folder
        self._folder = self.facts.folder
        files = ImageFiles(self._folder.listing.root, {"train": self._folder.listing}, self._folder.recipe)
        self._images = ImageData(files, replace(self.options, page_cache="warm"), self.machine)
        self._images.look(runner)
        self._images.workload = replace(self._images.workload, ends_on_host=True)
        self._images.notices = self.notices
        self.needs_met |= self._images.needs_met
        self.baseline = self.torch.candidate(self.baseline.settings | knobs.STOCK_PIPELINE)

    def measure_profile(self, runner: Runner) -> None:
        super().measure_profile(runner)
        self._images.profile = self.profile

    def _is_ours(self, library: Library, candidate: Candidate) -> bool:
        return library.replaces_the_dataset(candidate.settings)

    def workload_for(self, library: Library, candidate: Candidate) -> AnyWorkload:
        if self._is_ours(library, candidate):
            return replace(self._images.workload, population=self.workload.population)
        return self.workload

    def adapt(self, library: Library) -> Library:
        # Their sampler may change between epochs, so the next one cannot be begun early.
        return library.with_knobs(knob for knob in library.own_knobs if knob.name != knobs.RUN_AHEAD.name)

    def abilities(self, library: Library) -> list[str]:
        return self._folder.abilities

    def narrowed(self, knob: Knob, values: Sequence[Value]) -> Sequence[Value]:
        if knob.name == knobs.PERSISTENT.name and not self._folder.has_own_steps:
            return knob.values
        if knob.images_only or knob.name == knobs.METHOD.name:
            # Their batches end on the host.
            return self._images.narrowed(knob, [own for own in values if knobs.GPU not in knob.needs.get(own, ())])
        return super().narrowed(knob, values)

    def has_room_for(self, knob: Knob, value: Value, memory: float) -> bool:
        return self._images.has_room_for(knob, value, memory)

    def batch_bytes(self, candidate: Candidate) -> float:
        return self._images.batch_bytes(candidate)

    def _rests_on(self, library: Library, candidate: Candidate) -> list[str]:
        theirs = super()._rests_on(library, candidate)
        if not self._is_ours(library, candidate):
            return theirs
        found = self._images._rests_on(library, candidate)
        # Our pipeline starts its workers anew when the Dataset has changed, but it cannot see into the user's steps.
        if self._folder.has_own_steps and conditions.PERSISTENT in theirs:
            found.append(conditions.PERSISTENT)
        return found

    def audit_path(self, library: Library, candidate: Candidate) -> object:
        if self._is_ours(library, candidate):
            return self._images.audit_path(library, candidate)
        return super().audit_path(library, candidate)

    def can_end_epochs(self, library: Library) -> bool:
        return self._images.can_end_epochs(library)

    def can_measure(self, library: Library, samples_in_a_round: int) -> bool:
        return self._images.can_measure(library, samples_in_a_round)

    def sample_size(self, libraries: Sequence[Library], epoch_seconds: float, largest_round: int = 0) -> int | None:
        return self._images.sample_size(libraries, epoch_seconds, largest_round)

    def take(self, samples: int | None) -> None:
        super().take(samples)
        self._images.take(samples)
        self.selected = self._images.selected

    def take_for_check(self) -> None:
        super().take_for_check()
        self._images.take_for_check()

    @property
    def epoch_samples(self) -> int:
        return self._images.epoch_samples

    def stages_of(self, library: Library, candidate: Candidate, runner: Runner) -> Stages | None:
        if self._is_ours(library, candidate):
            return self._images.stages_of(library, candidate, runner)
        return super().stages_of(library, candidate, runner)

    def describe(self) -> DatasetFacts:
        files = self._images.describe()
        return replace(super().describe(), classes=files.classes, skipped=files.skipped)

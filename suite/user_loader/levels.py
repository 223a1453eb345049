"""Decides how far a setting reaches into the user's own loader, and which loaders each pipeline is open to.

It imports no PyTorch: a study plans with the `Traits` that a trial process has read off the loader.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from suite.catalog import knobs
from suite.catalog.knobs import Need
from suite.catalog.library import PYTORCH, Library
from suite.values.errors import UnsupportedError
from suite.values.spec import Level, Settings


class Part(Enum):
    """A loader may have these beyond a shuffled ImageFolder in default batches. Their words follow "it has"."""

    DATASET = "a Dataset that the image pipeline cannot read"
    STREAM = "an IterableDataset"
    OWN_STEPS = "code of your own in its transform"
    TORCH_SAMPLER = "a sampler that does more than shuffle all samples"
    OWN_SAMPLER = "a sampler of your own"
    OWN_BATCH_SAMPLER = "a batch sampler of your own"
    LISTED_BATCHES = "a list of batches"
    UNBATCHED = "no batch size"
    COLLATE = "a collate function of your own"
    INITIALISER = "a worker_init_fn"
    START_METHOD = "a multiprocessing_context"
    TIMEOUT = "a timeout"
    OWN_ITERATOR = "an iterator class of its own"


@dataclass(frozen=True)
class Traits:
    """These are all the facts about a loader that a plan depends on."""

    settings: Settings  # the loader's own
    parts: frozenset[Part]
    needs_met: frozenset[Need]
    obstacles: Mapping[object, str] = field(default_factory=dict)  # why it has a part or lacks a need, after "because"

    @property
    def is_thread_safe(self) -> bool:
        """Tells whether the Dataset only indexes arrays, or is an ImageFolder with only torchvision's steps."""
        runs_their_code = bool(self.parts & {Part.DATASET, Part.OWN_STEPS, Part.COLLATE})
        return knobs.ARRAY_INDEXING in self.needs_met or not runs_their_code

    def with_part(self, part: Part, obstacle: str) -> "Traits":
        return replace(self, parts=self.parts | {part}, obstacles={**self.obstacles, part: obstacle})


@dataclass(frozen=True)
class Pipeline:
    """A pipeline replaces PyTorch's iterator. A part joins `allows` once test_oracle.py shows it safe there."""

    name: str
    allows: frozenset[Part]


# A sampler of the user's may draw for each batch, or learn from the step, so it matters when and where it is asked.
LIBRARY = Pipeline(
    "another library's workers",
    frozenset(
        {
            Part.DATASET,
            Part.STREAM,
            Part.OWN_STEPS,
            Part.TORCH_SAMPLER,
            Part.LISTED_BATCHES,
            Part.UNBATCHED,
            Part.COLLATE,
            Part.INITIALISER,
        }
    ),
)
IMAGES = Pipeline("the image pipeline", frozenset({Part.TORCH_SAMPLER}))
OWN_ORDER = Pipeline("an image pipeline that shuffles in its own way", frozenset())

_UNTRUSTED_THREADS = (
    "{library} would read your Dataset from several threads at once, which mixes up the samples of one that keeps an "
    "open file or a draw on itself. If yours does not, vouch for that with accept='threads'."
)


class Fallback(NamedTuple):
    """This says why a plan does less than the settings ask for."""

    reason: str
    is_refusal: bool  # whoever asks for this by name gets an error, and not a lower level


@dataclass(frozen=True)
class Plan:
    """A plan says which library, settings and iterator a tuned loader runs with."""

    library: Library
    settings: Settings  # of every knob that acts
    pipeline: Pipeline | None  # None: PyTorch's own iterator
    fallbacks: tuple[Fallback, ...] = ()

    @property
    def level(self) -> Level:
        if self.pipeline:
            return Level.PIPELINE
        is_cheaper = any(knob.of(self.settings) != knob.default for knob in knobs.SHORTCUTS)
        return Level.CHEAPER_SAMPLES if is_cheaper or knobs.leave_stock(self.settings) else Level.ARGUMENTS

    @property
    def uses_threads(self) -> bool:
        return self.library.uses_threads(self.settings) and knobs.WORKERS.of(self.settings) > 0

    @property
    def reads_as_image_data(self) -> bool:
        """Tells whether the image pipeline reads the ImageFolder's files. Otherwise the user's loader reads them."""
        return self.pipeline in (IMAGES, OWN_ORDER)

    @property
    def lists_files(self) -> bool:
        """Tells whether every image is checked, and perhaps converted, before the first batch."""
        return self.reads_as_image_data or knobs.STORAGE.of(self.settings) != knobs.STORAGE.default


def for_objects(library: Library) -> Library:
    """Returns the library with all the knobs that it has for the user's own loader."""
    return PYTORCH.with_knobs([*PYTORCH.own_knobs, *knobs.SHORTCUTS]) if library.name == PYTORCH.name else library


def plan(library: Library, stated: Settings, traits: Traits, trusts_threads: bool = True) -> Plan:
    """Plans the highest level, up to what was asked for, that is right for this loader.

    A study has audited its winner under threads, so that `trusts_threads`. Without that, threads may read only a
    Dataset that is known to be safe in them.
    """
    library, fallbacks = for_objects(library), []
    stated = library.parsed(stated)
    for name, value in stated.items():
        knob = library.knobs[name]
        if need := knob.lacking(value, traits.needs_met):
            fallbacks.append(Fallback(knob.complaint(value, need, traits.obstacles.get(need)), bool(need.refusal)))
            stated[name] = knob.possible(knob.values, traits.needs_met)[0]
    asks_for_images = library.converts or knobs.leave_stock(stated)
    untuned = traits.settings if asks_for_images else traits.settings | knobs.STOCK_PIPELINE
    settings = library.resolved(stated, traits.needs_met, untuned)
    pipeline = _pipeline(library, settings, traits, asks_for_images)
    fallback = _fallback_from(library, pipeline, traits) if pipeline else None
    shares_their_code = pipeline == LIBRARY and library.uses_threads(settings) and not traits.is_thread_safe
    if shares_their_code and not (fallback or trusts_threads):
        fallback = Fallback(_UNTRUSTED_THREADS.format(library=library.name), is_refusal=False)
    if fallback:
        lower = plan(PYTORCH, _for_pytorchs_iterator(library, stated, traits), traits)
        return replace(lower, fallbacks=(*fallbacks, fallback, *lower.fallbacks))
    return Plan(library, settings, pipeline, tuple(fallbacks))


def _pipeline(library: Library, settings: Settings, traits: Traits, asks_for_images: bool) -> Pipeline | None:
    """Returns the pipeline that the settings call for, whether or not it suits the loader."""
    if knobs.RUN_AHEAD.of(settings) or (asks_for_images and "samplers" in library.cannot):
        return OWN_ORDER
    on_gpu = knobs.DECODER.of(settings) == "nvjpeg" or knobs.STORAGE.of(settings) == knobs.DEVICE
    if library.converts or library.shares_batches or on_gpu or knobs.REUSE_BUFFERS.of(settings):
        return IMAGES
    if library.name != PYTORCH.name:
        return LIBRARY
    # Persistent workers that the user did not ask for are safe only in the image pipeline: unlike PyTorch's, they
    # restart when the folder changes, and a second iterator gets its own.
    keeps_workers = settings.get(knobs.PERSISTENT.name) and not traits.settings[knobs.PERSISTENT.name]
    reads_the_folder = asks_for_images and knobs.IMAGE_FILES in traits.needs_met and not knobs.CACHE.of(settings)
    return IMAGES if keeps_workers and reads_the_folder else None


def _fallback_from(library: Library, pipeline: Pipeline, traits: Traits) -> Fallback | None:
    try:
        library.require(_abilities(pipeline, traits))
    except UnsupportedError as error:
        return Fallback(f"{error}.", is_refusal=True)
    cause = why_unsafe(pipeline, traits)
    if cause is None:
        return None
    name = pipeline.name if library.name == PYTORCH.name else f"{library.name}, as {pipeline.name},"
    return Fallback(f"This loader is not known to be safe in {name} because {cause}.", is_refusal=False)


def why_unsafe(pipeline: Pipeline, traits: Traits) -> str | None:
    """Says why the pipeline is closed to the loader, in words that follow "because". None means it is open."""
    unsafe = next((part for part in Part if part in traits.parts - pipeline.allows), None)
    return unsafe and traits.obstacles.get(unsafe, f"it has {unsafe.value}")


def _abilities(pipeline: Pipeline, traits: Traits) -> list[str]:
    """Lists the abilities that a library needs for this loader."""
    if pipeline == LIBRARY:
        asked = {"objects": True, "streams": Part.STREAM in traits.parts}
        asked["initialisers"] = Part.INITIALISER in traits.parts
    else:
        asked = {"objects": knobs.IMAGE_FILES not in traits.needs_met, "recipes": True}
        asked["samplers"] = bool(traits.parts & {Part.TORCH_SAMPLER, Part.OWN_SAMPLER, Part.OWN_BATCH_SAMPLER})
    return [ability for ability, is_asked in asked.items() if is_asked]


def _for_pytorchs_iterator(library: Library, stated: Settings, traits: Traits) -> Settings:
    """Returns those of a pipeline's settings that still hold without the pipeline."""
    kept = {name: value for name, value in stated.items() if name in for_objects(PYTORCH).knobs}
    dropped = [knobs.PERSISTENT, knobs.REUSE_BUFFERS, knobs.RUN_AHEAD]
    if library.uses_threads(library.candidate(stated).settings):  # their Dataset has not been audited in processes
        dropped += [knobs.WORKERS, knobs.PREFETCH]
    for knob in dropped:
        kept.pop(knob.name, None)
    if kept.get(knobs.DECODER.name) == "nvjpeg":
        kept[knobs.DECODER.name] = knobs.DECODER.possible(knobs.DECODER.values, traits.needs_met)[0]
    if kept.get(knobs.STORAGE.name) == knobs.DEVICE:
        kept[knobs.STORAGE.name] = knobs.DECODED
        kept.pop(knobs.WORKERS.name, None)  # it needed none
    return kept

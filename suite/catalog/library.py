"""Describes a library, without importing it."""

import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib import metadata

from suite.catalog import knobs as known
from suite.catalog.knobs import BATCH_SIZE, DECODED, DEVICE, METHOD, STORAGE, Knob, Need
from suite.system import references, remote
from suite.values.errors import InputError, UnsupportedError, check_known
from suite.values.spec import Candidate, ImageWorkload, Settings

TAR, PARQUET = "tar", "parquet"  # the packings that some libraries read in place

ABILITIES = {
    "detection": "boxes",
    "segmentation": "masks",
    "filter": "--classes",
    "remote": "data on S3",
    "ranks": "several ranks",
    "objects": "your own Dataset",
    "streams": "an IterableDataset",
    "initialisers": "a worker_init_fn",
    "samplers": "a sampler of your own",
    "recipes": "your own transform",
}


@dataclass(frozen=True)
class Library:
    name: str
    adapter: str  # module:Class
    own_knobs: tuple[Knob, ...]
    requirement: str = ""  # the pinned distribution that it was tested with
    converts: bool = True  # False if it reads the source files where they are
    cannot: Mapping[str, str] = field(default_factory=dict)  # ability -> why not
    threaded: bool = False  # `num_workers` counts threads
    shares_batches: bool = False  # all its threads work on the same batch
    stretches_epochs: bool = True  # its order comes from the feed, so a trial can repeat the sample and end at will
    repeatable: bool = True  # the same seed gives the same order
    isolated: bool = False  # its dependencies conflict with ours
    system_packages: Mapping[str, str] = field(default_factory=dict)  # Debian package -> its pkg-config name
    starts_cuda: bool = False  # on import, so it cannot be imported before a fork on a GPU machine
    startup_seconds: float = 2.0  # a first guess at importing, converting and compiling
    in_place: Mapping[str, tuple[Knob, ...]] = field(default_factory=dict)  # a packing that it reads -> its knobs then
    newest_python: tuple[int, int] | None = None  # for which it has a wheel

    @property
    def distribution(self) -> str:
        return self.requirement.partition("==")[0]

    @property
    def knobs(self) -> dict[str, Knob]:
        return {knob.name: knob for knob in (BATCH_SIZE, *self.own_knobs)}

    def without_image_knobs(self) -> "Library":
        """Return the library as it applies to the user's own Dataset."""
        return self.with_knobs(knob for knob in self.own_knobs if not knob.images_only)

    def over(self, packing: str | None) -> "Library":
        """Return the library as it applies to images that are packed in this format."""
        if packing in self.in_place:
            return replace(self, converts=False, own_knobs=self.in_place[packing or ""])
        return replace(self, converts=True) if packing else self

    def with_knobs(self, knobs: Iterable[Knob]) -> "Library":
        return replace(self, own_knobs=tuple(knobs))

    def candidate(self, settings: Settings) -> Candidate:
        """Fill in the defaults and leave out the knobs that have no effect, so that equal loaders compare equal."""
        knobs = self.knobs
        check_known(f"{self.name} knob", settings, knobs)
        full = {name: knob.of(settings) for name, knob in knobs.items()}
        for name, knob in knobs.items():
            full |= knob.forces.get(full[name], {})
        for name, knob in knobs.items():
            if not knob.acts(full) or (knob.remote and name not in settings):
                del full[name]
        return Candidate(self.name, full)

    def parsed(self, stated: Settings) -> Settings:
        check_known(f"{self.name} knob", stated, self.knobs)
        return {name: self.knobs[name].parse(value) for name, value in stated.items()}

    def resolved(self, stated: Settings, met: Collection[Need], otherwise: Settings) -> Settings:
        """Apply the knobs' rules. A knob that is not stated is as in `otherwise`, or has its first usable value."""
        settings = self.parsed(stated)
        for name, knob in self.knobs.items():
            if name in stated:
                if (need := knob.lacking(settings[name], met)) and need.refusal:
                    raise InputError(knob.complaint(settings[name], need))
            elif name in otherwise:
                settings[name] = otherwise[name]
            elif not knob.remote:
                settings[name] = next(iter(knob.possible(knob.values, met)), knob.default)
        return self.candidate(settings).settings

    def require(self, abilities: Iterable[str]) -> None:
        for ability in abilities:
            if ability in self.cannot:
                raise UnsupportedError(f"{self.name} cannot take {ABILITIES[ability]}: {self.cannot[ability]}")

    def reads_remotely(self, settings: Settings, source_is_remote: bool, store: str | None) -> bool:
        if store:
            return remote.is_remote(store)
        return source_is_remote and not self.needs_conversion(settings)

    def can_stretch(self, workload: ImageWorkload, reads_remotely: bool) -> bool:
        """Tell whether a trial may go through its sample many times in one epoch.

        It may not where the later passes would come from a cache, or where a plug-in's ranks might not stay in step.
        """
        is_plug_in = not self.requirement
        return self.stretches_epochs and not (reads_remotely or workload.cold or (is_plug_in and workload.ranks > 1))

    def layout(self, settings: Settings) -> Settings:
        layout = {name: settings[name] for name, knob in self.knobs.items() if knob.layout and name in settings}
        return layout | {STORAGE.name: DECODED} if STORAGE.of(layout) == DEVICE else layout  # it uploads that file

    def pixel_path(self, settings: Settings) -> tuple[object, ...]:
        """Return a key that is equal for settings under which an image is decoded and transformed alike."""
        return (self.name, *(settings.get(name) for name, knob in self.knobs.items() if knob.changes_pixels))

    def knobs_that_change_pixels(self, settings: Settings) -> list[str]:
        """List the knobs that affect pixels and have another value than in the user's own pipeline."""
        changing = [knob for knob in self.knobs.values() if knob.changes_pixels and knob.name in settings]
        return [knob.name for knob in changing if knob.of(settings) != knob.of(known.STOCK_PIPELINE)]

    def needs_conversion(self, settings: Settings) -> bool:
        return self.converts or STORAGE.of(settings) != STORAGE.default

    def uses_threads(self, settings: Settings) -> bool:
        return self.threaded or settings.get(METHOD.name) == METHOD.default


# Here and not in the catalog, because every loader of the user's can fall back on it.
PYTORCH = Library(
    "torch",
    "suite.images.adapters.pytorch:TorchLoader",
    (
        *known.DATALOADER,
        STORAGE,
        known.MAX_SIDE,
        known.DOWNLOAD_THREADS,
        *known.PIPELINE,
        known.REUSE_BUFFERS,
        known.RUN_AHEAD,
    ),
    "torch==2.14.1",
    converts=False,
    startup_seconds=0,
)


def installed_version(distribution: str, path: list[str] | None = None) -> str | None:
    found = next(iter(metadata.distributions(name=distribution, path=path or sys.path)), None)
    return found.version if found else None


def format_version(library: Library) -> str:
    """Return a text that changes whenever the code that writes this library's format may have."""
    if not library.requirement:
        return f"{library.adapter} {references.version(library.adapter)}"
    return installed_version(library.distribution) or ""

"""What is known of a library without importing it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from suite.data import remote
from suite.data.sources import Source
from suite.errors import UnsupportedError, unknown
from suite.loaders.knobs import BATCH_SIZE, IMAGES_ONLY, Knob
from suite.spec import Candidate, Settings
from suite.tasks.recipes import Recipe

ABILITIES = {
    "detection": "boxes",
    "filter": "--classes",
    "remote": "data on S3",
    "ranks": "several ranks",
    "objects": "your own Dataset",
    "streams": "an IterableDataset",
    "recipes": "your own transform",
}


def abilities_needed(source: Source, recipe: Recipe, labels: Sequence[int]) -> list[str]:
    needs = {"objects": source.opaque, "recipes": recipe.custom, "detection": source.has_boxes, "filter": labels}
    return [ability for ability, needed in needs.items() if needed]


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
    repeatable: bool = True  # the same seed gives the same order
    isolated: bool = False  # its dependencies conflict with ours
    system_packages: Mapping[str, str] = field(default_factory=dict)  # Debian package -> its pkg-config name
    starts_cuda: bool = False  # on import, so it cannot be imported before a fork on a GPU machine
    startup_seconds: float = 2.0  # a first guess at importing, converting and compiling

    @property
    def distribution(self) -> str:
        return self.requirement.partition("==")[0]

    @property
    def knobs(self) -> dict[str, Knob]:
        return {knob.name: knob for knob in (BATCH_SIZE, *self.own_knobs)}

    def candidate(self, settings: Settings, opaque: bool = False) -> Candidate:
        """With defaults filled in and idle knobs left out, so that equal loaders compare equal."""
        knobs = {name: knob for name, knob in self.knobs.items() if not (opaque and name in IMAGES_ONLY)}
        for name in settings.keys() - knobs.keys():
            raise unknown(f"{self.name} knob", name, knobs)
        full = {name: settings.get(name, knob.default) for name, knob in knobs.items()}
        for name, knob in knobs.items():
            if not knob.acts(full) or (knob.remote and name not in settings):
                del full[name]
        return Candidate(self.name, full)

    def require(self, abilities: Iterable[str]) -> None:
        for ability in abilities:
            if ability in self.cannot:
                raise UnsupportedError(f"{self.name} cannot take {ABILITIES[ability]}: {self.cannot[ability]}")

    def reads_remotely(self, settings: Settings, source_is_remote: bool, store: str | None) -> bool:
        return remote.is_remote(store) if store else source_is_remote and not self.needs_conversion(settings)

    def layout(self, settings: Settings) -> Settings:
        return {name: settings[name] for name, knob in self.knobs.items() if knob.layout and name in settings}

    def needs_conversion(self, settings: Settings) -> bool:
        return self.converts or settings.get("storage") == "decoded"

    def uses_threads(self, settings: Settings) -> bool:
        return self.threaded or settings.get("method") == "thread"

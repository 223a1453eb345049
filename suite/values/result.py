"""Defines the result of a command, and is the one place that reads and writes its stored form."""

from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from suite.values import migrations
from suite.values.caching import CacheOutlook
from suite.values.conditions import WORKERS, Hazard
from suite.values.errors import InputError
from suite.values.machine import Machine
from suite.values.metrics import Metric
from suite.values.notices import Notice
from suite.values.options import COMMANDS, Command, Options, PaperOptions
from suite.values.rounds import Finding
from suite.values.script import ScriptResult
from suite.values.spec import Json, Level, Settings, Value
from suite.values.stages import Cause, HotFunction, Stages
from suite.values.trial import Trial

FORMAT = 1

T = TypeVar("T")
OrAbsent = Annotated[T | None, Field(exclude_if=lambda value: value is None)]  # None is not written


@dataclass(frozen=True)
class Conversion:
    """This says what a format costs for the whole dataset."""

    seconds: float
    bytes: float
    compared: bool  # with a loader that needs none
    pays_after_epochs: int | None


@dataclass
class Row(Trial):
    """A row sums up one setting's repeats, under the number and run id of the median one."""

    rates: list[float] = field(default_factory=list)
    allowed: bool = False  # to be recommended
    role: Literal["winner", "tie", ""] = ""
    is_baseline: bool = False
    conditions: list[str] = field(default_factory=list)  # that --accept would have to name for it to be allowed
    speedup: OrAbsent[float] = None
    speedup_ci95: list[float] | None = None
    gain: OrAbsent[float] = None  # of a row with conditions, over the winner in the rounds that both ran
    gain_ci95: OrAbsent[list[float]] = None
    conversion: OrAbsent[Conversion] = None


def comparable(rows: list[Row]) -> list[Row]:
    """Keep the rows with the best kind of evidence. A single trial, or one of another time, ranks with none of them."""
    interleaved = [row for row in rows if row.phase in ("confirm", "bench")]
    return [row for row in interleaved if row.repeats > 1] or interleaved or rows


def fastest_unconverted(rows: list[Row]) -> Row | None:
    """Find the row that a conversion has to beat. It need not be confirmed, so as not to oversell the conversion."""
    plain = [row for row in rows if Metric.CONVERSION not in row.metrics and row.allowed]
    return max(plain, key=lambda row: row.rate, default=None)


@dataclass(frozen=True)
class DatasetFacts:
    name: str = ""
    fingerprint: str = ""
    content_key: str = ""  # equal for copies of the data, wherever they lie
    recipe: str = "imagenet"
    samples: int = 0
    tuned_on: int = 0
    classes: int = 0
    skipped: list[dict[str, str]] = field(default_factory=list)  # each with a path and a reason
    page_cache: str = "warm"
    obstacle: OrAbsent[str] = None  # why the user's own transform could not be fused with the decoder
    task: OrAbsent[str] = None  # this and the next three: of image files
    layout: OrAbsent[str] = None
    bytes: OrAbsent[int] = None
    validation_samples: OrAbsent[int] = None
    endless: OrAbsent[bool] = None  # this and the rest: of the user's object
    is_stream: OrAbsent[bool] = None
    own_settings: OrAbsent[Settings] = None  # of its loader
    is_lightning: OrAbsent[bool] = None
    built_at: OrAbsent[str] = None  # the file and line that make its DataLoader

    def is_same_data(self, other: "DatasetFacts") -> bool:
        """Tell whether these are the very same files, or a copy of them."""
        return self.fingerprint == other.fingerprint or self.content_key == other.content_key != ""

    @property
    def is_packed(self) -> bool:
        return self.layout in ("tar", "parquet")


@dataclass
class Diagnosis:
    stages: Stages  # of the baseline
    bottleneck: str
    hottest: list[HotFunction]
    winner_stages: OrAbsent[Stages] = None
    winner_bottleneck: OrAbsent[str] = None
    ceiling: OrAbsent[float] = None
    share_of_ceiling: OrAbsent[float] = None
    cores_to_feed_step: OrAbsent[int] = None
    cores_used: OrAbsent[float] = None
    restart_share: OrAbsent[float] = None  # of the winner's epoch
    causes: list[Cause] = field(default_factory=list)


@dataclass
class KnobEffect:
    """This is what the sweep of one knob has shown. The lists follow `values`."""

    library: str
    knob: str
    values: list[Value]
    rates: list[float]
    near_best: list[Value]  # within 5% of the highest
    ratio: float  # of the highest rate to the lowest
    beyond_noise: bool
    importance: float = 0.0  # its share of all that the pipeline's knobs changed
    finding: Finding = "unsure"
    ci95: list[list[float]] = field(default_factory=list)  # of each rate over the highest
    rounds: int = 0
    plain: bool = False  # it was swept for the plain DataLoader, with the user's own code
    winner: bool = False  # it was swept for the winner's pipeline
    settings: Settings = field(default_factory=dict)  # at which the other knobs were held
    own_memory_mb: list[float] = field(default_factory=list)
    cpu_s_per_1000: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class FleetFacts:
    study: str
    trials_received: int


@dataclass(kw_only=True)
class Result:
    format: int = FORMAT
    run_id: str
    command: str
    created: str
    interrupted: bool
    succeeded: bool
    verdict: str = ""
    machine: Machine
    dataset: DatasetFacts
    baseline: Row | None = None
    best: Row | None = None
    leaderboard: list[Row] = field(default_factory=list)
    trials: list[Trial]
    warnings: list[Notice] = field(default_factory=list)
    report: str
    seconds: float = 0.0


@dataclass(kw_only=True)
class StudyResult(Result):
    """This is the result of `tune`, `bench` or `check`."""

    options: Options
    versions: dict[str, str | None]
    by_batch_size: list[Row]
    diagnosis: Diagnosis
    knobs: list[KnobEffect] = field(default_factory=list)
    swept_plain: OrAbsent[Row] = None  # the best plain DataLoader, where only a sweep has shown it to gain
    settling_budget: float | None = None  # seconds; set where the evidence is too little for a verdict
    fleet: FleetFacts | None = None
    link: str | None = None
    nodes: OrAbsent[int] = None  # if there were several
    level: OrAbsent[Level] = None  # on which the winner reaches the user's own loader
    cache: OrAbsent[CacheOutlook] = None
    script: OrAbsent[ScriptResult] = None
    worker_hazards: list[Hazard] = field(default_factory=list)  # why the user's loader may not simply get more

    @property
    def asked(self) -> Command:
        return COMMANDS[self.command]

    @property
    def local_ranks(self) -> int:
        """This many ranks shared a machine in each trial."""
        return max(1, self.options.ranks // (self.nodes or 1))

    def winning_settings(self) -> Settings:
        """Return the settings to apply to the user's own loader.

        A batch size that was not tuned is left out, so it stays theirs even if they change it.
        """
        assert self.best
        is_theirs = (self.dataset.own_settings or {}).get("batch_size") == self.best.candidate.batch_size
        return {name: value for name, value in self.best.settings.items() if not (name == "batch_size" and is_theirs)}

    @property
    def keeps_workers(self) -> bool:
        """This is true if the winner kept the user's workers because others would change training."""
        is_accepted = WORKERS in self.options.accept or "num_workers" in self.options.set
        has_theirs = bool(
            self.best and self.baseline and self.best.candidate.workers <= self.baseline.candidate.workers
        )
        return bool(self.worker_hazards) and has_theirs and not is_accepted

    def vouched_for(self) -> list[str]:
        """List the conditions that training need not watch. Workers that were set in spite of a hazard are accepted."""
        is_set = self.worker_hazards and "num_workers" in self.options.set
        return [*self.options.accept, *([WORKERS] if is_set else [])]

    def comparable(self) -> list[Row]:
        """Return the rows that rank together, with the winner first, though in a tie another may have been faster."""
        rows = comparable(self.leaderboard)
        rows = [row for row in self.leaderboard if row.role == "winner" or row in rows]
        return sorted(rows, key=lambda row: row.role != "winner")

    def unranked(self) -> list[Row]:
        rows = self.comparable()
        return sorted((row for row in self.leaderboard if row not in rows), key=lambda row: row.library)

    def ranked(self) -> list[Row]:
        return self.comparable() + self.unranked()

    def library_bests(self) -> list[Row]:
        """Return each library's best row for each kind of storage, as those are ranked apart."""
        bests: dict[tuple[str, str], Row] = {}
        for row in sorted(self.ranked(), key=lambda row: not row.allowed):
            bests.setdefault((row.library, row.candidate.storage), row)
        return list(bests.values())


@dataclass(frozen=True)
class ExperimentResult:
    name: str
    dataset: str
    mode: str
    model: bool
    run_id: str
    samples: int
    leaderboard: list[Row]


@dataclass(kw_only=True)
class PaperResult(Result):
    options: PaperOptions
    experiments: list[ExperimentResult]
    findings: list[str] = field(default_factory=list)


def to_document(result: Result) -> Json:
    return _adapter(result.command == "paper").dump_python(result, mode="json")


def from_document(document: Any, origin: object) -> Result:
    """Read a stored result. Messages call it `origin`, which is the user's name for it."""
    check_format(document, origin)
    try:
        return _adapter(document.get("command") == "paper").validate_python(migrations.document(document))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"
        raise InputError(f"{origin} is not a whole result ({cause}). Give the file that --json wrote.") from None


def check_format(document: object, origin: object) -> None:
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise InputError(f"{origin} is not a result of dataloader-suite. Give the file that --json wrote, or a run id.")
    if document["format"] > FORMAT:
        raise InputError(
            f"{origin} has format {document['format']}, from a newer dataloader-suite. Upgrade to open it."
        )


def with_winner(result: Result, origin: object) -> tuple[StudyResult, Row]:
    if not isinstance(result, StudyResult) or result.best is None:
        raise InputError(f"{origin} has no winner. Give a `tune` or `bench` run in which a trial succeeded.")
    return result, result.best


@cache
def _adapter(of_paper: bool) -> TypeAdapter[Result]:
    return TypeAdapter(PaperResult if of_paper else StudyResult)

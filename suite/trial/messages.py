"""What the suite may ask of a job, and what a job says back. Both ends import this, so it needs no PyTorch."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from suite.loading.levels import Traits
from suite.loading.library import Library
from suite.tasks.recipes import Reading, Resolution
from suite.values.caching import CacheSurvey
from suite.values.conditions import Hazard
from suite.values.spec import AnyWorkload, Candidate, Settings, TrialSpec
from suite.values.stages import Cost, Profile
from suite.values.trial import Trial

T = TypeVar("T")


class Request(Generic[T]):
    """Answered by a `T`."""


@dataclass(frozen=True)
class RunTrial(Request[Trial]):
    spec: TrialSpec


@dataclass(frozen=True)
class MeasureStages(Request[Profile]):
    workload: AnyWorkload
    candidate: Candidate


@dataclass(frozen=True)
class MeasureStep(Request[Cost]):
    """For one batch."""

    workload: AnyWorkload
    candidate: Candidate


@dataclass(frozen=True)
class DescribeLibrary(Request[Library]):
    name: str


@dataclass(frozen=True)
class ReadRecipe(Request[Reading]):
    reference: str


@dataclass(frozen=True)
class FolderFacts:
    """Of an ImageFolder whose files we can read in its place."""

    files: int
    classes: int
    mean_bytes: float
    sizes: list[tuple[int, int]]  # the widths and heights of some
    resolution: Resolution  # that its transform needs


@dataclass(frozen=True)
class ObjectFacts:
    samples: int | None  # None: they cannot be counted
    is_stream: bool
    settings: Settings | None  # of its loader; None for a bare Dataset
    fixes_batch_size: bool  # its batch sampler or dataset decides that
    prebatched: bool
    drops_last: bool
    is_one_ranks: bool  # each rank takes `samples`, as we neither divide them nor build it for each
    spawns: bool  # its workers are not forked, so each imports PyTorch
    is_wrapped: bool
    is_lightning: bool
    built_at: str | None
    traits: Traits
    folder: FolderFacts | None


@dataclass(frozen=True)
class DescribeObject(Request[ObjectFacts]):
    reference: str


@dataclass(frozen=True)
class Survey:
    """What cheaper samples could do for the user's Dataset."""

    has_compose: bool = False  # that can be fused
    cache: CacheSurvey | None = None


@dataclass(frozen=True)
class SurveyObject(Request[Survey]):
    reference: str
    keep: tuple[str, ...] = ()


@dataclass(frozen=True)
class FindHazards(Request[list[Hazard]]):
    reference: str


@dataclass(frozen=True)
class Post(Request[None]):
    """For another node to `Collect`."""

    key: str
    content: bytes


@dataclass(frozen=True)
class Collect(Request[bytes]):
    key: str


@dataclass(frozen=True)
class ServeLibrary(Request[None]):
    """Become a host, with this module imported."""

    address: str
    module: str


@dataclass(frozen=True)
class ServeObject(Request[bool]):
    """Become a host, with the user's object built. The answer is False if it would not survive a fork."""

    address: str
    reference: str


@dataclass(frozen=True)
class Call(Request[Any]):
    """Any function, in a library's environment: for the conformance tests and the benchmarks."""

    reference: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Order:
    """The first message on a connection."""

    request: Request[Any]
    log: str
    path: list[str]  # where the user's modules are
    start_method: str | None  # None: the default, which the user's code may still replace


@dataclass(frozen=True)
class Started:
    pid: int


@dataclass(frozen=True)
class RanksStarted:
    pids: dict[int, int]  # by rank


@dataclass(frozen=True)
class Prepared:
    """The measured part begins."""

    gpus: list[str]  # the UUIDs of those that this node's ranks use


@dataclass(frozen=True)
class Alive:
    """Restarts the timeout."""


@dataclass(frozen=True)
class Delivered:
    """Tells a slow trial from one that is stuck."""

    batches: int


@dataclass(frozen=True)
class Progress:
    label: str
    done: int
    total: int


@dataclass(frozen=True)
class Answer:
    value: Any


@dataclass(frozen=True)
class Failed:
    kind: str  # as in `JobError`
    message: str


@dataclass(frozen=True)
class Exited:
    code: int


Event = Started | RanksStarted | Prepared | Alive | Delivered | Progress | Answer | Failed | Exited

"""Defines what a study asks a trial process about the user's loader, and the answers. It needs no PyTorch."""

from dataclasses import dataclass

from suite.catalog.recipes import Resolution
from suite.trial.messages import Request
from suite.user_loader.levels import Traits
from suite.values.caching import CacheSurvey
from suite.values.conditions import Hazard
from suite.values.spec import Settings


@dataclass(frozen=True)
class FolderFacts:
    """These facts describe an ImageFolder whose files the suite can read in its place."""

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
    """A survey says what cheaper samples could do for the user's Dataset."""

    has_compose: bool = False  # that can be fused
    cache: CacheSurvey | None = None


@dataclass(frozen=True)
class SurveyObject(Request[Survey]):
    reference: str
    keep: tuple[str, ...] = ()
    remembers: bool = False  # loading changes it


@dataclass(frozen=True)
class FindHazards(Request[list[Hazard]]):
    reference: str

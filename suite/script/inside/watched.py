"""Holds what is known of one of the script's loaders while it is captured."""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from torch.utils.data import DataLoader

from suite.script.inside import applier, hooks, steps, trainers
from suite.script.inside.steps import Interval
from suite.script.inside.trainers import Loop
from suite.user_loader.guard import ScriptChanges
from suite.user_loader.measured import hazards
from suite.values.conditions import Hazard

_SHORT_PASS = 2  # batches: the one that next(iter(loader)) takes, and one that a wrapper reads ahead
_FEWEST_SHORT_PASSES = 3  # a script may also look at a batch before it trains


@dataclass(eq=False)
class Watched:
    loader: DataLoader
    loop: Loop = field(default_factory=Loop)
    intervals: list[Interval] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)  # seconds, for each batch
    first_asked: float = 0.0
    passes: int = 0
    drawn: int = 0  # in the running pass
    drawn_in_last_pass: int = 0
    has_ended: bool = False  # its running pass
    short_passes: int = 0
    iterated_at: str | None = None  # the line that began the running pass
    epochs: int | None = None  # for which the script will go over it, if that is known
    backward_passes: int = 0
    thread: int = 0  # that reads it
    is_prefetched: bool = False  # by another thread than the one that trains
    replayed: list[object] = field(default_factory=list)  # the batch that it gives again and again, if any
    workers: list[int] = field(default_factory=list)  # their process ids
    began_after: list[int] = field(default_factory=list)  # for each pass amid training, the batches trained on by then
    follows_the_epoch: bool = False
    validates: bool = False  # by a Trainer's word
    changes: ScriptChanges | None = None  # in the running pass, if the loader has no workers

    def __post_init__(self) -> None:
        self.key = applier.key_of(self.loader)

    def begin_pass(self, loop: Loop, line: str | None) -> None:
        if not self.trains:
            self.intervals.clear()  # a later pass is warmer
        self.short_passes += self.trains and 0 < self.drawn <= _SHORT_PASS and not self.is_exhausted
        self.passes, self.drawn_in_last_pass, self.drawn, self.has_ended = self.passes + 1, self.drawn, 0, False
        self.loop, self.iterated_at = loop, line
        if self.passes <= _FEWEST_SHORT_PASSES:  # it reads source, which is too slow to do for every step
            self.epochs = trainers.planned_epochs(loop)
        self.validates = self.validates or loop.is_validating
        self.key = applier.key_of(self.loader)  # a subclass may have replaced parts after DataLoader's constructor
        self.changes = None if self.loader.num_workers else ScriptChanges(self.loader)
        if multiprocessing.current_process().daemon:
            hazards.note(self.loader, Hazard("no children", "it is read in a process that may have no children"))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Wraps the reading of a batch. Whatever changes in the Dataset between two readings is the script's doing."""
        name = self.changes and (self.changes.data.change() or self.changes.in_the_sampler())
        yield  # at the end of a pass this raises, and the next pass would see the change in any case
        if name:
            why = f"the script changes {name} between batches, which workers would not see in time"
            hazards.note(self.loader, Hazard("changed by the script", why))
            self.changes = None
        elif self.changes:
            self.changes.data.change()
            self.changes.in_the_sampler()

    @property
    def trains(self) -> bool:
        return self.backward_passes > 0

    @property
    def batches(self) -> int | None:
        return self.loop.batches(self.loader, self.trains)

    @property
    def is_exhausted(self) -> bool:
        """A Trainer counts the batches, and never asks for the one after the last."""
        return self.has_ended or (not self.replayed and self.drawn > 0 and self.drawn == self.batches)

    @property
    def is_broken_off(self) -> bool:
        """Tells whether the script has trained on enough of this pass for it to count as an epoch cut short."""
        return self.trains and self.drawn > _SHORT_PASS

    @property
    def has_new_iterator_for_each_step(self) -> bool:
        return self.short_passes >= max(_FEWEST_SHORT_PASSES, len(steps.updates(self.intervals)) // 2)

    @property
    def needs_replay(self) -> bool:
        """Tells whether to repeat one batch, lest the steps include a thread's or another rank's wait for data."""
        return self.trains and (self.is_prefetched or hooks.has_ranks())

    def seconds_since_first_asked(self) -> float:
        return time.monotonic() - self.first_asked if self.first_asked else 0.0

"""The one way from the user's loader and some settings to the tuned loader. Trials, audits and training all take it."""

import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from torch.utils.data import BatchSampler, DataLoader

from suite.catalog import knobs
from suite.catalog.library import Library
from suite.system import internals
from suite.transforms.compose import Obstacle
from suite.trial.process import TrainingProcess
from suite.user_loader import inspection, levels, rebuilding, traits, wrappers
from suite.user_loader.guard import Guard
from suite.user_loader.levels import Part, Plan, Traits
from suite.user_loader.samples import Shortcuts
from suite.values import conditions
from suite.values.errors import InputError, UnsupportedError, printable
from suite.values.spec import Level, Settings


def _warn(message: str) -> None:
    warnings.warn(printable(f"dataloader-suite: {message}"), stacklevel=3)


@dataclass(frozen=True)
class Tuning:
    library: Library
    settings: Settings  # a knob that is not here keeps the user's value
    measured_ranks: int | None = None  # on one machine, in the study that chose the workers
    is_set_by_hand: bool = False  # so no study has audited it
    keep: tuple[str, ...] = ()  # the user's functions that the cache may remember
    accept: frozenset[str] = frozenset()  # the conditions that the user vouches for
    say: Callable[[str], None] = field(default=_warn, compare=False)

    @cached_property
    def shortcuts(self) -> Shortcuts:
        return Shortcuts(self.keep)

    @cached_property
    def _history(self) -> "_History":
        return _History()

    def plan(self, thing: Any) -> Plan:
        """`thing`, here and below, is a DataLoader or wraps one."""
        return levels.plan(self.library, self.settings, traits.of(wrappers.inner_loader(thing)))

    def check(self, thing: Any) -> None:
        """Raises for settings that are asked for by name, and can never act on this loader. Starts nothing."""
        loader, plan = wrappers.inner_loader(thing), self.plan(thing)
        if refusal := next((setback for setback in plan.setbacks if setback.is_refusal), None):
            raise UnsupportedError(refusal.reason)
        size = knobs.BATCH_SIZE.of(plan.settings)
        if size != inspection.batch_size(loader) and inspection.fixes_batch_size(loader):
            raise InputError(_FIXED_SIZE.format(size=size))

    def apply(self, thing: Any) -> Any:
        """A tuned copy. What is not safe for this loader is left out, with a warning."""
        tuned = wrappers.with_inner(thing, self._tuned_copy)
        if wrappers.is_loader(tuned) and serving(tuned):
            rebuilding.watch(tuned)
        return tuned

    def _tuned_copy(self, loader: DataLoader) -> DataLoader:
        copy = wrappers.shallow_copy(loader)
        internals.replay_when_rebuilt(copy, partial(self.install, theirs=inspection.present_settings(loader)))
        self.install(copy)
        return copy

    def install(self, loader: DataLoader, theirs: Settings | None = None) -> None:
        """Sets attributes, because a subclass's constructor may take other arguments, or do more than keep them."""
        vars(loader).update(rebuilding.unwatched(loader))
        found = traits.of(loader, theirs)
        had_workers = found.settings[knobs.WORKERS.name] and not getattr(loader, "has_default_workers", False)
        if not had_workers and (self._history.has_gone_back or not self._may_start_workers(found)):
            self._set_batch_size(loader, knobs.BATCH_SIZE.of(found.settings | self.settings))
            _read_without_workers(loader)
            return
        plan = self.follow(loader, found)
        start: internals.Starter | None = None if plan.level is Level.ARGUMENTS else Serving(self, found.settings, plan)
        if not had_workers and self._needs_a_guard(loader, plan):
            follows_the_sampler = plan.pipeline != levels.OWN_ORDER and not inspection.is_stream(loader)
            start = Guard(start or internals.start_class_iterator, self._go_back, follows_the_sampler)
        internals.set_starter(loader, start)
        for name in internals.held_iterators(loader):
            vars(loader)[name] = DataLoader.__iter__(loader)

    def _may_start_workers(self, found: Traits) -> bool:
        plan = self.plan_for(found)
        starts_processes = knobs.WORKERS.of(found.settings | plan.settings) and not plan.uses_threads
        if starts_processes and multiprocessing.current_process().daemon:
            self._say_once("The loader stays without workers, because this process may have no children, as in a pool.")
            return False
        return True

    def _needs_a_guard(self, loader: DataLoader, plan: Plan) -> bool:
        """An iterator class of the user's cannot be taken over, so a study adds workers to it only if accepted."""
        reads_ahead = bool(loader.num_workers or plan.pipeline)
        return reads_ahead and conditions.WORKERS not in self.accept and not internals.has_own_iterator(loader)

    def _go_back(self, loader: DataLoader, reason: str) -> None:
        self._history.has_gone_back = True
        self._say_once(f"The loader goes back to your own settings, without workers, because {reason}.")
        _read_without_workers(loader)

    def follow(self, loader: DataLoader, found: Traits) -> Plan:
        """Gives the loader the arguments of the plan that suits it."""
        plan = self.plan_for(found)
        for setback in plan.setbacks:
            self._say_once(f"{setback.reason} The loader runs without that, on the level of {plan.level.value}.")
        settings = found.settings | plan.settings
        self._set_batch_size(loader, knobs.BATCH_SIZE.of(settings))
        workers = knobs.WORKERS.of(settings)
        vars(loader).update(
            num_workers=workers,
            prefetch_factor=knobs.PREFETCH.of(settings) if workers else None,
            persistent_workers=bool(workers and not plan.pipeline and knobs.PERSISTENT.of(settings)),
            pin_memory=knobs.PIN_MEMORY.of(settings),
            in_order=knobs.IN_ORDER.of(settings),
        )
        internals.set_persistent_iterator(loader, None)
        if not workers:  # DataLoader refuses these without any
            vars(loader)["timeout"] = 0
            internals.forget_start_method(loader)
        return plan

    def plan_for(self, found: Traits) -> Plan:
        settings, workers = self.settings, int(self.settings.get(knobs.WORKERS.name, 0))
        if self.measured_ranks and workers != found.settings[knobs.WORKERS.name]:
            ranks = TrainingProcess.find().local
            if (shared := knobs.workers_for_ranks(workers, self.measured_ranks, ranks)) != workers:
                self._say_once(knobs.FEWER_WORKERS.format(workers=workers, shared=shared, ranks=ranks))
                settings = settings | {knobs.WORKERS.name: shared}
        trusts_threads = not self.is_set_by_hand or conditions.THREADS in self.accept
        return levels.plan(self.library, settings, found, trusts_threads)

    def _set_batch_size(self, loader: DataLoader, size: int) -> None:
        if size == inspection.batch_size(loader):
            return
        if inspection.fixes_batch_size(loader):
            self._say_once(_FIXED_SIZE.format(size=size))
            return
        present = loader.batch_sampler
        vars(loader)["batch_sampler"] = BatchSampler(present.sampler, size, present.drop_last)
        if loader.batch_size is not None:
            vars(loader)["batch_size"] = size

    def _say_once(self, message: str) -> None:
        if message not in self._history.said:
            self._history.said.add(message)
            self.say(message)


@dataclass
class _History:
    """What holds for all loaders that one Tuning makes: a Trainer may ask for a new one in each epoch."""

    said: set[str] = field(default_factory=set)
    has_gone_back: bool = False


def _read_without_workers(loader: DataLoader) -> None:
    vars(loader).update(num_workers=0, prefetch_factor=None, persistent_workers=False, timeout=0, in_order=True)
    internals.forget_start_method(loader)
    internals.set_persistent_iterator(loader, None)
    internals.set_starter(loader, None)


_FIXED_SIZE = "Your loader's batch sampler or dataset decides the batch size, so it cannot be {size}."


def serving(loader: DataLoader) -> "Serving | None":
    """None on the level of arguments."""
    start = internals.starter(loader)
    if isinstance(start, Guard):
        start = start.start
    return start if isinstance(start, Serving) else None


class Serving:
    """Starts each iterator of a tuned loader, on the level that is right for that loader as it is by then."""

    def __init__(self, tuning: Tuning, theirs: Settings, plan: Plan) -> None:
        self._tuning, self._theirs, self.plan = tuning, theirs, plan
        self._obstacle: str | None = None  # that the image pipeline found among the files
        self.pipeline: Any = None

    def __call__(self, loader: DataLoader) -> Iterator[Any]:
        with wrappers.swapped(loader, self.prepare(loader) | rebuilding.unwatched(loader)):
            if self.pipeline:
                return self.pipeline.iterator(wrappers.shallow_copy(loader))
            return internals.start_class_iterator(loader)

    def prepare(self, loader: DataLoader) -> dict[str, Any]:
        """Converts whatever must be. Gives the attributes that an iterator is to find in place of the loader's own."""
        from_now = traits.of(loader, self._theirs)
        if self._obstacle:
            from_now = from_now.with_part(Part.DATASET, self._obstacle)
        if self._tuning.plan_for(from_now) != self.plan:
            self.plan, self.pipeline = self._tuning.follow(loader, from_now), None
        if self.plan.pipeline:
            self.pipeline = self.pipeline or self._new_pipeline()
        if self.plan.pipeline in (None, levels.LIBRARY):
            return self._tuning.shortcuts.attributes(loader, self.plan, from_now)
        try:
            self.pipeline.prepare(loader)
        except Obstacle as obstacle:
            self._obstacle = str(obstacle)
            return self.prepare(loader)
        return {}

    @property
    def converted(self) -> str | None:
        """Where the files that it has prepared are, if they are not the user's own."""
        if self.plan.pipeline in (levels.IMAGES, levels.OWN_ORDER):
            return self.pipeline.converted
        return self._tuning.shortcuts.copy.folder if self.plan.lists_files else None

    def _new_pipeline(self) -> Any:
        from suite.user_loader import pipelines  # and so Lightning, which takes seconds

        kind = pipelines.ServedByLibrary if self.plan.pipeline == levels.LIBRARY else pipelines.ServedImages
        return kind(self.plan, draws_once=bool(self._theirs[knobs.PERSISTENT.name]))

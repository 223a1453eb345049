"""Turns the user's loader and some settings into the tuned loader. Trials, audits and training all go this way."""

import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

from torch.utils.data import BatchSampler, DataLoader

from suite.catalog import knobs
from suite.catalog.library import Library
from suite.system import internals
from suite.transforms.compose import Obstacle
from suite.trial.process import TrainingProcess
from suite.user_loader import inspection, levels, rebuilding, traits, wrappers
from suite.user_loader.aliases import LoaderLike, SameLoader, UserBatch
from suite.user_loader.guard import Guard
from suite.user_loader.levels import Part, Plan, Traits
from suite.user_loader.samples import Shortcuts
from suite.values import conditions
from suite.values.errors import InputError, UnsupportedError, printable
from suite.values.spec import Level, Settings

if TYPE_CHECKING:
    import numpy as np

    from suite.user_loader.pipelines import Driver, ImageDriver

_FIXED_SIZE = "Your loader's batch sampler or dataset decides the batch size, so it cannot be {size}."


def _warn(message: str) -> None:
    warnings.warn(printable(f"dataloader-suite: {message}"), stacklevel=3)


@dataclass(frozen=True)
class Tuning:
    """A tuning applies one library and its settings to any number of loaders."""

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

    def plan(self, thing: LoaderLike) -> Plan:
        return levels.plan(self.library, self.settings, traits.of(wrappers.inner_loader(thing)))

    def check(self, thing: LoaderLike) -> None:
        """Raises an error for settings that were asked for by name and can never act on this loader."""
        loader, plan = wrappers.inner_loader(thing), self.plan(thing)
        if refusal := next((fallback for fallback in plan.fallbacks if fallback.is_refusal), None):
            raise UnsupportedError(refusal.reason)
        size = knobs.BATCH_SIZE.of(plan.settings)
        if size != inspection.batch_size(loader) and inspection.fixes_batch_size(loader):
            raise InputError(_FIXED_SIZE.format(size=size))

    def apply(self, thing: SameLoader) -> SameLoader:
        """Returns a tuned copy of the loader. What is not safe for it is left out, with a warning."""
        tuned = wrappers.with_inner(thing, self._tuned_copy)
        if wrappers.is_loader(tuned) and starter_of(tuned):
            rebuilding.watch(tuned)
        return tuned

    def _tuned_copy(self, loader: DataLoader) -> DataLoader:
        copy = wrappers.shallow_copy(loader)
        internals.replay_when_rebuilt(copy, partial(self.install, theirs=inspection.present_settings(loader)))
        self.install(copy)
        return copy

    def install(self, loader: DataLoader, theirs: Settings | None = None) -> None:
        """Tunes a loader in place, as a subclass's constructor may take other arguments or do more than keep them.

        `theirs` are the settings that it had before it was tuned, if Lightning has rebuilt it since.
        """
        vars(loader).update(rebuilding.unwatched(loader))
        found = traits.of(loader, theirs)
        had_workers = found.settings[knobs.WORKERS.name] and not getattr(loader, "has_default_workers", False)
        if not had_workers and (self._history.has_gone_back or not self._may_start_workers(found)):
            self._set_batch_size(loader, knobs.BATCH_SIZE.of(found.settings | self.settings))
            _read_without_workers(loader)
            return
        plan = self.follow(loader, found)
        start: internals.Starter | None = (
            None if plan.level is Level.ARGUMENTS else TunedStarter(self, found.settings, plan)
        )
        if not had_workers and self._needs_a_guard(loader, plan):
            follows_the_sampler = plan.pipeline != levels.OWN_ORDER and not inspection.is_stream(loader)
            start = Guard(start or internals.start_class_iterator, self._go_back, follows_the_sampler)
        internals.set_starter(loader, start)
        internals.renew_held_iterators(loader)

    def _may_start_workers(self, found: Traits) -> bool:
        plan = self.plan_for(found)
        starts_processes = knobs.WORKERS.of(found.settings | plan.settings) and not plan.uses_threads
        if starts_processes and multiprocessing.current_process().daemon:
            self._say_once("The loader stays without workers, because this process may have no children, as in a pool.")
            return False
        return True

    def _needs_a_guard(self, loader: DataLoader, plan: Plan) -> bool:
        # A guard cannot take over from the user's own iterator class, so that gets workers only if they are accepted.
        reads_ahead = bool(loader.num_workers or plan.pipeline)
        return reads_ahead and conditions.WORKERS not in self.accept and not internals.has_own_iterator(loader)

    def _go_back(self, loader: DataLoader, reason: str) -> None:
        self._history.has_gone_back = True
        self._say_once(f"The loader goes back to your own settings, without workers, because {reason}.")
        _read_without_workers(loader)

    def follow(self, loader: DataLoader, found: Traits) -> Plan:
        """Gives the loader the arguments of the plan that suits it."""
        plan = self.plan_for(found)
        for fallback in plan.fallbacks:
            self._say_once(f"{fallback.reason} The loader runs without that, on the level of {plan.level.value}.")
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
        """Plans for a loader with these traits. More ranks than the study measured share its workers."""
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
    """This is shared by all loaders that one Tuning makes, as a Trainer may ask for a new one in each epoch."""

    said: set[str] = field(default_factory=set)
    has_gone_back: bool = False


def _read_without_workers(loader: DataLoader) -> None:
    vars(loader).update(rebuilding.unwatched(loader))
    vars(loader).update(num_workers=0, prefetch_factor=None, persistent_workers=False, timeout=0, in_order=True)
    internals.forget_start_method(loader)
    internals.set_persistent_iterator(loader, None)
    internals.set_starter(loader, None)


def starter_of(loader: DataLoader) -> "TunedStarter | None":
    """Returns what starts a tuned loader's iterators, or None if only its arguments were changed."""
    start = internals.starter(loader)
    if isinstance(start, Guard):
        start = start.start
    return start if isinstance(start, TunedStarter) else None


def prepared(tuned: DataLoader) -> "TunedStarter | None":
    """Converts what a tuned loader needs, and raises an error if it falls back. A trial must not hide that."""
    starter = starter_of(tuned)
    if starter:
        starter.prepare(tuned)
        if starter.plan.fallbacks:
            raise UnsupportedError(starter.plan.fallbacks[0].reason)
    return starter


class TunedStarter:
    """Starts each iterator of a tuned loader, on the level that is right for that loader as it is by then.

    There are two routes. Either the user's loader reads, from a Dataset that may give its samples more cheaply, or the
    image pipeline reads the files of its ImageFolder as image data.
    """

    def __init__(self, tuning: Tuning, theirs: Settings, plan: Plan) -> None:
        self._tuning, self._theirs, self.plan = tuning, theirs, plan
        self._obstacle: str | None = None  # that the image pipeline found among the files
        self._driver: Driver | None = None  # None: PyTorch's own iterator runs

    def __call__(self, loader: DataLoader) -> Iterator[UserBatch]:
        with wrappers.swapped(loader, self.prepare(loader) | rebuilding.unwatched(loader)):
            if self._driver:
                return self._driver.iterator(wrappers.shallow_copy(loader))
            return internals.start_class_iterator(loader)

    def prepare(self, loader: DataLoader) -> dict[str, object]:
        """Plans the next epoch and converts what it needs. Returns the attributes to swap in for its iterator."""
        found = traits.of(loader, self._theirs)
        if self._obstacle:
            found = found.with_part(Part.DATASET, self._obstacle)
        if self._tuning.plan_for(found) != self.plan:
            self.plan, self._driver = self._tuning.follow(loader, found), None
        if self.plan.pipeline and not self._driver:
            self._driver = self._new_driver()
        if not self.plan.reads_as_image_data:
            return self._tuning.shortcuts.attributes(loader, self.plan, found)
        try:
            self._image_driver.prepare(loader)
        except Obstacle as obstacle:
            self._obstacle = str(obstacle)
            return self.prepare(loader)
        return {}

    @property
    def converted(self) -> str | None:
        """Returns the folder of the converted copy that the loader reads, if it reads one."""
        if self.plan.reads_as_image_data:
            return self._image_driver.converted
        copy = self._tuning.shortcuts.copy
        return copy.folder if copy and self.plan.lists_files else None

    def report_keys_to(self, note: "Callable[[np.ndarray], None]") -> None:
        """Has the image pipeline call `note` with the keys of each batch, so that its own order can be audited."""
        self._image_driver.note_keys = note

    @property
    def _image_driver(self) -> "ImageDriver":
        from suite.user_loader.pipelines import ImageDriver

        assert isinstance(self._driver, ImageDriver)
        return self._driver

    def _new_driver(self) -> "Driver":
        from suite.user_loader import pipelines  # and so Lightning, which takes seconds

        kind = pipelines.ImageDriver if self.plan.reads_as_image_data else pipelines.LibraryDriver
        return kind(self.plan, draws_once=bool(self._theirs[knobs.PERSISTENT.name]))

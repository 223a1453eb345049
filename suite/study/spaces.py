"""Builds each library's search space, from what this machine, this data and these options allow."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from suite.catalog import steps
from suite.catalog.knobs import BATCH_SIZE, BATCH_SIZE_REACH, REUSE_BUFFERS, SHORTCUTS, STORAGE, WORKERS, Knob
from suite.catalog.library import Library
from suite.search import sweep
from suite.search.space import Space
from suite.study.data import StudyData
from suite.system import remote
from suite.values import stages, units
from suite.values.conditions import Reliance
from suite.values.errors import InputError, UnsupportedError, unknown
from suite.values.notices import notice
from suite.values.options import Options
from suite.values.spec import Candidate, Level, Value
from suite.values.trial import Phase

_WORKER_BYTES = 60e6  # what a forked worker comes to hold of its own
_FILES_OF_A_TRIAL, _FILES_PER_WORKER = 64, 8  # that are open
_USABLE_MEMORY, _USABLE_SHARED_MEMORY = 0.8, 0.9  # shares of what is free
_SCANT_SHARED_MEMORY = 2e9  # bytes. With less, it is probably a container's default, and worth a warning
_STEP_MARGIN = 2  # a search starts with this many times the waiting workers that a step needs
_MOST_WAITING_WORKERS = 32  # per CPU; beyond it, starting them outweighs the waiting that they hide


def check_knobs(options: Options, libraries: Sequence[Library]) -> None:
    """Refuse a `--set` that means nothing to any of the libraries."""
    for name, values in options.set.items():
        knobs = [library.knobs[name] for library in libraries if name in library.knobs]
        knobs += [knob for knob in SHORTCUTS if knob.name == name]
        if not knobs:
            raise unknown("knob", name, (known for library in libraries for known in library.knobs))
        if knobs[0].remote and not (remote.is_remote(options.data) or remote.is_remote(options.store)):
            raise InputError(f"{name} acts only on data that is read from S3. Add --store s3://..., or leave it out.")
        for value in values:
            if not any(_accepted(knob, [value]) for knob in knobs):
                knobs[0].parse(value)


def _accepted(knob: Knob, values: Sequence[str]) -> list[Value]:
    accepted = []
    for value in values:
        with suppress(InputError):
            accepted.append(knob.parse(value))
    return list(dict.fromkeys(accepted))


class Limits:
    """This knows which settings fit in the machine and the user's limits, and builds search spaces from them."""

    def __init__(self, data: StudyData, unaccepted: Callable[[Candidate], list[Reliance]] = lambda _: []) -> None:
        self._unaccepted = unaccepted
        options, machine = data.options, data.machine
        ranks = data.workload.local_ranks  # they share the machine, and the user's limits
        self._data, self._options, self._machine = data, options, data.share
        self._cpus = max(1, min(machine.cpus, options.max_cpus or machine.cpus) // ranks)
        self._memory = min(_USABLE_MEMORY * machine.free_memory, options.max_memory or math.inf) / ranks

    def space(self, library: Library, phase: Phase) -> Space:
        """Build a library's space. Outside a search, a knob has only the values that the user gave, or its default."""
        searched = phase == "search"
        self._data.require(library)
        if self._data.workload.ranks > 1:
            library.require(["ranks"])
        for knob in (STORAGE, *SHORTCUTS):  # without one of these, it would not do the work that was asked for
            stated = self._options.set.get(knob.name, [])
            if stated and knob.name not in library.knobs and knob.default not in map(knob.parse, stated):
                raise UnsupportedError(f"{library.name} has no {knob.name}={','.join(stated)} for this data")
        axes: dict[str, tuple[Value, ...]] = {}
        for name, knob in library.knobs.items():
            if knob.remote and not self._data.reads_remotely(library, {}):
                continue
            if name in self._options.set:
                axes[name] = self._stated(library, knob)
            else:
                offered = knob.guess_first(self._searched(library, knob)) if searched else self._searched(library, knob)
                axes[name] = self._possible(knob, self._data.narrowed(knob, offered))
        if phase != "check":  # which is there to find out whether workers are safe
            axes = self._safest_first(library, axes)
        if not searched:
            axes = {name: values if name in self._options.set else values[:1] for name, values in axes.items()}
        listed = [name for name, values in axes.items() if name in self._options.set and len(values) > 1]
        return Space(library, axes, partial(self.fits, library), lambda one: not self._unaccepted(one), listed)

    def _safest_first(self, library: Library, axes: dict[str, tuple[Value, ...]]) -> dict[str, tuple[Value, ...]]:
        """Put first the values that need no `--accept`, since a search starts from each knob's first value."""
        guess = {name: values[0] for name, values in axes.items()}

        def needs_accepting(name: str, value: Value) -> bool:
            return any(
                name in reliance.knobs for reliance in self._unaccepted(library.candidate(guess | {name: value}))
            )

        return {name: tuple(sorted(values, key=partial(needs_accepting, name))) for name, values in axes.items()}

    def fits(self, library: Library, candidate: Candidate) -> bool:
        """Tell whether the candidate can run here, and be measured on the sample."""
        workload = self._data.workload
        together = 1 if library.shares_batches else max(1, candidate.workers)
        per_round = workload.ranks * candidate.batch_size * together
        has_idle_workers = together > self._cpus and per_round > (workload.population or math.inf)
        can_measure = self._data.can_measure(library, per_round) and self._data.route(library, candidate).is_suited
        return can_measure and not has_idle_workers and self.can_run(library, candidate)

    def can_run(self, library: Library, candidate: Candidate, copies: int = 1) -> bool:
        """Tell whether that many trials of the candidate fit in the free memory, shared memory and open files."""
        route = self._data.route(library, candidate)
        machine, workers, batch = self._machine, candidate.workers, copies * route.batch_bytes
        queued = candidate.prefetch * (1 if library.shares_batches else workers) + 2
        if REUSE_BUFFERS.of(candidate.settings):
            queued += 3  # its ring has a spare batch, and the pixel audit a ring of its own
        elif route.level is Level.CHEAPER_SAMPLES:
            queued += workers  # each holds on to the memory of a batch that has been used
        if not workers or library.uses_threads(candidate.settings):
            return batch * queued < self._memory
        if batch * queued > _USABLE_SHARED_MEMORY * machine.shared_memory:
            if copies == 1 and machine.shared_memory < _SCANT_SHARED_MEMORY:
                self._data.note_once(notice("shared-memory", size=units.size(machine.shared_memory)))
            return False
        files = _FILES_OF_A_TRIAL + workers * (_FILES_PER_WORKER + candidate.prefetch)
        # The baseline is the user's to judge. Each worker beyond it copies what it touches of their Dataset.
        added_copies = max(0, workers - self._data.baseline.workers) if route.dataset_copies else 0
        growth = added_copies * self._data.profile.copied_bytes
        memory = batch * (queued + workers) + copies * (workers * _WORKER_BYTES + growth)
        return memory < self._memory and files < machine.open_files

    def has_room_for(self, megabytes: float) -> bool:
        return 1e6 * megabytes < self._memory

    def _stated(self, library: Library, knob: Knob) -> tuple[Value, ...]:
        stated = self._options.set[knob.name]
        values = self._possible(knob, _accepted(knob, stated))
        if not values:
            raise UnsupportedError(
                f"{library.name} cannot run with {knob.name}={','.join(stated)} on this machine and data"
            )
        return values

    def _possible(self, knob: Knob, values: Sequence[Value]) -> tuple[Value, ...]:
        possible = knob.possible(values, self._data.needs_met)
        return tuple(value for value in possible if self._data.has_room_for(knob, value, self._memory))

    def _searched(self, library: Library, knob: Knob) -> Sequence[Value]:
        if knob.name == WORKERS.name:
            return self._workers(library, knob.minimum)
        return self._batch_sizes() if knob.name == BATCH_SIZE.name else knob.values

    def _batch_sizes(self) -> list[int]:
        present = self._data.baseline.batch_size
        if steps.named(self._data.workload.step).fixes_batch_size:
            return [present]
        sizes = (2**power for power in range(13))
        nearby = [size for size in sizes if 1 / BATCH_SIZE_REACH <= size / present <= BATCH_SIZE_REACH]
        return list(dict.fromkeys([present, *nearby]))

    def _workers(self, library: Library, least: int) -> list[int]:
        """List the numbers of workers to search, the best guess first."""
        cpus, costs = self._cpus, self._data.profile.stages
        saturating = min(stages.saturating_workers(costs, cpus), _MOST_WAITING_WORKERS * cpus)
        waits = saturating > 1.5 * cpus
        most = cpus if library.shares_batches or (self._options.max_cpus and not waits) else 2 * saturating
        if not self._options.max_cpus:
            most = max(most, least + sweep.VALUES - 1)  # on a small machine too, the search has its three values
        ladder = {round(2**power * step) for power in range(13) for step in (1, 1.5)} | {0, cpus, max(1, cpus - 1)}
        # Under a step the fewest that will do are wanted; without one, few workers never win.
        fewest = 0 if "step" in costs or cpus <= 8 else cpus / 4
        counts = sorted(count for count in ladder if least <= count <= most and (count == 0 or count >= fewest))
        aim = saturating if waits else cpus
        if aim > 4 * cpus:
            aim /= 2  # so many cost much to start
        if waits:
            aim = min(aim, max(cpus, _STEP_MARGIN * stages.feeding_workers(costs)))
        guess = min(counts, key=lambda count: abs(count - aim))
        return list(dict.fromkeys([guess, *counts]))

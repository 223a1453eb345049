"""Each library's search space, from what this machine, this data and these options allow."""

import math
import shutil
from collections.abc import Sequence
from importlib.util import find_spec

from suite import cache, units
from suite.data import remote
from suite.errors import InputError, UnsupportedError, unknown
from suite.loaders.knobs import GPU_ONLY, IMAGES_ONLY, Knob
from suite.loaders.library import Library, abilities_needed
from suite.machine import Machine
from suite.search.space import Space
from suite.spec import Candidate, Value
from suite.study import costs
from suite.study.notices import notice
from suite.study.options import Options
from suite.study.subject import ROUNDS_IN_SAMPLE, Subject
from suite.tasks import recipes, step_names

_WORKER_BYTES = 60e6  # what a forked worker comes to hold of its own
_FILES_PER_WORKER = 8
_MOST_WAITING_WORKERS = 32  # per CPU; beyond it, starting them outweighs the waiting that they hide


def check_knobs(options: Options, libraries: Sequence[Library]) -> None:
    """Each `--set` must mean something to at least one of the libraries."""
    for name, values in options.set.items():
        knobs = [library.knobs[name] for library in libraries if name in library.knobs]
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
        try:
            accepted.append(knob.parse(value))
        except InputError:
            continue
    return list(dict.fromkeys(accepted))


class Limits:
    def __init__(self, subject: Subject, options: Options, machine: Machine) -> None:
        ranks = subject.workload.local_ranks  # they share the machine, and the user's limits
        self._subject, self._options, self._machine = subject, options, machine.share(ranks)
        self._cpus = max(1, min(machine.cpus, options.max_cpus or machine.cpus) // ranks)
        self._memory = min(0.8 * machine.free_memory, options.max_memory or math.inf) / ranks
        self._stores_remotely = remote.is_remote(subject.workload.store)  # and decoded pixels must be mapped
        self._recipe = recipes.named(subject.workload.recipe)

    def space(self, library: Library, searched: bool) -> Space:
        """Unless `searched`, a knob has only the values that the user gave, or its default."""
        subject = self._subject
        library.require(abilities_needed(subject.source, self._recipe, subject.workload.labels))
        remotely = subject.reads_remotely(library, {})
        needs = {"streams": subject.facts.get("stream"), "remote": remotely, "ranks": subject.workload.ranks > 1}
        library.require(ability for ability, needed in needs.items() if needed)
        if self._options.set.get("storage") == ["decoded"] and "storage" not in library.knobs:
            raise UnsupportedError(f"{library.name} has no storage=decoded")
        axes = {}
        for name, knob in library.knobs.items():
            if (subject.source.opaque and name in IMAGES_ONLY) or (knob.remote and not remotely):
                continue
            if name in self._options.set:
                axes[name] = self._stated(library, knob)
            else:
                axes[name] = tuple(self._possible(knob, self._searched(library, knob)))[: None if searched else 1]
        return Space(library, axes, lambda candidate: self.fits(library, candidate), self._subject.source.opaque)

    def fits(self, library: Library, candidate: Candidate) -> bool:
        """Whether it can run here, and be measured on the sample."""
        subject, workers = self._subject, candidate.workers
        per_round = subject.workload.ranks * candidate.batch_size * (1 if library.shares_batches else max(1, workers))
        if subject.manifest and subject.is_sampled and per_round * ROUNDS_IN_SAMPLE > subject.epoch_samples:
            return False
        if (
            not library.shares_batches
            and workers > self._cpus
            and per_round > (subject.workload.population or math.inf)
        ):
            return False  # some workers would have nothing to do
        return self.can_run(library, candidate)

    def can_run(self, library: Library, candidate: Candidate) -> bool:
        machine, workers = self._machine, candidate.workers
        as_bytes = candidate.settings.get("normalize", "batch") == "batch" and self._subject.manifest is not None
        batch = candidate.batch_size * self._subject.costs["sample_bytes"] / (4 if as_bytes else 1)
        queued = int(candidate.settings.get("prefetch", 2)) * (1 if library.shares_batches else workers) + 2
        if not workers or library.uses_threads(candidate.settings):
            return batch * queued < self._memory
        files = 64 + workers * (_FILES_PER_WORKER + int(candidate.settings.get("prefetch", 2)))
        if batch * queued > 0.9 * machine.shared_memory:
            self._note(notice("shared-memory", size=units.size(machine.shared_memory)), machine.shared_memory < 2e9)
            return False
        return batch * (queued + workers) + workers * _WORKER_BYTES < self._memory and files < machine.open_files

    def _stated(self, library: Library, knob: Knob) -> tuple[Value, ...]:
        stated = self._options.set[knob.name]
        values = tuple(self._possible(knob, _accepted(knob, stated)))
        if not values:
            raise UnsupportedError(
                f"{library.name} cannot run with {knob.name}={','.join(stated)} on this machine and data"
            )
        return values

    def _searched(self, library: Library, knob: Knob) -> Sequence[Value]:
        subject, baseline = self._subject, self._subject.baseline
        if knob.name == "num_workers":
            return self._workers(library, knob.minimum)
        if knob.name == "batch_size":
            pinned = step_names.is_per_batch(subject.workload.step) or subject.facts.get("batches_itself")
            nearby = [size for size in (2**power for power in range(13)) if 1 / 4 <= size / baseline.batch_size <= 4]
            return list(dict.fromkeys([baseline.batch_size, *([] if pinned else nearby)]))
        if knob.name == "in_order" and subject.source.opaque:
            return [baseline.settings.get("in_order", True)]  # the user's sampler may mean its order
        if knob.name == "method" and subject.source.opaque:
            return ["process"] if subject.facts["has_worker_init"] else knob.values
        return knob.values

    def _workers(self, library: Library, least: int) -> list[int]:
        cpus = self._cpus
        saturating = min(costs.saturating_workers(self._subject.costs["stages"], cpus), _MOST_WAITING_WORKERS * cpus)
        waits = saturating > 1.5 * cpus
        most = cpus if library.shares_batches or (self._options.max_cpus and not waits) else 2 * saturating
        ladder = {round(2**power * step) for power in range(13) for step in (1, 1.5)} | {0, cpus, max(1, cpus - 1)}
        # Under a step the fewest that will do are wanted; without one, few workers never win.
        fewest = 0 if "step" in self._subject.costs["stages"] or cpus <= 8 else cpus / 4
        counts = sorted(count for count in ladder if least <= count <= most and (count == 0 or count >= fewest))
        guess = min(
            counts,
            key=lambda count: abs(count - (saturating / 2 if saturating > 4 * cpus else saturating if waits else cpus)),
        )
        return list(dict.fromkeys([guess, *counts]))

    def _possible(self, knob: Knob, values: Sequence[Value]) -> list[Value]:
        ruled_out = [] if self._machine.gpus else list(GPU_ONLY.get(knob.name, ()))
        if knob.name == "decoder":
            ruled_out += [] if find_spec("turbojpeg") else ["turbojpeg"]
            ruled_out += ["nvjpeg"] if self._subject.source.has_boxes else []  # boxes move in the workers
        if self._recipe.custom and knob.name in ("decoder", "normalize"):  # it takes a Pillow image, and does the rest
            return [value for value in values if value in ("pillow", "sample")]
        if knob.name == "storage" and "decoded" in values and (self._stores_remotely or not self._decoded_fits()):
            ruled_out.append("decoded")
        return [value for value in values if value not in ruled_out]

    def _decoded_fits(self) -> bool:
        sides = [int(side) or 10**6 for side in self._options.set.get("max_side", ["0"])]
        size = self._subject.decoded_bytes(max(sides))
        disk = shutil.disk_usage(cache.folder(self._subject.workload.store or "converted")).free
        room = 0.8 * min(self._memory * self._subject.workload.local_ranks, disk)  # ranks map the same file
        self._note(notice("decoded-too-large", size=units.size(size), room=units.size(room)), size > room)
        return size <= room

    def _note(self, warning: dict[str, str], applies: bool) -> None:
        if applies and all(known["code"] != warning["code"] for known in self._subject.notices):
            self._subject.notices.append(warning)

"""What a study measures: its data, how much of that a trial reads, and the baseline."""

import math
import os
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from suite import units
from suite.data import images, page_cache
from suite.data.listing import Listing
from suite.data.manifest import Manifest, select
from suite.data.sources import Source
from suite.errors import InputError
from suite.loaders.catalog import LIBRARIES
from suite.loaders.knobs import BATCH_SIZE, DETECTION_BATCH, IMAGES_ONLY
from suite.loaders.library import Library
from suite.machine import Machine
from suite.runner.runner import Runner
from suite.spec import Candidate, Json, Settings, Workload
from suite.study import costs
from suite.study.notices import notice
from suite.study.options import Options
from suite.tasks import recipes

_PROBE_SAMPLES = 128
_MOST_SAMPLE_BYTES = 4e9  # each format gets a copy
ROUNDS_IN_SAMPLE = 3


@dataclass
class Subject:
    source: Source
    workload: Workload
    baseline: Candidate
    manifest: Manifest | None = None  # None for the user's own object
    facts: Json = field(default_factory=dict)  # about the user's own object
    costs: Json = field(default_factory=dict)  # of the baseline's stages
    unreadable: list[Json] = field(default_factory=list)  # among the files opened so far
    notices: list[Json] = field(default_factory=list)
    selected: int | None = None  # how many files the manifest was asked for; None for all
    exact: bool = False  # the user has said how long an epoch is

    @cached_property
    def kept(self) -> Listing:
        """The training files that --classes leaves."""
        return self.source.splits["train"].only(self.workload.labels)

    def reads_remotely(self, library: Library, settings: Settings) -> bool:
        return library.reads_remotely(settings, self.source.is_remote, self.workload.store)

    def ceiling(self, machine: Machine, workers: int, stages: Json | None = None) -> float:
        """Of all ranks together, each with this many workers."""
        share = machine.share(self.workload.local_ranks)
        return self.workload.ranks * costs.ceiling(stages or self.costs["stages"], share.cpu_quota, workers)

    @property
    def epoch_samples(self) -> int:
        """What one epoch of a trial holds."""
        if self.manifest:
            return len(self.manifest.ids_with(self.workload.labels))
        return int(min((self.workload.limit or math.inf) * self.workload.ranks, self.workload.population or math.inf))

    @property
    def is_sampled(self) -> bool:
        return self.epoch_samples < (self.workload.population or math.inf)

    def workload_for(self, candidate: Candidate) -> Workload:
        """The user's object needs no conversion, so each trial takes as many whole rounds as it needs."""
        if self.manifest or not self.workload.limit or self.exact:
            return self.workload
        per_round = max(1, candidate.workers) * candidate.batch_size
        return replace(self.workload, limit=per_round * max(7, math.ceil(self.workload.limit / per_round)))

    def decoded_bytes(self, max_side: int = 0) -> float:
        assert self.manifest and self.workload.population
        shapes = zip(self.manifest.widths[:2000].tolist(), self.manifest.heights[:2000].tolist(), strict=True)
        mean = np.mean([3 * math.prod(images.shrunk(*shape, max_side)) for shape in shapes])
        return float(mean) * sum(map(len, self.source.splits.values()))

    def describe(self) -> Json:
        facts = {"name": self.source.name, "fingerprint": self.source.fingerprint, "recipe": self.workload.recipe}
        facts |= {"samples": self.workload.population or 0, "tuned_on": self.epoch_samples}  # type: ignore[dict-item]
        if self.manifest is None:
            return facts | {"classes": 0, "skipped": [], "endless": self.workload.population is None}
        train = self.source.splits["train"]
        skipped = [file for listing in self.source.splits.values() for file in listing.skipped] + self.unreadable
        validation = len(self.source.splits["val"].only(self.workload.labels)) if "val" in self.source.splits else 0
        return facts | {
            "classes": len(self.workload.labels) or len(train.classes) - self.source.has_boxes,  # the background
            "task": "detection" if self.source.has_boxes else "classification",
            "bytes": sum(self.kept.sizes),
            "validation_samples": validation,
            "skipped": skipped,
        }


def probe(source: Source, workload: Workload, options: Options, machine: Machine, runner: Runner) -> Subject:
    """A first look: enough to measure what a sample costs."""
    sizes = [int(BATCH_SIZE.parse(size)) for size in options.set.get("batch_size", [])]
    stock: Settings = {
        "batch_size": DETECTION_BATCH if source.has_boxes else BATCH_SIZE.default,
        "num_workers": machine.share(workload.local_ranks).cpus,
        "persistent_workers": False,
        "pin_memory": bool(machine.gpus),
        "decoder": "pillow",
        "normalize": "sample",
    }
    if LIBRARIES["torch"].reads_remotely(stock, source.is_remote, workload.store):
        stock["download_threads"] = 1
    subject = Subject(
        source, workload, LIBRARIES["torch"].candidate(stock), exact=bool(options.epochs or options.samples)
    )
    if source.opaque:
        _look_at_object(subject, options, runner)
    else:
        _look_at_files(subject, options, machine)
    if sizes and subject.baseline.batch_size not in sizes:
        subject.baseline = subject.baseline.changed(batch_size=sizes[0])
    return subject


def _look_at_object(subject: Subject, options: Options, runner: Runner) -> None:
    facts = subject.facts = runner.ask(
        "describe_object", timeout=5 * options.trial_timeout, reference=subject.source.name
    )
    own = facts["settings"] or {}
    if facts["batches_itself"] and options.set.get("batch_size", [str(own["batch_size"])]) != [str(own["batch_size"])]:
        raise InputError("Your loader's batch sampler or dataset decides the batch size. Leave out --batch-size.")
    if facts["stream"] and options.ranks > 1:
        raise InputError("Nothing makes an IterableDataset give ranks equal shares, so DDP could hang. Use --ranks 1.")
    if options.epochs and not (facts["samples"] or options.samples):
        raise InputError("This stream has no known end. Add --samples N to say how long an epoch is.")
    if facts["prebatched"]:
        subject.notices.append(notice("prebatched"))
    subject.workload = replace(subject.workload, population=facts["samples"])
    stock = {name: value for name, value in subject.baseline.settings.items() if name not in IMAGES_ONLY}
    subject.baseline = LIBRARIES["torch"].candidate(stock | own, opaque=True)


def _look_at_files(subject: Subject, options: Options, machine: Machine) -> None:
    size = sum(subject.kept.sizes)
    too_large = size > machine.free_memory
    cold = options.page_cache == "cold" or (options.page_cache is None and too_large and page_cache.CAN_EVICT)
    if too_large and options.page_cache != "cold":
        subject.notices.append(notice("cold-cache" if cold else "exceeds-memory", size=units.size(size)))
    subject.workload = replace(subject.workload, cold=cold)
    _use(subject, select(subject.kept, _PROBE_SAMPLES, options.seed))


def measure_costs(subject: Subject, candidate: Candidate, runner: Runner, timeout: float, **changes: Any) -> Json:
    workload = replace(subject.workload, **changes)
    return runner.ask("measure_stages", timeout=timeout, workload=asdict(workload), candidate=asdict(candidate))


def sample_size(subject: Subject, machine: Machine, epoch_seconds: float, largest_round: int = 0) -> int | None:
    """About `epoch_seconds` of the baseline's work, as a power of two so that later studies find it converted."""
    baseline, ranks, share = subject.baseline, subject.workload.ranks, machine.share(subject.workload.local_ranks)
    rate = subject.ceiling(machine, max(baseline.workers, share.cpus))
    step_bound = costs.bottleneck(subject.costs["stages"], share.cpu_quota, share.cpus) == "step"
    per_round = ranks * baseline.batch_size * (2 if step_bound else max(2, baseline.workers))
    wanted = max(2 ** round(math.log2(max(1, rate * epoch_seconds))), 4 * per_round, 7 * ranks * largest_round)
    if subject.manifest is None:
        return wanted
    room = _MOST_SAMPLE_BYTES * len(subject.kept) / len(subject.source.splits["train"])
    wanted = min(wanted, max(4 * per_round, 2 ** int(math.log2(room / subject.manifest.sizes.mean()))))
    return wanted if 1.25 * wanted < len(subject.kept) else None


def take(subject: Subject, samples: int | None, seed: int) -> None:
    """Make trials read about this many samples in an epoch; None for all."""
    if subject.source.opaque:
        limit = samples or subject.workload.population
        subject.workload = replace(subject.workload, limit=limit and math.ceil(limit / subject.workload.ranks))
        return
    train = subject.source.splits["train"]
    # The sample holds the other classes too, in proportion: leaving them out is the libraries' work.
    subject.selected = samples and math.ceil(samples * len(train) / len(subject.kept))
    _use(subject, select(train, subject.selected, seed))


def _use(subject: Subject, manifest: Manifest) -> None:
    recipe, subject.manifest = recipes.named(subject.workload.recipe), manifest
    if not (recipe.side or recipe.custom) and len(set(zip(manifest.widths, manifest.heights, strict=True))) > 1:
        raise InputError("The 'paper' recipe does not resize, and these images differ in size. Use --recipe imagenet.")
    unreadable = {file["path"]: file for file in [*subject.unreadable, *manifest.skipped]}
    subject.unreadable, kept = list(unreadable.values()), subject.kept
    if subject.workload.labels:
        unreadable = {path: {} for name in kept.paths if (path := os.path.join(kept.root, name)) in unreadable}
    subject.workload = replace(subject.workload, data=str(manifest.folder), population=len(kept) - len(unreadable))

"""What a study measures: its data, how much of that a trial reads, and the baseline."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from suite import units
from suite.data import images, page_cache
from suite.data.manifest import Manifest, select
from suite.data.sources import Source
from suite.errors import InputError
from suite.loaders.catalog import LIBRARIES
from suite.loaders.knobs import BATCH_SIZE, IMAGES_ONLY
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

    @property
    def epoch_samples(self) -> int:
        """What one epoch of a trial holds."""
        if self.manifest:
            return len(self.manifest)
        return int(min(self.workload.limit or math.inf, self.workload.population or math.inf))

    @property
    def is_sampled(self) -> bool:
        return self.epoch_samples < (self.workload.population or math.inf)

    def workload_for(self, candidate: Candidate) -> Workload:
        """The user's object needs no conversion, so each trial takes as many whole rounds as it needs."""
        if self.manifest or not self.workload.limit:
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
        validation = len(self.source.splits.get("val", ()))
        return facts | {
            "classes": len(train.classes),
            "bytes": sum(train.sizes),
            "validation_samples": validation,
            "skipped": skipped,
        }


def probe(source: Source, options: Options, machine: Machine, runner: Runner) -> Subject:
    """A first look: enough to measure what a sample costs."""
    workload = Workload(source.name, source.opaque, options.recipe or source.default_recipe, options.step)
    sizes = [int(BATCH_SIZE.parse(size)) for size in options.set.get("batch_size", [])]
    stock: Settings = {
        "batch_size": BATCH_SIZE.default,
        "num_workers": machine.cpus,
        "persistent_workers": False,
        "pin_memory": bool(machine.gpus),
        "decoder": "pillow",
        "normalize": "sample",
    }
    subject = Subject(source, workload, LIBRARIES["torch"].candidate(stock))
    if source.opaque:
        _look_at_object(subject, options, runner)
    else:
        _look_at_files(subject, options, machine)
    if sizes and subject.baseline.batch_size not in sizes:
        subject.baseline = subject.baseline.changed(batch_size=sizes[0])
    return subject


def _look_at_object(subject: Subject, options: Options, runner: Runner) -> None:
    for given, option in ((options.recipe, "--recipe"), (options.page_cache == "cold", "--page-cache cold")):
        if given:
            raise InputError(f"{option} applies to image files. Your own Dataset reads and transforms by itself.")
    facts = subject.facts = runner.ask(
        "describe_object", timeout=5 * options.trial_timeout, reference=subject.source.name
    )
    own = facts["settings"] or {}
    if facts["batches_itself"] and options.set.get("batch_size", [str(own["batch_size"])]) != [str(own["batch_size"])]:
        raise InputError("Your loader's batch sampler or dataset decides the batch size. Leave out --batch-size.")
    if facts["prebatched"]:
        subject.notices.append(notice("prebatched"))
    subject.workload = replace(subject.workload, population=facts["samples"])
    stock = {name: value for name, value in subject.baseline.settings.items() if name not in IMAGES_ONLY}
    subject.baseline = LIBRARIES["torch"].candidate(stock | own, opaque=True)


def _look_at_files(subject: Subject, options: Options, machine: Machine) -> None:
    train = subject.source.splits["train"]
    size = sum(train.sizes)
    too_large = size > machine.free_memory
    cold = options.page_cache == "cold" or (options.page_cache is None and too_large and page_cache.CAN_EVICT)
    if too_large and options.page_cache != "cold":
        subject.notices.append(notice("cold-cache" if cold else "exceeds-memory", size=units.size(size)))
    subject.workload = replace(subject.workload, cold=cold)
    take(subject, _PROBE_SAMPLES, options.seed)


def measure_costs(subject: Subject, candidate: Candidate, runner: Runner, timeout: float, **changes: Any) -> Json:
    workload = replace(subject.workload, **changes)
    return runner.ask("measure_stages", timeout=timeout, workload=asdict(workload), candidate=asdict(candidate))


def sample_size(subject: Subject, machine: Machine, epoch_seconds: float, largest_round: int = 0) -> int:
    """About `epoch_seconds` of the baseline's work, as a power of two so that later studies find it converted."""
    baseline, stages = subject.baseline, subject.costs["stages"]
    rate = costs.ceiling(stages, machine.cpu_quota, max(baseline.workers, machine.cpus))
    step_bound = costs.bottleneck(stages, machine.cpu_quota, machine.cpus) == "step"
    per_round = baseline.batch_size * (2 if step_bound else max(2, baseline.workers))
    wanted = max(2 ** round(math.log2(max(1, rate * epoch_seconds))), 4 * per_round, 7 * largest_round)
    if subject.manifest:
        wanted = min(
            wanted, max(4 * per_round, 2 ** int(math.log2(_MOST_SAMPLE_BYTES / subject.manifest.sizes.mean())))
        )
    return wanted


def take(subject: Subject, samples: int | None, seed: int) -> None:
    """Make trials read this many samples in an epoch; None for all."""
    if subject.source.opaque:
        subject.workload = replace(subject.workload, limit=samples)
        return
    train = subject.source.splits["train"]
    manifest = subject.manifest = select(train, None if not samples or 1.25 * samples >= len(train) else samples, seed)
    recipe = recipes.named(subject.workload.recipe)
    if not (recipe.crop or recipe.custom) and len(set(zip(manifest.widths, manifest.heights, strict=True))) > 1:
        raise InputError("The 'paper' recipe does not resize, and these images differ in size. Use --recipe imagenet.")
    subject.unreadable += [file for file in manifest.skipped if file not in subject.unreadable]
    population = len(train) - len(subject.unreadable)
    subject.workload = replace(subject.workload, data=str(manifest.folder), population=population)

"""Audits the content of the user's batches against plain PyTorch.

`audit` chooses what to read: the Dataset under the trial's workers or threads (`concurrency`), the tuned loader itself
(`tuned_loader`), or the workers' shares of a stream (`streams`). `suite.trial.comparison` decides what differs.
"""

from dataclasses import dataclass, field

from torch.utils.data import DataLoader

from suite.catalog import knobs
from suite.trial import comparison
from suite.user_loader import inspection, levels, traits
from suite.user_loader.measured.content import streams, tuned_loader
from suite.user_loader.measured.content.concurrency import SeededBatches
from suite.user_loader.tuning import Tuning
from suite.values.metrics import Metric
from suite.values.spec import Level, ObjectWorkload


@dataclass
class Finding:
    problem: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)


def audit(loader: DataLoader, tuning: Tuning, plan: levels.Plan, workers: int, workload: ObjectWorkload) -> Finding:
    """Checks that the user's `loader` would give the same content once it is tuned."""
    finding = Finding()
    if inspection.is_stream(loader):
        if workers:
            finding.problem = streams.check(loader, workers, workload.population, workload.sample_seconds)
        return finding

    changes_samples = plan.level is not Level.ARGUMENTS
    random_parts: set[str] = set()
    if (workers or changes_samples) and not _bypasses_their_code(loader, plan):
        batches = SeededBatches(loader, workload.sample_seconds)
        reference = batches.reference()
        if workers:
            finding.problem, finding.metrics[Metric.CONTENT_COMPARED] = batches.check(tuning, reference)
            if finding.problem:
                return finding
            if not tuning.library.uses_threads(tuning.settings):  # only processes copy a generator
                finding.metrics[Metric.REPEATED_DRAWS] = int(batches.draws_repeat(tuning, reference))
        random_parts = reference.random if plan.pipeline else reference.unseedable  # a pipeline seeds in its own way

    if changes_samples:
        finding.problem, differences = tuned_loader.check(loader, tuning, workload.sample_seconds, random_parts)
        if differences:
            worst = comparison.worst(differences)
            finding.metrics[Metric.PIXEL_ERROR], finding.metrics[Metric.PIXEL_CHANGE] = worst.error, worst.change
    return finding


def _bypasses_their_code(loader: DataLoader, plan: levels.Plan) -> bool:
    """Tells whether the suite reads an ImageFolder's files itself, and runs only torchvision's steps on them."""
    found = traits.of(loader)
    reads_only_files = knobs.IMAGE_FILES in found.needs_met and levels.Part.OWN_STEPS not in found.parts
    return reads_only_files and plan.level is not Level.ARGUMENTS and plan.pipeline != levels.LIBRARY

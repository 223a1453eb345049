"""Finds which parts the user's loader has, and which of the knobs' needs it meets."""

import sys

from torch.utils import data
from torch.utils.data import DataLoader

from suite.catalog import knobs
from suite.catalog.knobs import Need
from suite.system import internals
from suite.transforms import compose
from suite.transforms.compose import Obstacle
from suite.user_loader import inspection, whole_batches
from suite.user_loader.image_folder import Folder
from suite.user_loader.levels import Part, Traits
from suite.values.spec import Settings


def of(loader: DataLoader, settings: Settings | None = None) -> Traits:
    """Inspects a loader without reading its Dataset. `settings` are those that it had before it was tuned."""
    parts = _sampling_parts(loader) | _worker_parts(loader)
    # Without a GPU, its settings run on the CPU.
    met: set[Need] = knobs.met_by_machine(has_gpu=True) | {knobs.FIXED_TARGETS, knobs.LOCAL_STORE}
    obstacles: dict[object, str] = {}
    if not inspection.is_stream(loader) and not isinstance(loader.dataset, data.MapDataPipe):
        met.add(knobs.KNOWN_RECIPE)  # a Compose is fused wherever it is called, and any other code runs as it is
        if inspection.length(loader.dataset) is not None:
            met.add(knobs.INDEXED)
    if whole_batches.is_known_to_be_safe(loader):
        met.add(knobs.ARRAY_INDEXING)
    try:
        folder = Folder(loader.dataset)
    except Obstacle as obstacle:
        parts.add(Part.DATASET)
        obstacles[Part.DATASET] = obstacles[knobs.IMAGE_FILES] = obstacles[knobs.WHOLLY_OURS] = str(obstacle)
    else:
        met.add(knobs.IMAGE_FILES)
        transform = folder.dataset.transform
        reading = compose.reading_of_transform(transform)
        if reading.is_wholly_ours:
            met.add(knobs.WHOLLY_OURS)
        if compose.has_own_steps(transform):
            parts.add(Part.OWN_STEPS)
        if reading.obstacle or folder.dataset.target_transform is not None:
            parts.add(Part.DATASET)
            obstacles[Part.DATASET] = reading.obstacle or "it has a target_transform"
    return Traits(settings or inspection.present_settings(loader), frozenset(parts), frozenset(met), obstacles)


def _sampling_parts(loader: DataLoader) -> set[Part]:
    parts = set()
    sampler, batch_sampler = inspection.sampler(loader), inspection.batch_sampler(loader)
    if batch_sampler is None:
        parts.add(Part.UNBATCHED)
    elif type(batch_sampler) in (list, tuple):
        parts.add(Part.LISTED_BATCHES)
    elif inspection.fixes_batch_size(loader):
        parts.add(Part.OWN_BATCH_SAMPLER)
    if inspection.is_stream(loader):
        parts.add(Part.STREAM)
    elif type(sampler) not in inspection.TORCH_SAMPLERS:
        parts.add(Part.OWN_SAMPLER)
    elif not _only_shuffles(loader):
        parts.add(Part.TORCH_SAMPLER)
    return parts


def _only_shuffles(loader: DataLoader) -> bool:
    """Tells whether a library's own shuffle may stand in for the loader's sampler."""
    sampler = inspection.sampler(loader)
    if type(sampler) is data.DistributedSampler:
        return sampler.shuffle and not sampler.drop_last and len(sampler.dataset) == len(loader.dataset)
    return type(sampler) is data.RandomSampler and inspection.takes_all(loader)


def _worker_parts(loader: DataLoader) -> set[Part]:
    has = {
        Part.COLLATE: loader.collate_fn is not data.default_collate,
        Part.INITIALISER: loader.worker_init_fn is not None and not is_lightnings_seeding(loader.worker_init_fn),
        Part.START_METHOD: loader.multiprocessing_context is not None,
        Part.TIMEOUT: bool(loader.timeout),
        Part.OWN_ITERATOR: internals.has_own_iterator(loader) or inspection.runs_on(loader),
    }
    return {part for part, is_there in has.items() if is_there}


def is_lightnings_seeding(initialiser: object) -> bool:
    """Tells whether a `worker_init_fn` is the one that Lightning adds after `seed_everything(workers=True)`."""
    function = getattr(initialiser, "func", initialiser)
    seeding = (sys.modules.get(f"{package}.utilities.seed") for package in ("lightning.fabric", "lightning_fabric"))
    return any(module and function is module.pl_worker_init_function for module in seeding)

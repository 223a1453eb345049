"""Builds the DataModule that trains on image files, from a winner's settings or from settings made by hand."""

import os
import sys
import warnings
from dataclasses import dataclass, replace

from suite.catalog import knobs
from suite.catalog.library import Library
from suite.catalog.recipes import Reading, Recipe, UsersRecipe
from suite.catalog.tasks import recipe_named, task_for
from suite.images import needs
from suite.images.datamodule import Images, Loader, build
from suite.images.sources import ImageFiles
from suite.system import references
from suite.system.machine import cpus_per_rank, gpu_handles
from suite.transforms import compose
from suite.values.errors import printable
from suite.values.result import StudyResult
from suite.values.spec import Settings

_ONE_THREAD = (
    "dataloader-suite: {library} runs your recipe on one thread, as several would mix up the samples of a step that "
    "keeps a draw on itself. If yours does not, vouch for that with accept='threads'."
)


@dataclass(frozen=True)
class Wanted:
    """The user asks for these images, treated in this way, whichever library loads them."""

    source: ImageFiles
    recipe: UsersRecipe | None
    val_recipe: UsersRecipe | None
    classes: list[str]
    store: str | None
    seed: int | None


def of_winner(wanted: Wanted, library: Library, settings: Settings, study: StudyResult) -> Loader:
    images = replace(_images(wanted), default_seed=study.options.seed, measured_ranks=study.local_ranks)
    return _built(wanted.source, images, library, settings)


def by_hand(wanted: Wanted, library: Library, stated: Settings, trusts_threads: bool) -> Loader:
    images = _images(wanted)
    settings = _resolved(images, library.over(wanted.source.train.packing), stated)
    workers = knobs.WORKERS.of(settings)
    if library.uses_threads(settings) and workers > 1 and not trusts_threads and _runs_their_code(images.recipe):
        warnings.warn(_ONE_THREAD.format(library=library.name), stacklevel=3)
        stated = stated | {knobs.WORKERS.name: 1}
    elif knobs.WORKERS.name not in stated and workers:
        images = replace(images, workers_follow_ranks=True)
    return _built(wanted.source, images, library, stated)


def _runs_their_code(recipe: Recipe) -> bool:
    return bool(recipe.custom) and compose.has_own_steps(references.build(recipe.custom))


def _images(wanted: Wanted) -> Images:
    source = wanted.source
    recipe = source.default_recipe if wanted.recipe is None else wanted.recipe
    task, labels = task_for(recipe, source.target_kind), source.labels_of(wanted.classes)
    source.check_store(wanted.store)
    splits = {name: files for name, files in source.splits.items() if files.only(labels)}
    val_recipe = recipe_named(wanted.val_recipe) if wanted.val_recipe else None
    return Images(splits, recipe_named(recipe), task, val_recipe, labels, wanted.store, wanted.seed)


def _resolved(images: Images, library: Library, stated: Settings) -> Settings:
    """Gives each knob that is not stated its first value that this machine and this work allow."""
    if images.recipe.custom and not needs.asks_for_fusing(images.task, stated):
        reading = Reading("it was not asked for", is_wholly_ours=False)
    else:
        reading = compose.reading_of(images.recipe)
    met = knobs.met_by_machine(bool(gpu_handles())) | needs.met_by_images(images.task, reading, images.store)
    untuned: Settings = {knobs.BATCH_SIZE.name: images.task.batch_size, knobs.WORKERS.name: cpus_per_rank()}
    return library.resolved(stated, met, untuned)


def _built(source: ImageFiles, images: Images, library: Library, stated: Settings) -> Loader:
    library = library.over(source.train.packing)
    settings = _resolved(images, library, stated)
    library.require(needs.abilities_for_images(images.task, images.recipe, images.labels))
    if library.reads_remotely(settings, source.train.is_remote, images.store):
        library.require(["remote"])
    if os.environ.get("RANK", "0") == os.environ.get("LOCAL_RANK", "0") == "0":
        print(printable(source.summary(images.task.name)), file=sys.stderr)
    return build(library, settings, images)

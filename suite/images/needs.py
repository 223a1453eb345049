"""Tells which of the knobs' needs some image data meets, and which abilities it asks of a library."""

from collections.abc import Sequence

from suite.catalog import knobs
from suite.catalog.knobs import Need
from suite.catalog.recipes import Reading, Recipe
from suite.catalog.tasks import TaskEntry
from suite.system import remote
from suite.values.spec import Settings


def met_by_images(task: TaskEntry, reading: Reading, store: str | None) -> set[Need]:
    met = {
        knobs.IMAGE_FILES: True,
        knobs.KNOWN_RECIPE: reading.is_known,
        knobs.WHOLLY_OURS: reading.is_wholly_ours,
        knobs.FIXED_TARGETS: not task.moves_targets,
        knobs.LOCAL_STORE: not remote.is_remote(store),
    }
    return {need for need, is_met in met.items() if is_met}


def abilities_for_images(task: TaskEntry, recipe: Recipe, labels: Sequence[int]) -> list[str]:
    abilities = ["recipes"] if recipe.custom else []
    abilities += task.abilities
    if labels:
        abilities.append("filter")
    return abilities


def asks_for_fusing(task: TaskEntry, settings: Settings) -> bool:
    """Tells whether these settings fuse the user's own recipe with the decoder, or leave it as it is."""
    leaves_stock = any(settings.get(name, stock) != stock for name, stock in knobs.STOCK_PIPELINE.items())
    return not task.moves_targets and (leaves_stock or knobs.STORAGE.of(settings) in (knobs.SHRUNK, knobs.DEVICE))

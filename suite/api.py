"""The Python API."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from suite.adapters import catalog
from suite.data import sources
from suite.loading import knobs, needs
from suite.loading.knobs import Need
from suite.loading.library import Library
from suite.report import terminal
from suite.report.live import Live
from suite.runner import environments
from suite.study.options import as_list, parse, store_name
from suite.system import references
from suite.system.machine import cpus_per_rank, gpu_handles
from suite.tasks.catalog import recipe_named, task_for
from suite.tasks.recipes import Recipe
from suite.tracking import history
from suite.values.errors import InputError, check_known
from suite.values.result import from_document, to_document, with_winner
from suite.values.spec import Json, Settings, Value

if TYPE_CHECKING:
    from suite.loading.datamodule import Loader


class Result(Json):
    """The document that `--json` writes. It prints as its verdict."""

    def __repr__(self) -> str:
        return f"<Result {self['run_id']}: {self['verdict']}>"


def tune(data: Any = "random", **options: Any) -> Result:
    """Search for the fastest loader. Takes the options of `suite tune` as keywords.

    `data`, `step` and `recipe` may also be the objects themselves.
    """
    from suite.study import run

    if misplaced := options.keys() & {"epochs", "target_accuracy"}:
        raise InputError(f"{misplaced.pop()} is an option of `suite bench`. A search times windows, not whole epochs.")
    result = run.run("tune", parse(data=data, **options), Live(terminal.console(stderr=True)))
    terminal.show_result(result, terminal.console())
    if result.interrupted:
        raise KeyboardInterrupt
    return Result(to_document(result))


def load(
    result: str | Path | Mapping[str, Any], data: Any = None, *, recipe: Any = None, seed: int | None = None
) -> Loader:
    """The winner of a study, on the whole dataset. `result` is a file, a run id, or what `tune` returned.

    Pass `data` if it has moved, or was an object with no importable name; `recipe` likewise.
    """
    stored = from_document(dict(result), "That") if isinstance(result, Mapping) else history.read(result)
    study, best = with_winner(stored, "That run")
    data = study.dataset.name if data is None else data
    if recipe is None and not sources.is_object(data):
        recipe = study.dataset.recipe
    options = study.options
    seed = options.seed if seed is None else seed
    settings: Json = best.settings
    return datamodule(
        data, best.library, recipe=recipe, classes=options.classes, store=options.store, seed=seed, **settings
    )


def datamodule(
    data: Any = "random",
    library: str = "torch",
    *,
    recipe: Any = None,
    classes: str | Iterable[str | int] = (),
    store: str | Path | None = None,
    seed: int = 0,
    **settings: Value,
) -> Loader:
    """A LightningDataModule over `data`. `suite libraries` lists each library's `settings`."""
    entry = catalog.lookup(library)
    if not environments.is_here(entry):
        raise InputError(environments.how_to_train_with(entry))
    from suite.loading.datamodule import build
    from suite.loading.user_feed import UserData

    met = needs.met_by_machine(bool(gpu_handles()))
    if sources.is_object(data):
        if as_list(classes):
            raise InputError(sources.NO_CLASSES)
        entry = entry.without_image_knobs()
        entry.require(["objects"])
        content = UserData(references.name(data) if isinstance(data, str) else data)
        return build(entry, _completed(entry, settings, met), content, Recipe(), seed)

    source = sources.open_images(data)
    recipe = source.default_recipe if recipe is None else recipe
    task, plan, labels = task_for(recipe, source.target_kind), recipe_named(recipe), source.labels_of(as_list(classes))
    store = store_name(store) if store else None
    source.check_store(store)
    met |= needs.met_by_images(task, plan, store)
    settings = _completed(entry, {knobs.BATCH_SIZE.name: task.batch_size} | settings, met)
    entry.require(needs.abilities_for_images(task, plan, labels))
    if entry.reads_remotely(settings, source.train.is_remote, store):
        entry.require(["remote"])
    splits = {name: files for name, files in source.splits.items() if files.only(labels)}
    return build(entry, settings, splits, plan, seed, labels=labels, store=store, task=task)


def _completed(library: Library, stated: Settings, met: set[Need]) -> Settings:
    """A knob that was not stated gets the first of its values that can act here."""
    check_known(f"{library.name} knob", stated, library.knobs)
    settings: Settings = {}
    for name, knob in library.knobs.items():
        if name in stated:
            settings[name] = knob.parse(stated[name])
            knob.refuse_if_harmful(settings[name], met)
        elif name == knobs.WORKERS.name:
            settings[name] = cpus_per_rank()
        elif not knob.remote:
            settings[name] = next(iter(knob.possible(knob.values, met)), knob.default)
    return library.candidate(settings).settings

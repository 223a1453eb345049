"""The Python API."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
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
from suite.system import protection
from suite.system.machine import cpus_per_rank, gpu_handles
from suite.tasks.catalog import recipe_named, task_for
from suite.tasks.recipes import Reading
from suite.tracking import client, history
from suite.values.errors import InputError, check_known
from suite.values.result import DatasetFacts, from_document, to_document, with_winner
from suite.values.spec import Json, Settings, Value
from suite.values.text import printable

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
    with client.apart_from_training():
        result = run.run("tune", parse(data=data, **options), Live(terminal.console(stderr=True)))
    terminal.show_result(result, terminal.console())
    if result.interrupted:
        raise KeyboardInterrupt
    return Result(to_document(result))


def load(
    result: str | Path | Mapping[str, Any],
    data: Any = None,
    *,
    recipe: Any = None,
    seed: int | None = None,
    val_recipe: Any = None,
    store: str | Path | None = None,
    layout: str | None = None,
    columns: str | Mapping[str, str] | None = None,
) -> Loader:
    """The winner of a study, on the whole dataset. `result` is a file, a run id, or what `tune` returned.

    Pass `data` if it has moved, or was an object with no importable name; `recipe` likewise.
    """
    with client.apart_from_training():
        stored = from_document(dict(result), "That") if isinstance(result, Mapping) else history.read(result)
    study, best = with_winner(stored, "That run")
    library, options = _importable(best.library), study.options
    if not sources.is_object(study.dataset.name if data is None else data):
        place = study.dataset.name if data is None else data
        source = sources.open_images(place, layout or options.layout, columns=columns or options.columns)
        _warn_if_changed(study.dataset, source)
        recipes = (study.dataset.recipe if recipe is None else recipe, val_recipe or options.val_recipe)
        return _of_images(
            source, library, best.settings, recipes, options.classes, store or options.store, seed, options.seed
        )
    if data is None:
        _warn_if_changed(study.dataset, sources.open_source(study.dataset.name))
    settings = study.winning_settings()
    if study.dataset.is_stream is None and best.candidate.workers and library.uses_threads(settings):
        warnings.warn("This result predates the audit of content under threads. Tune again.", stacklevel=2)
    return _of_object(study.dataset.name if data is None else data, library, settings, seed, reported=best.settings)


def _warn_if_changed(then: DatasetFacts, now: sources.Source) -> None:
    if then.name == now.name:
        has_changed = then.fingerprint != now.fingerprint
    else:  # a copy has other times; version 0.1 stored nothing else
        has_changed = bool(then.content_key) and then.content_key != now.content_key
    if has_changed:
        advice = "The winner may no longer be the fastest: tune again."
        warnings.warn(printable(f"The data in {now.name} has changed since the study. {advice}"), stacklevel=3)


def datamodule(
    data: Any = "random",
    library: str = "torch",
    *,
    recipe: Any = None,
    classes: str | Iterable[str | int] = (),
    store: str | Path | None = None,
    seed: int | None = None,
    val_recipe: Any = None,
    layout: str | None = None,
    columns: str | Mapping[str, str] | None = None,
    **settings: Value,
) -> Loader:
    """A LightningDataModule over `data`. `suite libraries` lists each library's `settings`."""
    entry = _importable(library)
    if not sources.is_object(data):
        source = sources.open_images(data, layout, columns=columns)
        return _of_images(source, entry, settings, (recipe, val_recipe), as_list(classes), store, seed)
    if as_list(classes):
        raise InputError(sources.NO_CLASSES)
    if layout or columns:
        raise InputError(sources.NO_LAYOUT)
    return _of_object(data, entry, settings, seed)


def _importable(name: str) -> Library:
    if protection.FOLDER_VARIABLE in os.environ:
        raise InputError("This script already loads through the suite. Tune it without that line.")
    library = catalog.lookup(name)
    if not environments.is_here(library):
        raise InputError(environments.how_to_train_with(library))
    return library


def _of_object(
    data: Any, library: Library, stated: Settings, seed: int | None, reported: Settings | None = None
) -> Loader:
    from suite.loading.user import holders, module
    from suite.loading.user.tuning import Tuning

    if library.name == "torch":
        library = library.with_knobs([*library.own_knobs, *knobs.SHORTCUTS])
    check_known(f"{library.name} knob", stated, library.knobs)
    tuning = Tuning(library, {name: library.knobs[name].parse(value) for name, value in stated.items()})
    original = holders.as_datamodule(data, seed)
    if isinstance(original, (holders.LoaderHolder, holders.DatasetHolder)):
        tuning.check(original.train_dataloader())  # now, not in the middle of `fit`
    return module.tuned(original, tuning, reported or tuning.settings, seed)


def _of_images(
    source: sources.ImageFiles,
    library: Library,
    stated: Settings,
    recipes: tuple[Any, Any],  # for training and for validation
    classes: list[str],
    store: str | Path | None,
    seed: int | None,
    default_seed: int = 0,
) -> Loader:
    from suite.loading.datamodule import Images, build
    from suite.tasks import compose

    recipe = source.default_recipe if recipes[0] is None else recipes[0]
    task, plan, labels = task_for(recipe, source.target_kind), recipe_named(recipe), source.labels_of(classes)
    store = store_name(store) if store else None
    source.check_store(store)
    library = library.over(source.train.packing)
    # The user's own recipe runs as it is, unless a setting asks for more.
    as_it_is = all(stated.get(name, stock) == stock for name, stock in knobs.STOCK_PIPELINE.items())
    if plan.custom and (
        task.moves_targets or (as_it_is and knobs.STORAGE.of(stated) not in (knobs.SHRUNK, knobs.DEVICE))
    ):
        reading = Reading("it was not asked for", is_wholly_ours=False)
    else:
        reading = compose.reading_of(plan)
    met = needs.met_by_machine(bool(gpu_handles())) | needs.met_by_images(task, reading, store)
    settings = _completed(library, {knobs.BATCH_SIZE.name: task.batch_size} | stated, met)
    library.require(needs.abilities_for_images(task, plan, labels))
    if library.reads_remotely(settings, source.train.is_remote, store):
        library.require(["remote"])
    splits = {name: files for name, files in source.splits.items() if files.only(labels)}
    images = Images(splits, plan, task, recipes[1] and recipe_named(recipes[1]), labels, store, seed, default_seed)
    images = replace(
        images, workers_follow_ranks=knobs.WORKERS.name not in stated and settings[knobs.WORKERS.name] != 0
    )
    if os.environ.get("RANK", "0") == os.environ.get("LOCAL_RANK", "0") == "0":
        print(printable(source.summary(task.name)), file=sys.stderr)
    return build(library, settings, images)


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

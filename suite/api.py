"""The Python API is `tune`, `load` and `datamodule`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from suite.catalog import knobs, libraries
from suite.catalog.library import Library
from suite.catalog.recipes import UsersRecipe
from suite.commands.data import NO_LAYOUT, is_object, open_source
from suite.commands.options import as_list, parse, store_name
from suite.images import sources
from suite.report import terminal
from suite.report.terminal import Live
from suite.runner import environments
from suite.study.data import Source
from suite.system import study_folder
from suite.tracking import client, history
from suite.user_loader import levels
from suite.values import conditions
from suite.values.errors import InputError, printable
from suite.values.options import TUNE
from suite.values.result import DatasetFacts, from_document, to_document, with_winner
from suite.values.spec import Json, Settings, Value

if TYPE_CHECKING:
    from suite.images.datamodule import Loader


class Result(Json):
    """This is the document that `--json` writes. It prints as its verdict."""

    def __repr__(self) -> str:
        return f"<Result {self['run_id']}: {self['verdict']}>"


def tune(data: Any = "random", **options: Any) -> Result:
    """Search for the fastest loader. Takes the options of `suite tune` as keywords.

    `data`, `step` and `recipe` may also be the objects themselves.
    """
    from suite.commands import studies

    if misplaced := options.keys() & {"epochs", "target_accuracy"}:
        raise InputError(f"{misplaced.pop()} is an option of `suite bench`. A search times windows, not whole epochs.")
    with client.apart_from_training():
        result = studies.run(TUNE, parse(data=data, **options), Live(terminal.console(stderr=True)))
    terminal.show_result(result, terminal.console())
    if result.interrupted:
        raise KeyboardInterrupt
    return Result(to_document(result))


def load(
    result: str | Path | Mapping[str, Any],
    data: Any = None,
    *,
    recipe: UsersRecipe | None = None,
    seed: int | None = None,
    val_recipe: UsersRecipe | None = None,
    store: str | Path | None = None,
    layout: str | None = None,
    columns: str | Mapping[str, str] | None = None,
) -> Loader:
    """Load the winner of a study, on the whole dataset. `result` is a file, a run id, or what `tune` returned.

    Pass `data` if it has moved, or was an object with no importable name; `recipe` likewise.
    """
    with client.apart_from_training():
        stored = from_document(dict(result), "That") if isinstance(result, Mapping) else history.read(result)
    study, best = with_winner(stored, "That run")
    library, options = _importable(best.library), study.options
    place = study.dataset.name if data is None else data
    if not is_object(place):
        from suite.images import training

        source = sources.open_images(place, layout or options.layout, columns=columns or options.columns)
        _warn_if_changed(study.dataset, source)
        recipes = (study.dataset.recipe if recipe is None else recipe, val_recipe or options.val_recipe)
        wanted = training.Wanted(source, *recipes, options.classes, _store(store or options.store), seed)
        return training.of_winner(wanted, library, best.settings, study)

    from suite.user_loader import datamodules
    from suite.user_loader.tuning import Tuning

    _refuse_image_options(recipe=recipe, val_recipe=val_recipe, store=store)
    if data is None:
        _warn_if_changed(study.dataset, open_source(place))
    keep, accept = tuple(options.keep), frozenset(study.vouched_for())
    tuning = Tuning(library, study.winning_settings(), study.local_ranks, keep=keep, accept=accept)
    return datamodules.tuned(datamodules.as_datamodule(place, seed), tuning, best.settings, seed)


def _store(place: str | Path | None) -> str | None:
    return store_name(place) if place else None


def _refuse_image_options(**given: object) -> None:
    if misplaced := [name for name, value in given.items() if value is not None]:
        raise InputError(
            f"{misplaced[0]}= applies to image files. Your own Dataset reads and transforms by itself, so leave it out."
        )


def _warn_if_changed(then: DatasetFacts, now: Source) -> None:
    is_a_copy = then.name != now.name and then.content_key == now.content_key
    if then.fingerprint != now.fingerprint and not is_a_copy:
        doubt = "has changed since the study" + ("" if then.name == now.name else ", or is not known to be a copy")
        advice = "The winner may no longer be the fastest: tune again."
        warnings.warn(printable(f"The data in {now.name} {doubt}. {advice}"), stacklevel=3)


def datamodule(
    data: Any = "random",
    library: str = "torch",
    *,
    recipe: UsersRecipe | None = None,
    classes: str | Iterable[str | int] = (),
    store: str | Path | None = None,
    seed: int | None = None,
    val_recipe: UsersRecipe | None = None,
    layout: str | None = None,
    columns: str | Mapping[str, str] | None = None,
    keep: str | Iterable[str] = (),
    accept: str | Iterable[str] = (),
    **settings: Value,
) -> Loader:
    """Build a LightningDataModule over `data`. `suite libraries` lists each library's `settings`.

    `accept` names the conditions that you vouch for, as `suite tune --accept` does.
    """
    entry, accepted = _importable(library), frozenset(conditions.parse(as_list(accept)))
    if not is_object(data):
        if as_list(keep):
            raise InputError("keep= names functions of your own Dataset, and image files have none. Leave it out.")
        from suite.images import training

        source = sources.open_images(data, layout, columns=columns)
        wanted = training.Wanted(source, recipe, val_recipe, as_list(classes), _store(store), seed)
        return training.by_hand(wanted, entry, settings, trusts_threads=conditions.THREADS in accepted)
    if as_list(classes):
        raise InputError(sources.NO_CLASSES)
    if layout or columns:
        raise InputError(NO_LAYOUT)
    _refuse_image_options(recipe=recipe, val_recipe=val_recipe, store=store)
    stated = levels.for_objects(entry).parsed({knobs.CACHE.name: True} | settings if as_list(keep) else settings)
    if as_list(keep) and not knobs.CACHE.of(stated):
        raise InputError("keep= names functions for the cache to remember. Leave out cache=False, or keep=.")
    return _of_object(data, entry, stated, seed, tuple(as_list(keep)), accepted)


def _importable(name: str) -> Library:
    if study_folder.current():
        raise InputError("This script already loads through the suite. Tune it without that line.")
    library = libraries.lookup(name)
    if not environments.is_here(library):
        raise InputError(environments.how_to_train_with(library))
    return library


def _of_object(
    data: object, library: Library, stated: Settings, seed: int | None, keep: tuple[str, ...], accept: frozenset[str]
) -> Loader:
    from suite.user_loader import datamodules
    from suite.user_loader.tuning import Tuning

    tuning = Tuning(library, stated, is_set_by_hand=True, keep=keep, accept=accept)
    original = datamodules.as_datamodule(data, seed)
    if isinstance(original, (datamodules.LoaderHolder, datamodules.DatasetHolder)):
        tuning.check(original.train_dataloader())  # now, not in the middle of `fit`
    return datamodules.tuned(original, tuning, tuning.settings, seed)

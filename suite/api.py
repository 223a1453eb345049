"""The Python API."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from suite import references
from suite.data import sources
from suite.errors import InputError
from suite.journal import check_format
from suite.loaders import catalog
from suite.loaders.knobs import DETECTION_BATCH
from suite.loaders.library import abilities_needed
from suite.machine import cpus_per_rank, gpu_handles
from suite.report import terminal
from suite.report.live import Live
from suite.runner import environments
from suite.spec import Json, Settings, Value
from suite.study.options import as_list, parse, store_name
from suite.tasks import recipes
from suite.tracking import history

if TYPE_CHECKING:
    from suite.loaders.base import Loader


class Result(Json):
    """The document that `--json` writes. It prints as its verdict."""

    def __repr__(self) -> str:
        return f"<Result {self['run_id']}: {self['verdict']}>"


def tune(data: Any = "random", **options: Any) -> Result:
    """Search for the fastest loader. Takes the options of `suite tune` as keywords.

    `data`, `step` and `recipe` may also be the objects themselves.
    """
    from suite.study import run

    for name in options.keys() & {"epochs", "target_accuracy"}:
        raise InputError(f"{name} is an option of `suite bench`. A search times windows, not whole epochs.")
    result = run.run("tune", parse(data=data, **options), Live(terminal.console(stderr=True)))
    terminal.show_result(result, terminal.console())
    if result["interrupted"]:
        raise KeyboardInterrupt
    return Result(result)


def load(
    result: str | Path | Mapping[str, Any], data: Any = None, *, recipe: Any = None, seed: int | None = None
) -> Loader:
    """The winner of a study, on the whole dataset. `result` is a file, a run id, or what `tune` returned.

    Pass `data` if it has moved, or was an object with no importable name; `recipe` likewise.
    """
    document = result if isinstance(result, Mapping) else history.read(result)
    check_format(document, "That")
    best = document.get("best")
    if not best:
        raise InputError("That run has no winner to load. Give a `tune` or `bench` run in which a trial succeeded.")
    data = document["dataset"]["name"] if data is None else data
    if recipe is None and not sources.is_opaque(data):
        recipe = document["dataset"]["recipe"]
    options = document["options"]
    same = {"seed": options["seed"] if seed is None else seed, "classes": options["classes"], "store": options["store"]}
    return datamodule(data, best["library"], recipe=recipe, **same, **best["settings"])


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
    opaque = sources.is_opaque(data)
    source = sources.Source("") if opaque else sources.open_source(data)
    plan, labels = (
        recipes.named(source.default_recipe if recipe is None else recipe),
        source.labels_of(as_list(classes)),
    )
    recipes.check_fit(plan, source.has_boxes)
    store = store_name(store) if store and not opaque else None
    source.check_store(store)
    defaults: Settings = {"num_workers": cpus_per_rank(), "pin_memory": bool(gpu_handles())}
    if not opaque and not find_spec("turbojpeg"):
        defaults["decoder"] = "torchvision"
    if source.has_boxes:
        defaults["batch_size"] = DETECTION_BATCH
    stated = {
        name: entry.knobs[name].parse(value) if name in entry.knobs else value for name, value in settings.items()
    }
    candidate = entry.candidate(
        {name: value for name, value in defaults.items() if name in entry.knobs} | stated, opaque
    )
    remotely = entry.reads_remotely(candidate.settings, source.is_remote, store)
    entry.require([*abilities_needed(source, plan, labels), *["remote"] * remotely])
    if remotely and candidate.storage == "decoded":
        raise InputError("Decoded pixels are mapped from a local file. Use storage=encoded, or a folder as the store.")
    if source.has_boxes and candidate.settings.get("decoder") == "nvjpeg":
        raise InputError("nvjpeg decodes after the workers have moved the boxes. Use another decoder for detection.")

    from suite.loaders import base
    from suite.loaders.user_feed import UserData

    splits = {name: files for name, files in source.splits.items() if files.only(labels)}
    content = splits or UserData(references.name(data) if isinstance(data, str) else data)
    return base.build(entry, candidate.settings, content, plan, seed, labels=labels, store=store)

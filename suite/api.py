"""The Python API."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from suite import references
from suite.data import sources
from suite.errors import InputError, UnsupportedError
from suite.journal import check_format
from suite.loaders import catalog
from suite.loaders.library import ABILITIES
from suite.machine import gpu_handles, usable_cpus
from suite.report import terminal
from suite.report.live import Live
from suite.runner import environments
from suite.spec import Json, Settings, Value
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
    from suite.study.options import parse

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
    seed = document["options"]["seed"] if seed is None else seed
    return datamodule(data, best["library"], recipe=recipe, seed=seed, **best["settings"])


def datamodule(
    data: Any = "random", library: str = "torch", *, recipe: Any = None, seed: int = 0, **settings: Value
) -> Loader:
    """A LightningDataModule over `data`. `suite libraries` lists each library's `settings`."""
    entry = catalog.lookup(library)
    if not environments.is_here(entry):
        raise InputError(environments.how_to_train_with(entry))
    opaque = sources.is_opaque(data)
    source = None if opaque else sources.open_source(data)
    plan = recipes.named((source.default_recipe if source else "imagenet") if recipe is None else recipe)
    for ability, needed in (("objects", opaque), ("recipes", plan.custom)):
        if needed and ability in entry.cannot:
            raise UnsupportedError(
                f"{entry.name} cannot take {ABILITIES[ability]}: {entry.cannot[ability]}. Use torch."
            )
    defaults: Settings = {"num_workers": usable_cpus(), "pin_memory": bool(gpu_handles())}
    if not opaque and not find_spec("turbojpeg"):
        defaults["decoder"] = "torchvision"
    stated = {
        name: entry.knobs[name].parse(value) if name in entry.knobs else value for name, value in settings.items()
    }
    candidate = entry.candidate(
        {name: value for name, value in defaults.items() if name in entry.knobs} | stated, opaque
    )

    from suite.loaders import base
    from suite.loaders.user_feed import UserData

    content = source.splits if source else UserData(references.name(data) if isinstance(data, str) else data)
    return base.build(entry, candidate.settings, content, plan, seed)

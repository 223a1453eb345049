"""Reads the options of `tune`, `bench` and `check`, and checks them before any long work."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from suite.catalog import libraries, steps
from suite.catalog.tasks import recipe_named
from suite.images.dataset import roles
from suite.images.sources import layout_name
from suite.system import files, references, remote
from suite.values import conditions, units
from suite.values.errors import InputError, check_known, unknown
from suite.values.options import Options


def parse(**given: Any) -> Options:
    """Takes the command line's values or keywords. MLproject passes an empty string for what was left out."""
    given = {
        name: value for name, value in given.items() if not (value is None or (isinstance(value, str) and not value))
    }
    check_known("option", given, [*(option.name for option in fields(Options)), "batch_size"])
    knobs = _knobs(given.pop("set", {}))
    if "batch_size" in given:
        if "batch_size" in knobs:
            raise InputError("The batch size is given twice. Use --batch-size or --set batch_size, not both.")
        knobs["batch_size"] = as_list(given.pop("batch_size"))
    readers: dict[str, Any] = {
        "libraries": lambda names: list(dict.fromkeys(map(libraries.check_name, as_list(names)))),
        "budget": lambda text: units.parse_seconds(text, "--budget"),
        "trial_timeout": lambda text: units.parse_seconds(text, "--trial-timeout"),
        "max_memory": lambda text: units.parse_bytes(text, "--max-memory"),
        "max_cpus": lambda text: _whole(text, "--max-cpus", 1),
        "repeats": lambda text: _whole(text, "--repeats", 1),
        "seed": lambda text: _whole(text, "--seed", 0),
        "ranks": lambda text: _whole(text, "--ranks", 1),
        "samples": lambda text: _whole(text, "--samples", 1),
        "epochs": lambda text: _whole(text, "--epochs", 1),
        "target_accuracy": _accuracy,
        "classes": as_list,
        "keep": as_list,
        "store": store_name,
        "step": steps.checked_name,
        "precision": lambda text: _one_of("precision", text, steps.PRECISIONS),
        "accept": lambda names: conditions.parse(as_list(names)),
        "recipe": recipe_name,
        "val_recipe": recipe_name,
        "script": _words,
        "loader": str,
        "layout": layout_name,
        "columns": roles.parse,
        "page_cache": _page_cache,
        "json": writable,
    }
    options = Options(set=knobs, **{name: readers.get(name, lambda same: same)(value) for name, value in given.items()})
    if options.script and "step" not in given:
        options = replace(options, step=steps.OF_THE_SCRIPT)
    if steps.named(options.step).fixes_batch_size and len(knobs.get("batch_size", [])) > 1:
        raise InputError(
            f"--step {options.step} is the time of one batch, so it needs one batch size. "
            "Give one, or a time per sample such as 0.8ms/sample."
        )
    if options.script:
        _check_beside_a_script(options)
    if options.resume and isinstance(options.data, str) and references.is_reference(options.data):
        references.name(options.data)  # which supplies the secrets that the study did not store
    if options.loader and not options.script:
        raise InputError("--loader picks among a script's loaders. End the command with: -- python train.py")
    if options.precision and not steps.named(options.step).runs_code:
        raise InputError("--precision is that of a model. Add --step resnet50, or a LightningModule of your own.")
    if options.target_accuracy and not options.epochs:
        raise InputError("--target-accuracy is tested after each whole epoch. Add --epochs N.")
    return options


def _check_beside_a_script(options: Options) -> None:
    """Refuses options before the script starts, which may take minutes and do what cannot be undone."""
    of_our_data = {
        "--data": options.data != "random",
        "--layout": options.layout,
        "--columns": options.columns,
        "--classes": options.classes,
        "--recipe": options.recipe,
        "--val-recipe": options.val_recipe,
        "--store": options.store,
        "--page-cache cold": options.page_cache == "cold",
    }
    if misplaced := [option for option, value in of_our_data.items() if value]:
        raise InputError(f"A script brings its own data, and reads it by itself. Leave out {misplaced[0]}.")
    if options.set.get("batch_size") and options.step == steps.OF_THE_SCRIPT:
        raise InputError(
            "The script's step is timed at its own batch size. Change that in its arguments, or add --step."
        )
    if options.loader and not re.fullmatch(r"[1-9]\d*|.+:\d+", options.loader):
        raise InputError(f"--loader must be a number or FILE:LINE, such as 2 or train.py:40, not '{options.loader}'.")


def store_name(store: str | Path) -> str:
    if "://" in str(store):
        url = remote.checked_url(str(store))
        remote.probe(url)
        return url
    path = Path(os.path.abspath(os.path.expanduser(store)))
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Cannot write to {path}. Give --store a folder that you can write to, or s3://bucket/prefix.")
    return str(path)


def _accuracy(value: object) -> float:
    match = re.fullmatch(r"(\d*\.?\d+)(%?)", str(value).strip())
    accuracy = float(match[1]) / (100 if match[2] else 1) if match else 0
    if not 0 < accuracy <= 1:
        raise InputError(f"--target-accuracy must be a share such as 0.9 or 90%, not '{value}'.")
    return accuracy


def recipe_name(recipe: Any) -> str:
    return references.name(recipe) if recipe_named(recipe).custom else recipe


def as_list(values: object) -> list[str]:
    parts = values if isinstance(values, Iterable) and not isinstance(values, str) else str(values).split(",")
    return [text for text in (str(part).strip() for part in parts) if text]


def _knobs(given: Mapping[str, Any] | Iterable[str] | str) -> dict[str, list[str]]:
    if isinstance(given, Mapping):
        given = [f"{name}={','.join(as_list(values))}" for name, values in given.items()]
    text = given if isinstance(given, str) else " ".join(given)
    knobs: dict[str, list[str]] = {}
    for assignment in re.sub(r"\s*([,=])\s*", r"\1", text).split():
        name, _, values = assignment.partition("=")
        if not name or not as_list(values):
            raise InputError(f"Cannot read --set {assignment}. Write KNOB=VALUE or KNOB=V1,V2, as in num_workers=2,4.")
        knobs.setdefault(name.replace("-", "_"), []).extend(as_list(values))
    return knobs


def _whole(value: object, option: str, least: int) -> int:
    if not str(value).strip().isdecimal() or int(str(value)) < least:
        raise InputError(f"{option} must be a whole number from {least} up, not '{value}'.")
    return int(str(value))


def _words(command: str | Iterable[object]) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else list(map(str, command))
    except ValueError as error:
        raise InputError(f"Cannot read the script's command ({error}). Quote it as a shell would.") from None


def _one_of(kind: str, text: str, known: Collection[str]) -> str:
    word = text.strip().lower().replace("-", "_")
    check_known(kind, [word], known)
    return word


def _page_cache(mode: str) -> str:
    if mode not in ("warm", "cold"):
        raise unknown("page cache mode", mode, ["warm", "cold"])
    if mode == "cold" and not files.CAN_EVICT:
        raise InputError("This system cannot take files out of its page cache. Use --page-cache warm.")
    return mode


def writable(file: str | Path) -> str:
    path = Path(file).expanduser().absolute()
    home = Path(os.path.realpath(path)).parent
    if path.is_dir() or not (os.access(path, os.W_OK) if path.exists() else home.is_dir() and os.access(home, os.W_OK)):
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists and can be written to.")
    return str(path)

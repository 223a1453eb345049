"""Puts settings, rates and datasets into words."""

import os

from suite.catalog.knobs import BATCH_SIZE, PREFETCH, WORKERS, Knob
from suite.catalog.libraries import KNOBS, LIBRARIES
from suite.system import references
from suite.values import units
from suite.values.options import script_name
from suite.values.result import KnobEffect, Row, StudyResult
from suite.values.spec import Candidate, short_name
from suite.values.trial import Trial

STAGES = {
    "sampler": "your sampler, in the training process",
    "read": "waiting for reads",
    "decode": "decoding",
    "transform": "the transform",
    "getitem": "your Dataset's own code",
    "collate": "collation",
    "wrapper": "the wrapper around your DataLoader, in the training process",
    "transfer": "normalising and moving the batch",
    "step": "the training step",
    "restart": "restarting the workers for each epoch",
}
KNOBS_IN_WORDS = {WORKERS.name: "workers", BATCH_SIZE.name: "batch size", PREFETCH.name: "prefetch"}


def settings_text(candidate: Candidate, against: Candidate | None = None) -> str:
    """Name the main knobs, and any other that is not at its default or differs from `against`."""
    knobs = KNOBS | (LIBRARIES[candidate.library].knobs if candidate.library in LIBRARIES else {})
    theirs, main, others = against.settings if against else {}, [], []
    for name, value in sorted(candidate.settings.items(), key=lambda item: item[0] != WORKERS.name):
        knob = knobs.get(name) or Knob(name, [""])  # a plug-in's own, whose default we do not know
        if knob.always_shown:
            main.append(knob.text(value))
        elif value != knob.plain_value or value != theirs.get(name, value):
            others.append(knob.text(value))
    return ", ".join([*main, *others])


def candidate_text(candidate: Candidate, against: Candidate | None = None) -> str:
    return f"{candidate.short_library} ({settings_text(candidate, against)})"


def role_text(row: Row) -> str:
    role: str = row.role
    if not row.allowed:
        role = "if accepted" if row.conditions else "ruled out"
    return " ".join(filter(None, [role, "baseline" if row.is_baseline else ""]))


def unsupported_text(trials: list[Trial]) -> str:
    """Name in one line all the libraries that could not run, with the reason if they share one."""
    refused = {trial.candidate.short_library: trial.reason or "" for trial in trials if trial.status == "unsupported"}
    tried = {trial.candidate.short_library for trial in trials if trial.status != "unsupported"}
    names = ", ".join(f"some settings of {name}" if name in tried else name for name in refused)
    if len(set(refused.values())) < 2:
        return next((f"Unsupported: {names} ({reason})" for reason in refused.values()), "")
    return f"Unsupported here: {names}. Each has a trial in the result that says why."


def rate_text(row: Trial) -> str:
    return units.rate(row.rate, row.ci95)


def ratio_text(ratio: float, ci95: list[float] | None) -> str:
    digits = 2 if ratio < 2 else 1
    return f"{ratio:.{digits}f}×" + (f" ({ci95[0]:.{digits}f} to {ci95[1]:.{digits}f})" if ci95 else "")


def swept_text(effect: KnobEffect) -> str:
    """Name the pipeline that a sweep was made for."""
    name = "plain DataLoader" if effect.plain else short_name(effect.library)
    return f"{name}, the winner" if effect.winner else name


def dataset_text(result: StudyResult) -> str:
    dataset, options = result.dataset, result.options
    name = os.path.basename(dataset.name)
    if dataset.name.startswith(references.PICKLED):
        name = script_name(options.script) or "your object"
    parts = ["a stream of unknown length" if dataset.endless else f"{dataset.samples:,} samples"]
    if dataset.classes:
        parts.append(f"{dataset.classes} classes")
    if dataset.tuned_on < dataset.samples:
        parts.append(f"measured on {dataset.tuned_on:,}")
    if dataset.task:
        parts += [f"layout {dataset.layout}"] if dataset.layout else []
        parts += [f"recipe {os.path.basename(dataset.recipe)}", f"{dataset.page_cache} cache"]
    if options.classes:
        parts.append(f"only {', '.join(options.classes)}")
    if options.ranks > 1:
        parts.append(f"{options.ranks} ranks")
    if options.store:
        parts.append(f"stored in {options.store}")
    return f"{name}: {', '.join(parts)}"

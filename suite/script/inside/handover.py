"""Gives the suite the loaders that were watched, and what the script does with each."""

import os
import warnings
from dataclasses import replace
from statistics import median

import torch
from torch.utils.data import DataLoader, IterableDataset

from suite.script.inside import forking, hooks, steps, terms
from suite.script.inside.messages import Capture
from suite.script.inside.watched import Watched
from suite.system import internals
from suite.user_loader import inspection, origins
from suite.values.script import ScriptLoader, ScriptResult

_MOST_OTHERS = 4  # to pickle and tune, as each takes a part of the budget
_DIED = "the process died meanwhile, perhaps for lack of memory"


class Handover:
    def __init__(self, file: str, watched: list[Watched]) -> None:
        self._file, self._all = file, watched
        self._references: dict[Watched, str] = {}
        self._problems: dict[Watched, str] = {}
        self._warnings: list[str] = []
        self.read_ahead: str | None = None
        self._copies: list[DataLoader] = []
        self._has_forked = False
        self._host: int | None = None
        self._training: ScriptLoader | None = None  # as it was before we ended its epoch

    def others(self, training: Watched) -> list[Watched]:
        """Lists the other loaders. Where a framework has rebuilt one, only the last that was iterated counts."""
        by_origin: dict[object, Watched] = {}
        for watched in sorted(self._all, key=lambda watched: watched.passes > 0):
            by_origin[watched.key.calls, watched.key.samples] = watched
        by_origin.pop((training.key.calls, training.key.samples), None)
        return list(by_origin.values())

    def write(self, training: Watched | None, is_stopped: bool) -> None:
        found = Capture(is_stopped, [watched.key.describe() for watched in self._all], read_ahead=self.read_ahead)
        if training:
            self._describe(training, found)
            if training not in self._references:
                replace(found, is_stopped=False, problem=_DIED).write(self._file)
            found.reference, found.problem = self._pickled(training) or "", self._problems.get(training)
            self._add_others(training, found)
            if not self._has_forked and found.reference:
                self._has_forked, self._host = True, forking.fork_host()
            found.host = self._host
            found.warnings = list(dict.fromkeys(self._warnings))
            found.expects_validation = not is_stopped
        found.write(self._file)

    def _describe(self, training: Watched, found: Capture) -> None:
        from suite.trial.process import TrainingProcess

        loop = training.loop
        step, found.timed_batches = steps.step(training.intervals)
        if self._training is None:
            is_whole = training.has_ended and not training.has_new_iterator_for_each_step
            batches = training.drawn if is_whole else training.batches
            self._training = _described(training, batches, 1.0, step.name())
        script = found.script = ScriptResult(self._training, framework=loop.framework)
        script.takes_training_arguments = origins.origin_of(training.loader).library == "transformers"
        script.is_prefetched = training.is_prefetched
        script.epochs = None if training.has_new_iterator_for_each_step else training.epochs
        if training.has_new_iterator_for_each_step:
            script.new_iterator_at = training.iterated_at or "an unknown line"
            script.new_iterator_seconds = median(training.waits)
        found.first_asked, found.log_folders = training.first_asked, loop.log_folders()
        found.threads = torch.get_num_threads()
        found.is_stream = isinstance(training.loader.dataset, IterableDataset)
        if hooks.has_ranks():
            found.ranks = TrainingProcess.find(loop.trainer if loop.framework == "lightning" else None).local

    def _add_others(self, training: Watched, found: Capture) -> None:
        assert found.script
        others = self.others(training)
        passes = {other: _passes_per_epoch(other, training, found.script.training.batches) for other in others}
        for position, other in enumerate(sorted(others, key=lambda other: not passes[other])):
            step = steps.step(other.intervals)[0].name() if other.intervals else "none"
            is_seen_whole = len(other.began_after) > 1  # the script may take only part of it
            described = _described(
                other, other.drawn_in_last_pass if is_seen_whole else other.batches, passes[other], step
            )
            described.every_seconds = training.loop.seconds_between_validations if passes[other] else None
            reference = None
            if position >= _MOST_OTHERS:
                described.left_out = f"only {_MOST_OTHERS} loaders are tuned beside the training one"
            elif not (reference := self._pickled(other)):
                described.left_out = f"the suite could not pickle it ({self._problems[other]})"
            found.script.others.append(described)
            found.other_references.append(reference)
        found.script.has_unseen_validation = training.loop.will_validate and not any(passes.values())

    def _copy_of(self, watched: Watched) -> DataLoader:
        """Keeps the copy, since a subclass's `__del__` may end the workers that it shares with the script's loader."""
        self._copies.append(_for_trials(watched))
        return self._copies[-1]

    def _pickled(self, watched: Watched) -> str | None:
        from suite.system import references, stored_objects

        if watched not in self._references and watched not in self._problems:
            with warnings.catch_warnings(record=True) as raised:
                warnings.simplefilter("always", stored_objects.IncompleteObject)
                try:
                    self._references[watched] = references.pickled(self._copy_of(watched), _variables_it_has_set())
                except Exception as error:  # ours, so it must not surface in the script as if it were the script's
                    cause = error.__cause__ or error
                    self._problems[watched] = f"{type(cause).__name__}: {cause}"
            self._warnings += [str(each.message) for each in raised if each.category is stored_objects.IncompleteObject]
        return self._references.get(watched)


def _described(watched: Watched, batches: int | None, passes: float, step: str) -> ScriptLoader:
    loader = watched.loader
    described = ScriptLoader(watched.key, batches, _batch_samples(loader), passes, step)
    described.flags, described.keywords, described.built_by = terms.of(loader)
    described.restarts_workers = bool(loader.num_workers) and not (
        loader.persistent_workers or inspection.runs_on(loader)
    )
    return described


def _batch_samples(loader: DataLoader) -> float:
    if loader.batch_sampler is None:
        return 1.0
    if size := loader.batch_size or getattr(loader.batch_sampler, "batch_size", None):
        return float(size)
    samples, batches = inspection.length(loader.dataset), inspection.length(loader)
    return samples / batches if samples and batches else 1.0


def _passes_per_epoch(other: Watched, training: Watched, training_batches: int | None) -> float:
    """Counts the passes in an epoch, or 0 if unknown: one before training may only have computed a mean."""
    is_amid_training = bool(other.began_after) or other.follows_the_epoch
    if training.loop.framework and (other.validates or is_amid_training):
        return training.loop.validations_per_epoch(training_batches)
    if len(other.began_after) > 1 and (between := other.began_after[-1] - other.began_after[-2]):
        return (training_batches or 0) / between
    return 1.0 if other.follows_the_epoch else 0.0


def _variables_it_has_set() -> dict[str, str]:
    """Finds the environment variables that the script has set, except its rank, since a trial has its own."""
    import psutil

    at_start = psutil.Process().environ()
    changed = {name: value for name, value in os.environ.items() if at_start.get(name) != value}
    return {name: value for name, value in changed.items() if not name.endswith(("RANK", "WORLD_SIZE"))}


def _for_trials(watched: Watched) -> DataLoader:
    loader = object.__new__(type(watched.loader))
    for name, part in vars(watched.loader).items():
        if not name.startswith("__"):  # Lightning's notes on how it was made
            vars(loader)[name] = part
    internals.set_persistent_iterator(loader, None)
    if watched.loop.framework == "lightning":
        origins.note_lightning(loader)
        if getattr(getattr(loader.worker_init_fn, "func", None), "__name__", "") == "pl_worker_init_function":
            loader.worker_init_fn = None  # the Trainer's own, which it will add again
    return loader

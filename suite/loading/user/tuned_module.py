"""The user's DataModule, with only its training loader changed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from suite.loading.both_lightnings import DataModule
from suite.loading.datamodule import Loader
from suite.loading.process import TrainingProcess
from suite.loading.user.batches import Batches, sharded
from suite.loading.user.tuning import Tuning
from suite.system import internals
from suite.values.errors import InputError
from suite.values.spec import Settings, short_name


@dataclass
class _State:
    original: Any
    tuning: Tuning
    settings: Settings  # as reported: the tuning's, and any that the study left at the user's value
    seed: int | None
    is_set_up: bool = False
    batches: dict[TrainingProcess, Batches] = field(default_factory=dict)


def tuned(original: Any, tuning: Tuning, settings: Settings, seed: int | None) -> Any:
    """An instance of a subclass of theirs, which shares the original's attributes.

    It has their class's name too, because Lightning keys a DataModule's state in a checkpoint by that.
    """
    if isinstance(original, _Changes):  # tuned before, as when a notebook's cell runs again
        original = original._suite.original
    theirs = type(original)
    body: dict[str, Any] = {"_suite": _State(original, tuning, settings, seed), "__qualname__": theirs.__qualname__}
    body[internals.LOGS_HYPERPARAMETERS] = property(lambda module: True, _note_whether_they_log)
    # `from_datasets` gives an instance of Lightning's own class, which our additions extend already.
    bases = (_Changes, _Additions) if issubclass(_Additions, theirs) else (_Changes, theirs, _Additions)
    kind = type(theirs.__name__, bases, body | {"__module__": theirs.__module__})
    module: Any = object.__new__(kind)
    module.__dict__ = original.__dict__
    return module


def _note_whether_they_log(module: Any, logs: bool) -> None:
    """Our settings are logged either way."""
    vars(module)[internals.LOGS_HYPERPARAMETERS] = logs


class _Changes:
    """Comes before the user's class."""

    _suite: _State

    def setup(self, *arguments: Any, **keywords: Any) -> None:
        super().setup(*arguments, **keywords)  # type: ignore[misc]
        self._suite.is_set_up = True

    @property
    def train_dataloader(self) -> Any:
        """A property, to come before one that the instance holds, as after `from_datasets`."""
        return self._tuned_train_dataloader

    @train_dataloader.setter
    def train_dataloader(self, build: Any) -> None:
        vars(self)["train_dataloader"] = build

    def _tuned_train_dataloader(self) -> Any:
        return self._suite.tuning.apply(self._their_train_dataloader())

    def _their_train_dataloader(self) -> Any:
        build = vars(self).get("train_dataloader") or super().train_dataloader  # type: ignore[misc]
        return build()

    @property
    def hparams_initial(self) -> dict[str, Any]:
        """What Lightning gives the loggers. Ours have a prefix: it refuses a name that the model logs otherwise."""
        theirs = super().hparams_initial if vars(self).get(internals.LOGS_HYPERPARAMETERS) else {}  # type: ignore[misc]
        ours = {"library": short_name(self._suite.tuning.library.name)} | self._suite.settings
        return {**theirs, **{f"loader/{name}": value for name, value in ours.items()}}

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = self._suite
        return tuned, (state.original, state.tuning, state.settings, state.seed)


class _Additions(DataModule):
    """Comes after the user's class, so a name that they use themselves stays theirs."""

    _suite: _State
    classes: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name == "settings":
            return self._suite.settings
        if name == "library":
            return self._suite.tuning.library
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def batches(self, device: str | torch.device = "cpu", split: str = "train") -> Iterable[Any]:
        """An epoch on `device`, without Lightning. Iterate again, or call again, for the next."""
        state, process = self._suite, TrainingProcess.find(device=device)
        if not state.is_set_up:
            self.prepare_data()
            self.setup("fit")
        if split == "val" and getattr(self.val_dataloader, "__func__", None) is not _Additions.val_dataloader:
            return self.val_dataloader()
        if split != "train":
            raise InputError(f"This data has no '{split}' split. A DataModule with a val_dataloader has 'val'.")
        if process not in state.batches:
            seed = process.seed(0) if state.seed is None else state.seed
            loader = sharded(self._their_train_dataloader(), process, seed)
            state.batches[process] = Batches(state.tuning.apply(loader), process)
        return state.batches[process]


Loader.register(_Additions)

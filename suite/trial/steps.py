"""What consumes the batches."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import lightning
import pytorch_lightning
import torch

from suite import references
from suite.errors import InputError
from suite.loaders.feed import Place
from suite.tasks import step_names

Step = Callable[[Iterable[Any]], None]  # takes batches until they end


def build(name: str, batch_size: int, classes: int, place: Place) -> Step:
    if name == "none":
        return _Each(lambda batch: None)
    seconds = step_names.emulated_seconds(name, batch_size)
    if seconds is not None:
        return _Each(lambda batch: _occupy(seconds))
    thing = references.resolve(name)
    if references.is_factory(thing):
        thing = thing()
    if hasattr(thing, "training_step"):
        return _Training(thing, place)
    if isinstance(thing, torch.nn.Module) or not callable(thing):
        raise InputError(
            f"The step is a {type(thing).__name__}. Give a LightningModule, or a function that takes one batch."
        )
    return _Each(thing)


def _occupy(seconds: float) -> None:
    """Stands for an accelerator, which uses no CPU while it computes."""
    time.sleep(seconds)


@dataclass
class _Each:
    consume: Callable[[Any], Any]

    def __call__(self, batches: Iterable[Any]) -> None:
        for batch in batches:
            self.consume(batch)


@dataclass
class _Training:
    model: Any
    place: Place

    def __call__(self, batches: Iterable[Any]) -> None:
        package = lightning if isinstance(self.model, lightning.LightningModule) else pytorch_lightning
        device = self.place.device
        trainer = package.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            max_epochs=1,
            limit_val_batches=0,
            barebones=True,
        )
        trainer.fit(self.model, train_dataloaders=_Sized(batches))


class _Sized:
    """Given no length, the Trainer fetches a batch ahead, which would move waiting into the step's time."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return 10**9

    def __iter__(self) -> Iterator[Any]:
        yield from self._batches

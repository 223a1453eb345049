"""What consumes the batches."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import lightning
import pytorch_lightning
import torch
from lightning.fabric.plugins import environments as lightning_environments
from lightning_fabric.plugins import environments

from suite.system import references
from suite.tasks import step_names
from suite.tasks.catalog import MODELS
from suite.trial.ranks import Group
from suite.values.errors import InputError

Step = Callable[[Iterable[Any]], None]  # takes batches until they end
_UNKNOWN_CLASSES = 1000  # for the user's own Dataset


def build(name: str, batch_size: int, classes: int, group: Group) -> Step:
    if name == "none":
        return _Each(lambda batch: None)
    seconds = step_names.emulated_seconds(name, batch_size)
    if seconds is not None:
        return _Each(lambda batch: _occupy(seconds, group))
    thing = _built_in_model(name, classes or _UNKNOWN_CLASSES) if step_names.model(name) else references.build(name)
    if hasattr(thing, "training_step"):
        return Training(thing, group)
    if isinstance(thing, torch.nn.Module) or not callable(thing):
        raise InputError(
            f"The step is a {type(thing).__name__}. Give a LightningModule, or a function that takes one batch."
        )
    return _Each(thing)


def _built_in_model(step: str, classes: int) -> lightning.LightningModule:
    """Its weights are random, unless the user asks for a download."""
    name = step_names.model(step)
    assert name
    task = references.resolve(MODELS[name].implementation)
    try:
        return task.model(name, classes, "DEFAULT" if step_names.is_pretrained(step) else None)
    except OSError as error:
        raise InputError(f"Could not download the weights ({error}). Use --step {name}.") from None


def _occupy(seconds: float, group: Group) -> None:
    """Stands for an accelerator, which uses no CPU while it computes. Under DDP each step waits for all ranks."""
    time.sleep(seconds)
    group.wait()


@dataclass
class _Each:
    consume: Callable[[Any], Any]

    def __call__(self, batches: Iterable[Any]) -> None:
        for batch in batches:
            self.consume(batch)


class Training:
    def __init__(self, model: Any, group: Group) -> None:
        self.model, self._group = model, group
        self._losses: list[torch.Tensor] = []

    @property
    def predicts(self) -> bool:
        """Whether the model has a `forward` of its own, to validate with."""
        defaults = (package.LightningModule.forward for package in (lightning, pytorch_lightning))
        return type(self.model).forward not in defaults

    def take_losses(self) -> list[float]:
        losses, self._losses = self._losses, []
        return [float(loss) for loss in losses]

    def __call__(self, batches: Iterable[Any]) -> None:
        package = lightning.pytorch if isinstance(self.model, lightning.LightningModule) else pytorch_lightning
        fabric = lightning_environments if package is lightning.pytorch else environments
        process, local = self._group.process, self._group.local
        trainer = package.Trainer(
            accelerator=process.device.type,
            devices=local,
            num_nodes=process.world // local,
            strategy="ddp" if process.world > 1 else "auto",
            plugins=[fabric.LightningEnvironment()],  # the ranks are ours, even under SLURM
            use_distributed_sampler=False,
            callbacks=[package.callbacks.LambdaCallback(on_train_batch_end=self._note_loss)],
            max_epochs=1,
            limit_val_batches=0,
            barebones=True,
        )
        trainer.fit(self.model, train_dataloaders=_Sized(batches))

    def _note_loss(self, trainer: Any, model: Any, outputs: Any, *rest: Any) -> None:
        if outputs and outputs.get("loss") is not None:
            self._losses.append(outputs["loss"].detach())


class _Sized:
    """Given no length, the Trainer fetches a batch ahead, which would move waiting into the step's time."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return 10**9

    def __iter__(self) -> Iterator[Any]:
        yield from self._batches

"""Builds the step of a trial, as a function that consumes batches, and evaluates what a model has learnt."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import lightning
import numpy as np
import pytorch_lightning
import torch
from lightning.fabric.plugins import environments as lightning_environments
from lightning_fabric.plugins import environments

from suite.catalog import steps
from suite.catalog.steps import Emulation
from suite.catalog.tasks import MODELS
from suite.system import own_time, references
from suite.trial.delivery import Delivery
from suite.trial.ranks import Group
from suite.values.errors import InputError
from suite.values.metrics import Metric
from suite.values.spec import TrialSpec

Consumer = Callable[[Iterable[object]], None]  # takes batches until they end
_UNKNOWN_CLASSES = 1000  # for the user's own Dataset


def emulation_of(spec: TrialSpec, device: torch.device) -> Emulation | None:
    """Return the times to emulate, or None if the trial runs a real step or none at all."""
    if cost := spec.emulated_step:
        # A model's kernels run on after the host has queued them.
        asynchronous = max(0.0, cost.wall - cost.cpu) if device.type == "cuda" else 0.0
        return Emulation(cost.wall, cost.cpu, asynchronous)
    return steps.named(spec.workload.step).emulation(spec.candidate.batch_size)


def build(spec: TrialSpec, classes: int, group: Group) -> Consumer:
    if emulation := emulation_of(spec, group.process.device):
        return _Each(_Emulated(emulation, group, own_time.clock(spec.own_time)))
    match steps.named(spec.workload.step):
        case steps.BuiltInModel() as model:
            thing = _built(model, classes or _UNKNOWN_CLASSES)
        case steps.UsersStep(reference):
            thing = references.build(reference)
        case _:
            return _Each(lambda batch: None)
    if hasattr(thing, "training_step"):
        return Training(thing, group, spec.workload.precision)
    if isinstance(thing, torch.nn.Module) or not callable(thing):
        raise InputError(
            f"The step is a {type(thing).__name__}. Give a LightningModule, or a function that takes one batch."
        )
    return _Each(thing)


def _built(model: steps.BuiltInModel, classes: int) -> lightning.LightningModule:
    """Build a built-in model. Its weights are random, unless the user asks for a download."""
    task = references.resolve(MODELS[model.name].implementation)
    try:
        return task.model(model.name, classes, "DEFAULT" if model.is_pretrained else None)
    except OSError as error:
        raise InputError(f"Could not download the weights ({error}). Use --step {model.name}.") from None


class _Emulated:
    """This takes as long as a step would, and as much of the CPUs. Under DDP each step waits for all ranks."""

    def __init__(self, step: Emulation, group: Group, now: Callable[[], float]) -> None:
        self._step, self._group, self._now = step, group, now
        self._threads = max(1, round(step.cpu / step.wall))
        self._pool = ThreadPoolExecutor(self._threads)
        self._drawn = 0
        self._device_free_at = 0.0

    def __call__(self, batch: object) -> None:
        self._drawn += 1
        if self._drawn % self._step.draws == 0:
            self._train(self._step.draws)

    def _train(self, batches: int) -> None:
        step = self._step
        self._device_free_at = max(self._device_free_at, self._now()) + batches * step.wall
        host_free_at = self._device_free_at - batches * step.asynchronous
        if step.cpu:
            seconds_each = batches * min(step.wall - step.asynchronous, step.cpu / self._threads)
            list(self._pool.map(_compute, [seconds_each] * self._threads))
        while (left := host_free_at - self._now()) > 0:  # a pause between turns does not count
            time.sleep(left)
        self._group.wait()


def _compute(seconds: float) -> None:
    until, block = time.thread_time() + seconds, bytes(1 << 18)
    while time.thread_time() < until:
        hashlib.sha256(block)  # outside the interpreter's lock, as PyTorch's kernels are


@dataclass
class _Each:
    consume: Callable[[object], object]

    def __call__(self, batches: Iterable[object]) -> None:
        for batch in batches:
            self.consume(batch)


class Training:
    """This consumes batches by training a LightningModule on them."""

    def __init__(self, model: lightning.LightningModule, group: Group, precision: str | None) -> None:
        self.model, self._group = model, group
        has_bf16 = group.process.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._precision = steps.PRECISIONS[precision or ("bf16" if has_bf16 else "fp32")]
        self._losses: list[torch.Tensor] = []

    @property
    def predicts(self) -> bool:
        """This is true if the model has a `forward` of its own, to validate with."""
        defaults = (package.LightningModule.forward for package in (lightning, pytorch_lightning))
        return type(self.model).forward not in defaults

    def take_losses(self) -> list[float]:
        losses, self._losses = self._losses, []
        return [float(loss) for loss in losses]

    def __call__(self, batches: Iterable[object]) -> None:
        package = lightning.pytorch if isinstance(self.model, lightning.LightningModule) else pytorch_lightning
        fabric = lightning_environments if package is lightning.pytorch else environments
        process, local = self._group.process, self._group.local
        trainer = package.Trainer(
            accelerator=process.device.type,
            devices=local,
            precision=self._precision,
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

    def _note_loss(
        self, trainer: object, model: object, outputs: dict[str, torch.Tensor] | None, *rest: object
    ) -> None:
        if outputs and outputs.get("loss") is not None:
            self._losses.append(outputs["loss"].detach())


class _Sized:
    """Given no length, the Trainer fetches a batch ahead, which would move waiting into the step's time."""

    def __init__(self, batches: Iterable[object]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return 10**9

    def __iter__(self) -> Iterator[object]:
        yield from self._batches


class Learning:
    """This records the time, the loss and the validation accuracy after each whole epoch."""

    def __init__(self, delivery: Delivery, step: Consumer) -> None:
        self._spec, self._delivery, self._group = delivery.spec, delivery, delivery.group
        self._training = step if isinstance(step, Training) else None
        self.series: dict[str, list[float]] = defaultdict(list)

    def after_epoch(self, seconds: float) -> None:
        """Record an epoch, off the clock. `seconds` is the time of training so far."""
        self.series["seconds"].append(max(self._group.gather(seconds)))
        if self._training and (losses := self._training.take_losses()):
            self.series[Metric.LOSS].append(float(np.mean(self._group.gather(np.mean(losses)))))
        if self._training and self._training.predicts and self._delivery.can_validate:
            self.series[Metric.ACCURACY].append(self._accuracy(self._training.model))

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, values in self.series.items():
            metrics[Metric.TOTAL if name == "seconds" else name] = values[-1]
        accuracies = self.series.get(Metric.ACCURACY, [])
        for seconds, accuracy in zip(self.series.get("seconds", []), accuracies, strict=False):
            if self._spec.target_accuracy and accuracy >= self._spec.target_accuracy:
                metrics.setdefault(Metric.TIME_TO_ACCURACY, seconds)
        return metrics

    def _accuracy(self, model: torch.nn.Module) -> float:
        modes = {module: module.training for module in model.modules()}
        model.eval()
        right: dict[int, bool] = {}  # by id, as ranks pad their shares with repeats
        with torch.no_grad():
            for inputs, targets, ids in self._delivery.validation():
                right |= zip(ids.tolist(), (model(inputs).argmax(1) == targets).tolist(), strict=True)
        for module, mode in modes.items():
            module.training = mode
        for theirs in self._group.gather(right):
            right |= theirs
        return sum(right.values()) / len(right)

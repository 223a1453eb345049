"""What a model has learnt after each whole epoch."""

from collections import defaultdict

import numpy as np
import torch

from suite.loaders.base import Loader
from suite.spec import TrialSpec
from suite.trial.ranks import Group
from suite.trial.steps import Step, Training


class Learning:
    def __init__(self, spec: TrialSpec, loader: Loader, step: Step, group: Group) -> None:
        self._spec, self._loader, self._group = spec, loader, group
        self._training = step if isinstance(step, Training) else None
        self.series: dict[str, list[float]] = defaultdict(list)

    def after_epoch(self, seconds: float) -> None:
        """Runs off the clock. `seconds` is the time of training so far."""
        self.series["seconds"].append(max(self._group.gather(seconds)))
        if self._training and (losses := self._training.take_losses()):
            self.series["loss"].append(float(np.mean(self._group.gather(np.mean(losses)))))
        if self._training and self._training.predicts and self._spec.validation:
            self.series["val_accuracy"].append(self._accuracy(self._training.model))

    def metrics(self) -> dict[str, float]:
        metrics = {"total_s" if name == "seconds" else name: values[-1] for name, values in self.series.items()}
        for seconds, accuracy in zip(self.series["seconds"], self.series.get("val_accuracy", []), strict=False):
            if self._spec.target_accuracy and accuracy >= self._spec.target_accuracy:
                return metrics | {"time_to_accuracy_s": seconds}
        return metrics

    def _accuracy(self, model: torch.nn.Module) -> float:
        modes = {module: module.training for module in model.modules()}
        model.eval()
        right: dict[int, bool] = {}  # by id, as ranks pad their shares with repeats
        with torch.no_grad():
            for inputs, targets, ids in self._loader.epochs("val", self._group.place).with_ids():
                right |= zip(ids.tolist(), (model(inputs).argmax(1) == targets).tolist(), strict=True)
        for module, mode in modes.items():
            module.training = mode
        for theirs in self._group.gather(right):
            right |= theirs
        return sum(right.values()) / len(right)

"""What a model has learnt after each whole epoch."""

from collections import defaultdict

import numpy as np
import torch

from suite.trial.deliveries.base import Delivery
from suite.trial.timing.consumers import Consumer, Training
from suite.values.metrics import Metric


class Learning:
    def __init__(self, delivery: Delivery, step: Consumer) -> None:
        self._spec, self._delivery, self._group = delivery.spec, delivery, delivery.group
        self._training = step if isinstance(step, Training) else None
        self.series: dict[str, list[float]] = defaultdict(list)

    def after_epoch(self, seconds: float) -> None:
        """Runs off the clock. `seconds` is the time of training so far."""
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

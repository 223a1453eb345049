"""A DataModule that `lightning` and `pytorch_lightning` both take. Each Trainer rejects the other package's."""

from abc import ABC
from types import MethodType
from typing import Any

import lightning
import pytorch_lightning


class _TrainersDefault:
    """A Trainer acts on every hook that is not its own package's default, even in preference to the model's."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, owner: type) -> Any:
        is_theirs = isinstance(getattr(module, "trainer", None), pytorch_lightning.Trainer)
        default = getattr((pytorch_lightning if is_theirs else lightning).LightningDataModule, self._name)
        return default if module is None else MethodType(default, module)


class DataModule(lightning.LightningDataModule, pytorch_lightning.LightningDataModule, ABC):
    val_dataloader: Any = _TrainersDefault()
    test_dataloader: Any = _TrainersDefault()
    predict_dataloader: Any = _TrainersDefault()
    on_before_batch_transfer: Any = _TrainersDefault()
    transfer_batch_to_device: Any = _TrainersDefault()
    on_after_batch_transfer: Any = _TrainersDefault()

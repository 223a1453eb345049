"""What the framework that runs a script's loop knows of its epochs, and how to end one early."""

import math
from typing import Any

from torch.utils.data import DataLoader

from suite.loading.user import inspection
from suite.trial.user import origins


class Loop:
    """The script's own, of which nothing can be asked."""

    framework: str | None = None
    trainer: Any = None

    @property
    def is_validating(self) -> bool:
        return False

    @property
    def is_checking_sanity(self) -> bool:
        return False

    @property
    def will_validate(self) -> bool:
        return False

    def batches(self, loader: DataLoader, trains: bool) -> int | None:
        """That a pass draws."""
        return inspection.length(loader)

    def validations_per_epoch(self, training_batches: int | None) -> float:
        return 1.0

    def end_epoch(self) -> bool:
        """Goes on to validation. Whether that also takes an end of the training loader's batches."""
        return True

    def log_folders(self) -> list[str]:
        return []


class Lightning(Loop):
    framework = "lightning"

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer

    @property
    def is_validating(self) -> bool:
        return not self.trainer.training

    @property
    def is_checking_sanity(self) -> bool:
        return self.trainer.sanity_checking

    @property
    def will_validate(self) -> bool:
        return self.trainer.enable_validation

    def batches(self, loader: DataLoader, trains: bool) -> int | None:
        if trains:
            return _finite(self.trainer.num_training_batches)
        held = self.trainer.val_dataloaders
        loaders = list(held.values()) if isinstance(held, dict) else held if isinstance(held, (list, tuple)) else [held]
        limits = [limit for other, limit in zip(loaders, self.trainer.num_val_batches, strict=False) if other is loader]
        return _finite(limits[0]) if limits else inspection.length(loader)

    def validations_per_epoch(self, training_batches: int | None) -> float:
        between, every_epochs = _finite(self.trainer.val_check_batch), self.trainer.check_val_every_n_epoch
        if not (between and training_batches):
            return 1 / (every_epochs or 1)
        return training_batches // between / every_epochs if every_epochs else training_batches / between

    def end_epoch(self) -> bool:
        self.trainer.should_stop = True  # it validates once more before it stops
        return False

    def log_folders(self) -> list[str]:
        return [logger.log_dir for logger in self.trainer.loggers if logger.log_dir]


class HuggingFace(Loop):
    framework = "transformers"

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self._strategy = getattr(trainer.args, "eval_strategy", "no")

    @property
    def will_validate(self) -> bool:
        return self._strategy != "no"

    def validations_per_epoch(self, training_batches: int | None) -> float:
        if self._strategy != "steps":
            return 1.0
        between = self.trainer.state.eval_steps * self.trainer.args.gradient_accumulation_steps
        return (training_batches or 0) / between

    def end_epoch(self) -> bool:
        if self.will_validate:
            self.trainer.args.eval_strategy = type(self._strategy)("epoch")
        return True


def running() -> Loop:
    """The loop that is on this thread's stack."""
    for frame in origins.frames():
        package, function = frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_name
        if package in ("lightning", "pytorch_lightning") and function == "_run":
            if hasattr(trainer := frame.f_locals.get("self"), "fit_loop"):
                return Lightning(trainer)
        elif package == "transformers" and function == "train":
            return HuggingFace(frame.f_locals["self"])
    return Loop()


def _finite(count: float | None) -> int | None:
    return None if count is None or math.isinf(count) else int(count)

"""Whatever the user gives, as a DataModule."""

from collections.abc import Iterator
from typing import Any

import lightning
import pytorch_lightning
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from suite.loading.both_lightnings import DataModule
from suite.loading.knobs import BATCH_SIZE
from suite.loading.process import TrainingProcess
from suite.loading.user import inspection, wrappers
from suite.loading.user.batches import EpochCounter, sharded
from suite.system import references
from suite.values.errors import InputError


def as_datamodule(reference: Any, seed: int | None = None) -> Any:
    thing = references.resolve(reference)
    if not isinstance(thing, Dataset) and references.is_factory(thing):
        thing = thing()
    references.refuse_if_it_needs_arguments(thing)
    if isinstance(thing, (lightning.LightningDataModule, pytorch_lightning.LightningDataModule)):
        return thing
    if hasattr(thing, "train_dataloader"):
        return HookHolder(thing)
    is_indexed = hasattr(type(thing), "__getitem__") and not isinstance(thing, IterableDataset)
    holds_data = is_indexed and not isinstance(thing, (list, tuple, dict))
    if not holds_data and wrappers.loaders_in(thing):
        wrappers.inner_loader(thing)  # refuses several now, not in the middle of `fit`
        return LoaderHolder(thing)
    if isinstance(thing, IterableDataset) or (is_indexed and inspection.length(thing)):
        return DatasetHolder(thing, seed)
    raise InputError(
        f"The data is {'an empty' if inspection.length(thing) == 0 else 'a'} {type(thing).__name__}. "
        "Give a Dataset with samples, an IterableDataset, a DataLoader or a LightningDataModule."
    )


class LoaderHolder(DataModule):
    def __init__(self, loader: Any) -> None:
        super().__init__()
        self.loader = loader

    def train_dataloader(self) -> Any:
        return self.loader


class HookHolder(DataModule):
    """For a LightningModule, or anything else, that builds its own loaders."""

    def __init__(self, owner: Any) -> None:
        super().__init__()
        self.owner = owner

    def prepare_data(self) -> None:
        if self.trainer is None and hasattr(self.owner, "prepare_data"):  # a Trainer calls its model's
            self.owner.prepare_data()

    def setup(self, stage: str) -> None:
        if (self.trainer is None or self.trainer.lightning_module is not self.owner) and hasattr(self.owner, "setup"):
            self.owner.setup(stage)

    def train_dataloader(self) -> Any:
        return self.owner.train_dataloader()


class DatasetHolder(DataModule):
    """A bare Dataset gets the loader that a sensible user would write."""

    def __init__(self, dataset: Any, seed: int | None) -> None:
        super().__init__()
        self.dataset, self._seed = dataset, seed

    def train_dataloader(self) -> DataLoader:
        process, first_epoch = TrainingProcess.find(self.trainer), self.trainer.current_epoch if self.trainer else 0
        is_stream = isinstance(self.dataset, IterableDataset)
        loader = _CountsEpochs(
            self.dataset,
            int(BATCH_SIZE.default),
            shuffle=not is_stream,
            num_workers=0 if is_stream else process.cpus,  # workers would change a stream's order
            pin_memory=torch.cuda.is_available(),
            generator=None if self._seed is None else torch.Generator().manual_seed(self._seed + first_epoch),
        )
        if self.trainer is None:
            loader = sharded(loader, process, process.seed(0) if self._seed is None else self._seed)
        loader.counter = EpochCounter([self.dataset, inspection.sampler(loader)], first_epoch)
        return loader


class _CountsEpochs(DataLoader):
    """A Hugging Face stream shuffles anew only when it is told the epoch."""

    counter: EpochCounter | None = None
    has_default_workers = True  # which the user has not chosen, so they are guarded as a study's are

    def __iter__(self) -> Iterator[Any]:
        if self.counter:
            self.counter.advance()
        return super().__iter__()

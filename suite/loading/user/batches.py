"""The user's loader in a loop without a Trainer."""

from collections.abc import Iterable, Iterator
from typing import Any

from lightning.fabric.utilities import move_data_to_device
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

from suite.loading.process import TrainingProcess
from suite.loading.user import inspection, wrappers


class EpochCounter:
    """Calls `set_epoch` before each epoch, until it sees that someone else does."""

    def __init__(self, things: Iterable[Any], first: int = 0) -> None:
        self._next = first
        self._last_set = [(thing, 0) for thing in things if hasattr(thing, "set_epoch")]

    def advance(self) -> None:
        ours = [thing for thing, last in self._last_set if getattr(thing, "epoch", last) == last]
        for thing in ours:
            thing.set_epoch(self._next)
        self._last_set = [(thing, self._next) for thing in ours]
        self._next += 1


class Batches:
    """Each iteration is one more epoch, on the device."""

    def __init__(self, loader: Any, process: TrainingProcess) -> None:
        self.loader, self._device = loader, process.device
        inner = wrappers.inner_loader(loader)
        self._counter = EpochCounter([inspection.batch_sampler(inner), inspection.sampler(inner)])

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        self._counter.advance()
        for batch in self.loader:
            # On the step's own stream: a batch may hide tensors, which we could not keep alive for another.
            yield batch if self._device.type == "cpu" else move_data_to_device(batch, self._device)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "loader"), name)


def sharded(thing: Any, process: TrainingProcess, seed: int) -> Any:
    """With this rank's share, if its sampler is one of PyTorch's two defaults. Any other may take one itself."""

    def share(loader: DataLoader) -> DataLoader:
        shuffles = type(inspection.sampler(loader)) is RandomSampler
        sampler = DistributedSampler(loader.dataset, process.world, process.rank, shuffles, seed)
        copy = wrappers.shallow_copy(loader)
        vars(copy)["sampler"] = sampler
        if loader.batch_sampler is not None:
            vars(copy)["batch_sampler"] = BatchSampler(
                sampler, inspection.batch_size(loader), loader.batch_sampler.drop_last
            )
        return copy

    return (
        wrappers.with_inner(thing, share)
        if process.world > 1 and inspection.takes_all(wrappers.inner_loader(thing))
        else thing
    )

"""Makes a DataModule of whatever the user gives, and changes only its training loader."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

import lightning
import pytorch_lightning
import torch
from lightning.fabric.utilities import move_data_to_device
from torch.utils.data import BatchSampler, DataLoader, Dataset, DistributedSampler, IterableDataset, RandomSampler

from suite.catalog.knobs import BATCH_SIZE
from suite.images.datamodule import DataModule, Loader
from suite.system import internals, references
from suite.trial.process import TrainingProcess
from suite.user_loader import inspection, wrappers
from suite.user_loader.aliases import LoaderLike, SameLoader, UserBatch
from suite.user_loader.tuning import Tuning
from suite.values.errors import InputError
from suite.values.spec import Settings, short_name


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
    """Iterating gives one more epoch of the loader's batches, on the device."""

    def __init__(self, loader: Any, process: TrainingProcess) -> None:
        self.loader, self._device = loader, process.device
        inner = wrappers.inner_loader(loader)
        self._counter = EpochCounter([inspection.batch_sampler(inner), inspection.sampler(inner)])

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[UserBatch]:
        self._counter.advance()
        for batch in self.loader:
            # On the step's own stream: a batch may hide tensors, which we could not keep alive for another.
            yield batch if self._device.type == "cpu" else move_data_to_device(batch, self._device)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "loader"), name)


def sharded(thing: SameLoader, process: TrainingProcess, seed: int) -> SameLoader:
    """Gives a loader this rank's share, if its sampler is one of PyTorch's two defaults. Any other may shard itself."""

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

    if process.world > 1 and inspection.takes_all(wrappers.inner_loader(thing)):
        return wrappers.with_inner(thing, share)
    return thing


def as_datamodule(reference: object, seed: int | None = None) -> lightning.LightningDataModule:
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
    def __init__(self, loader: LoaderLike) -> None:
        super().__init__()
        self.loader = loader

    def train_dataloader(self) -> LoaderLike:
        return self.loader


class HookHolder(DataModule):
    """Holds a LightningModule, or anything else that builds its own loaders."""

    def __init__(self, owner: Any) -> None:
        super().__init__()
        self.owner = owner

    def prepare_data(self) -> None:
        if self.trainer is None and hasattr(self.owner, "prepare_data"):  # a Trainer calls its model's
            self.owner.prepare_data()

    def setup(self, stage: str) -> None:
        if (self.trainer is None or self.trainer.lightning_module is not self.owner) and hasattr(self.owner, "setup"):
            self.owner.setup(stage)

    def train_dataloader(self) -> LoaderLike:
        return self.owner.train_dataloader()


class DatasetHolder(DataModule):
    """Holds a bare Dataset, and gives it the loader that a sensible user would write."""

    def __init__(self, dataset: Dataset, seed: int | None) -> None:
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
    """Tells its Dataset and its sampler the epoch, without which a Hugging Face stream does not shuffle anew."""

    counter: EpochCounter | None = None
    has_default_workers = True  # which the user has not chosen, so they are guarded as a study's are

    def __iter__(self) -> Iterator[UserBatch]:
        if self.counter:
            self.counter.advance()
        return super().__iter__()


@dataclass
class _State:
    original: lightning.LightningDataModule
    tuning: Tuning
    settings: Settings  # as reported: the tuning's, and any that the study left at the user's value
    seed: int | None
    is_set_up: bool = False
    batches: dict[TrainingProcess, Batches] = field(default_factory=dict)


def tuned(original: lightning.LightningDataModule, tuning: Tuning, settings: Settings, seed: int | None) -> Any:
    """Returns an instance of a subclass of the user's DataModule, which shares the original's attributes.

    It has their class's name too, because Lightning keys a DataModule's state in a checkpoint by that.
    """
    if isinstance(original, _Changes):  # tuned before, as when a notebook's cell runs again
        original = original._suite.original
    theirs = type(original)
    body: dict[str, object] = {"_suite": _State(original, tuning, settings, seed), "__qualname__": theirs.__qualname__}
    body[internals.LOGS_HYPERPARAMETERS] = property(lambda module: True, _note_whether_they_log)
    # `from_datasets` gives an instance of Lightning's own class, which our additions extend already.
    bases = (_Changes, _Additions) if issubclass(_Additions, theirs) else (_Changes, theirs, _Additions)
    kind = type(theirs.__name__, bases, body | {"__module__": theirs.__module__})
    module: Any = object.__new__(kind)
    module.__dict__ = original.__dict__
    return module


def _note_whether_they_log(module: object, logs: bool) -> None:
    """Records whether the user's hyperparameters are logged. The tuned settings are logged either way."""
    vars(module)[internals.LOGS_HYPERPARAMETERS] = logs


class _Changes:
    """These methods come before those of the user's class, and so override them."""

    _suite: _State

    def setup(self, *arguments: object, **keywords: object) -> None:
        super().setup(*arguments, **keywords)  # type: ignore[misc]
        self._suite.is_set_up = True

    @property
    def train_dataloader(self) -> Callable[[], LoaderLike]:
        # A property, to come before a method that the instance holds, as after `from_datasets`.
        return self._tuned_train_dataloader

    @train_dataloader.setter
    def train_dataloader(self, build: Callable[[], LoaderLike]) -> None:
        vars(self)["train_dataloader"] = build

    def _tuned_train_dataloader(self) -> LoaderLike:
        return self._suite.tuning.apply(self._their_train_dataloader())

    def _their_train_dataloader(self) -> LoaderLike:
        build = vars(self).get("train_dataloader") or super().train_dataloader  # type: ignore[misc]
        return build()

    @property
    def hparams_initial(self) -> dict[str, object]:
        """Lightning gives these to the loggers. Ours have a prefix, as it refuses a name that the model logs too."""
        theirs = super().hparams_initial if vars(self).get(internals.LOGS_HYPERPARAMETERS) else {}  # type: ignore[misc]
        ours = {"library": short_name(self._suite.tuning.library.name)} | self._suite.settings
        return {**theirs, **{f"loader/{name}": value for name, value in ours.items()}}

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        state = self._suite
        return tuned, (state.original, state.tuning, state.settings, state.seed)


class _Additions(DataModule):
    """These methods come after those of the user's class, so a name that they use themselves stays theirs."""

    _suite: _State
    classes: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name == "settings":
            return self._suite.settings
        if name == "library":
            return self._suite.tuning.library
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def batches(self, device: str | torch.device = "cpu", split: str = "train") -> Iterable[UserBatch]:
        """Returns an epoch's batches on `device`, without Lightning. Iterate again, or call again, for the next."""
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

"""Wraps every private name of PyTorch and Lightning that the suite uses. `test_internals.py` checks each by name."""

import copy
import inspect
import weakref
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, dataloader, get_worker_info
from torch.utils.data._utils import collate, pin_memory, worker

LOGS_HYPERPARAMETERS = "_log_hyperparams"  # of a LightningDataModule
_REPLAYED = "__pl_attrs_record"  # what Lightning does again to a loader that it has rebuilt around its own sampler
_SAVED_ARGUMENTS = "__pl_saved_args"  # from which it rebuilds one that was made in a hook
_STARTER, _PERSISTENT_ITERATOR = "_get_iterator", "_iterator"

Starter = Callable[[DataLoader], Iterator[Any]]


def index_sampler(loader: DataLoader) -> Iterable[Any]:
    """Return what gives the keys of each batch: the batch sampler or, without batching, the sampler."""
    return loader._index_sampler


def starter(loader: DataLoader) -> Starter:
    """Return the function that `iter(loader)` calls for a new iterator."""
    method = vars(loader).get(_STARTER)
    return method.start if isinstance(method, _BoundStarter) else start_class_iterator


def set_starter(loader: DataLoader, start: Starter | None) -> None:
    """Replace that function on this loader alone, so its class and `__iter__` stay as they are. None restores it."""
    vars(loader).pop(_STARTER, None)
    if start:
        vars(loader)[_STARTER] = _BoundStarter(start, loader)


class _BoundStarter:
    """This stands in for one loader's `_get_iterator` method, and calls `start` with that loader.

    It holds the loader weakly: in a reference cycle, the workers would outlive the loader until the next garbage
    collection.
    """

    def __init__(self, start: Starter, loader: DataLoader | None) -> None:
        self.start, self._loader = start, None if loader is None else weakref.ref(loader)

    @property
    def loader(self) -> DataLoader | None:
        return self._loader and self._loader()

    def __call__(self) -> Iterator[Any]:
        # `copy.copy(loader)` gives the copy this very object, which still points at the original. PyTorch calls it
        # as `self._get_iterator()`, so the `self` of the calling frame is the loader that is really being iterated.
        iterated = inspect.currentframe().f_back.f_locals.get("self")  # type: ignore[union-attr]
        if isinstance(iterated, DataLoader) and vars(iterated).get(_STARTER) is self:
            return self.start(iterated)
        return self.start(self.loader)

    def __reduce__(self) -> tuple[object, ...]:
        return _BoundStarter, (self.start, self.loader)


def intercept_iterators(
    kind: type[DataLoader],
    hook: Callable[[DataLoader, Callable[[], Iterator[Any]]], Iterator[Any]],
    assign: Callable[[object, str, object], None],
) -> None:
    """Have `hook` make each iterator of this class. It gets the loader, and a function that makes the real one."""
    if not isinstance(method := inspect.getattr_static(kind, _STARTER), _Interception):
        assign(kind, _STARTER, _Interception(method, hook))


class _Interception:
    """This stands in for a class's `_get_iterator`. It has a `__set__`, and so comes before a loader's own starter."""

    def __init__(self, method: Starter, hook: Callable[..., Iterator[Any]]) -> None:
        self._method, self._hook = method, hook

    def __get__(self, loader: DataLoader | None, kind: type | None = None) -> Callable[..., Iterator[Any]]:
        if loader is None:
            return self._method
        if inspect.getattr_static(type(loader), _STARTER) is not self:  # a subclass has called it
            return partial(self._method, loader)
        return partial(self._hook, loader, lambda: starter(loader)(loader))

    def __set__(self, loader: DataLoader, method: Callable[[], Iterator[Any]]) -> None:
        set_starter(loader, lambda _: method())

    def __reduce__(self) -> tuple[object, ...]:
        return copy.copy, (self._method,)  # for a class that is pickled by value


def start_class_iterator(loader: DataLoader) -> Iterator[Any]:
    return type(loader)._get_iterator(loader)


def has_own_iterator(loader: DataLoader) -> bool:
    return type(loader)._get_iterator is not DataLoader._get_iterator


def is_iterator(thing: object) -> bool:
    return issubclass(type(thing), dataloader._BaseDataLoaderIter)


def held_iterators(loader: DataLoader) -> list[str]:
    """List the attributes in which a subclass keeps an iterator running from epoch to epoch."""
    return [name for name, part in vars(loader).items() if is_iterator(part) and name != _PERSISTENT_ITERATOR]


def renew_held_iterators(loader: DataLoader) -> None:
    """Give a loader that has been changed a new iterator for each that it holds."""
    for name in held_iterators(loader):
        set_persistent_iterator(loader, None)
        vars(loader)[name] = DataLoader.__iter__(loader)


def set_persistent_iterator(loader: DataLoader, iterator: Iterator[Any] | None) -> None:
    """Set the iterator that the loader reuses. With None, its workers end once nothing else holds their iterator."""
    vars(loader)[_PERSISTENT_ITERATOR] = iterator


def shut_down(iterator: dataloader._BaseDataLoaderIter) -> None:
    iterator._shutdown_workers()


def end(iterator: Iterator[Any]) -> None:
    """Stop whatever reads ahead for a loader's iterator, be that PyTorch's or a generator of ours."""
    if isinstance(iterator, Generator):
        iterator.close()
    elif hasattr(iterator, "_shutdown_workers"):
        shut_down(iterator)


def restart(iterator: dataloader._BaseDataLoaderIter, loader: DataLoader) -> None:
    """Begin another epoch with the same workers."""
    iterator._reset(loader)


class LoaderIterator(dataloader._BaseDataLoaderIter):
    """A DataLoader and its subclasses take an iterator with this base for one of PyTorch's own."""

    @abstractmethod
    def next_batch(self) -> Any: ...

    @abstractmethod
    def restart(self, loader: DataLoader) -> None: ...

    def __next__(self) -> Any:
        return self._next_data()

    def _next_data(self) -> Any:
        return self.next_batch()

    def _reset(self, loader: DataLoader, first_iter: bool = False) -> None:
        self.restart(loader)


def fetcher(loader: DataLoader) -> Callable[[Any], Any]:
    """Return the function that makes a batch from its keys, as in a loader without workers."""
    is_batched = loader.batch_sampler is not None
    arguments = (loader._dataset_kind, loader.dataset, is_batched, loader.collate_fn, loader.drop_last)
    return dataloader._DatasetKind.create_fetcher(*arguments).fetch


def pass_batches_through(iterator: dataloader._BaseDataLoaderIter, function: Callable[[Any], Any]) -> None:
    """Apply `function` to each batch. The iterator stays the same object, so that it can still persist."""
    next_batch = iterator._next_data
    iterator._next_data = lambda: function(next_batch())


def observe(iterator: dataloader._BaseDataLoaderIter, around: Callable[[Callable[[], Any]], Any]) -> None:
    """Have `around` call for each batch. The iterator stays the same object, and is still freed as soon as before."""
    if "_next_data" not in vars(iterator):
        itself, next_batch = weakref.ref(iterator), type(iterator)._next_data
        iterator._next_data = lambda: around(partial(next_batch, itself()))


def forget_start_method(loader: DataLoader) -> None:
    vars(loader)["_DataLoader__multiprocessing_context"] = None


def replay_when_rebuilt(loader: DataLoader, change: Callable[[DataLoader], None]) -> None:
    """Have Lightning and Fabric apply `change` to any loader that they build from this one."""
    vars(loader)[_REPLAYED] = [*vars(loader).get(_REPLAYED, []), ((), change)]


def seconds_between_validations(trainer: Any) -> float | None:
    """Return the interval of a Lightning Trainer that validates by the clock, as it can from version 2.6."""
    return getattr(trainer, "_val_check_time_interval", None)


def was_built_under_lightning(loader: DataLoader) -> bool:
    return _SAVED_ARGUMENTS in vars(loader)


def act_as_worker(dataset: object) -> None:
    """Make `get_worker_info` answer in this process as in the only worker."""
    worker._worker_info = worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=dataset)


def show_to_worker(dataset: object) -> None:
    """Set `get_worker_info().dataset`, as the user's code expects its own Dataset there, and not our wrapper."""
    info = get_worker_info()
    if info and info.dataset is not dataset:
        object.__setattr__(info, "dataset", dataset)


def pinned_as_asked(batch: Any, loader: DataLoader) -> Any:
    """Pin the batch if the loader would. What is pinned already stays where it is."""
    return pin_memory.pin_memory(batch) if loader.pin_memory and torch.cuda.is_available() else batch


def collate_with(stack: Callable[[Sequence[torch.Tensor]], torch.Tensor | None], samples: Sequence[object]) -> object:
    """Collate as `default_collate` does, but offer each batch of tensors to `stack` first, which may return None."""
    rules = collate.default_collate_fn_map
    if rules[torch.Tensor] is not collate.collate_tensor_fn:  # the user's own rule
        return collate.default_collate(samples)

    def tensors(batch: Sequence[torch.Tensor], *, collate_fn_map: object) -> torch.Tensor:
        stacked = stack(batch)
        return collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map) if stacked is None else stacked

    return collate.collate(samples, collate_fn_map=rules | {torch.Tensor: tensors})


def new_shared_storage(size: int) -> torch.UntypedStorage:
    """Allocate shared memory as `default_collate` does in a worker, without the copy that `share_memory_` makes."""
    return torch.UntypedStorage._new_shared(size)


def descriptor_of(storage: torch.UntypedStorage) -> int:
    return storage._get_shared_fd()


def shared_storage_at(descriptor: int, size: int) -> torch.UntypedStorage:
    """Map this descriptor. The storage keeps a copy of it open, as does each process that the storage is sent to."""
    return torch.UntypedStorage._new_shared_fd_cpu(descriptor, size)

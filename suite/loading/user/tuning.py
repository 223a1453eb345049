"""Applies a library and its settings to a copy of the user's loader."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import BatchSampler, DataLoader

from suite.loading import datamodule, knobs
from suite.loading.library import Library
from suite.loading.user import facts, folder, shortcuts, wrappers
from suite.loading.user.feed import UserFeed, WorkerInit
from suite.system.allocator import retain_freed_memory
from suite.tasks.compose import Obstacle
from suite.values.errors import InputError, UnsupportedError
from suite.values.spec import Settings

_REPLAYED = "__pl_attrs_record"  # what Lightning does again to a loader that it has rebuilt around its own sampler


@dataclass(frozen=True)
class Tuning:
    library: Library
    settings: Settings  # a knob that is not here keeps the user's value

    def apply(self, thing: Any) -> Any:
        """`thing` is a DataLoader, or wraps one. It is left as it is."""
        return wrappers.with_inner(thing, self._tuned_copy)

    def check(self, thing: Any) -> None:
        """Raises what `apply` would, and starts nothing."""
        loader = wrappers.inner_loader(thing)
        _set_batch_size(
            wrappers.shallow_copy(loader), knobs.BATCH_SIZE.of(facts.present_settings(loader) | self.settings)
        )
        if self.library.name != "torch" or self.library.replaces_the_dataset(self.settings):
            self._check_fit(loader)

    def _tuned_copy(self, loader: DataLoader) -> DataLoader:
        copy = wrappers.shallow_copy(loader)
        self.install(copy)
        vars(copy)[_REPLAYED] = [*vars(loader).get(_REPLAYED, []), ((), self.install)]
        return copy

    def install(self, loader: DataLoader) -> None:
        """Sets attributes, because a subclass's constructor may take other arguments, or do more than keep them."""
        settings, state = facts.present_settings(loader) | self.settings, vars(loader)
        workers, replaces = knobs.WORKERS.of(settings), self.library.replaces_the_dataset(self.settings)
        is_torch = self.library.name == "torch" and not replaces
        if knobs.ALLOCATOR.of(settings) != knobs.ALLOCATOR.default:
            retain_freed_memory()
        _set_batch_size(loader, knobs.BATCH_SIZE.of(settings))
        state.update(
            num_workers=workers,
            prefetch_factor=knobs.PREFETCH.of(settings) if workers else None,
            persistent_workers=bool(workers and is_torch and knobs.PERSISTENT.of(settings)),
            pin_memory=knobs.PIN_MEMORY.of(settings),
            in_order=knobs.IN_ORDER.of(settings),
            _iterator=None,
        )
        if not workers:  # DataLoader refuses these without any
            state.update(timeout=0, _DataLoader__multiprocessing_context=None)
        state.pop("_get_iterator", None)
        if not is_torch:
            self._check_fit(loader)
            if replaces:
                state["_get_iterator"] = folder.ServedImages(loader, self.library, self._for_images(settings))
            else:
                state["_get_iterator"] = _Served(loader, self.library, settings)
        elif shortcut := self.shortcut(loader):
            state["_get_iterator"] = _Swapped(loader, shortcut)
        for name in facts.held_iterators(loader):
            state[name] = DataLoader.__iter__(loader)

    def shortcut(self, loader: DataLoader) -> dict[str, Any]:
        """What its workers are given in place of the loader's own attributes."""
        if knobs.FETCH.of(self.settings) != knobs.FETCH.default:
            swapped = {"dataset": shortcuts.WholeBatches.of(loader), "collate_fn": shortcuts.as_it_is}
        elif knobs.CACHE.of(self.settings):
            swapped = {"dataset": shortcuts.Cached(loader)}
        else:
            return {}
        return swapped | {"worker_init_fn": loader.worker_init_fn and WorkerInit(loader.worker_init_fn)}

    def _for_images(self, settings: Settings) -> Settings:
        own = {name: value for name, value in settings.items() if name in self.library.knobs}
        return self.library.candidate(own).settings

    def _check_fit(self, loader: DataLoader) -> None:
        if not self.library.replaces_the_dataset(self.settings):
            self.library.require(abilities(loader))
        elif not folder.is_folder(loader):
            self.library.require(["objects"])
            raise UnsupportedError("decoder, normalize and storage act on an ImageFolder, not on any other Dataset.")
        else:
            self.library.require(folder_abilities(loader))
            try:
                folder.Folder(loader)
            except Obstacle as obstacle:
                raise UnsupportedError(f"This ImageFolder cannot take the fast path, because {obstacle}.") from None
        if type(loader)._get_iterator is not DataLoader._get_iterator:
            raise UnsupportedError(
                f"{self.library.name} cannot serve a {type(loader).__name__}, which runs its workers in its own way."
            )


def abilities(loader: DataLoader) -> list[str]:
    """Those that it asks of a library."""
    asked = {"objects": True, "streams": facts.is_stream(loader), "initialisers": loader.worker_init_fn is not None}
    return [ability for ability, is_asked in asked.items() if is_asked]


def folder_abilities(loader: DataLoader) -> list[str]:
    asked = {"recipes": True, "samplers": not folder.only_shuffles(loader), "initialisers": bool(loader.worker_init_fn)}
    return [ability for ability, is_asked in asked.items() if is_asked]


def _set_batch_size(loader: DataLoader, size: int) -> None:
    if size == facts.batch_size(loader):
        return
    if facts.fixes_batch_size(loader):
        raise InputError(f"Your loader's batch sampler or dataset decides the batch size, so it cannot be {size}.")
    present = loader.batch_sampler
    vars(loader)["batch_sampler"] = BatchSampler(present.sampler, size, present.drop_last)
    if loader.batch_size is not None:
        vars(loader)["batch_size"] = size


class _Swapped:
    """Starts the loader's own iterator on other attributes, which the loader itself never shows."""

    def __init__(self, loader: DataLoader, swapped: dict[str, Any]) -> None:
        self._loader, self.swapped = loader, swapped

    def __call__(self) -> Iterator[Any]:
        if isinstance(self.swapped["dataset"], shortcuts.Cached):
            self.swapped["dataset"].forget_if_changed()
        with wrappers.swapped(self._loader, self.swapped):
            return type(self._loader)._get_iterator(self._loader)


class _Served:
    """Stands in for the loader's own `_get_iterator`, so that its class and its `__iter__` stay as they are."""

    def __init__(self, loader: DataLoader, library: Library, settings: Settings) -> None:
        self._loader, self._library = loader, library
        self._settings = {name: knob.of(settings) for name, knob in library.knobs.items() if not knob.remote} | settings
        self._running: tuple[UserFeed, Any] | None = None
        self._epochs = 0

    def __call__(self) -> Iterator[Any]:
        if self._running is None:
            feed = UserFeed(self._loader, self._settings)
            self._running = feed, datamodule.build(self._library, self._settings, datamodule.Images()).read(feed)
        feed, native = self._running
        feed.begin_epoch(self._epochs)
        self._epochs += 1
        return (batch[0] for batch in native)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

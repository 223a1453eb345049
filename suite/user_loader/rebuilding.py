"""Warns when Accelerate's `prepare` builds a new DataLoader from a tuned one, which keeps only its arguments."""

import inspect
import sys
import traceback
import warnings
from collections.abc import Iterator

from torch.utils.data import BatchSampler, DataLoader

from suite.system import internals

_REMEDY = (
    "Give suite.load the loader that `prepare` returns, and not the one that it takes, or start the script with "
    "`suite run`."
)


class WarningBatchSampler(BatchSampler):
    """Warns when a DataLoader reads from it. A tuned loader only shows it, so such a loader is a rebuilt one."""

    _has_warned = False

    def __iter__(self) -> Iterator[list[int]]:
        callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        if not self._has_warned and any(map(internals.is_iterator, callers)):
            self._has_warned = True
            warnings.warn(
                "This DataLoader was built anew from one that dataloader-suite had tuned, as Accelerate's `prepare` "
                f"does. It gives the same batches, but has lost all of the gain beyond its arguments. {_REMEDY}",
                stacklevel=2,
            )
        yield from super().__iter__()


def watch(loader: DataLoader) -> None:
    """Arranges for the warning. A batch sampler of the user's must stay, so then it warns at once, if at all."""
    if internals.was_built_under_lightning(loader):
        return  # which would pass our batch sampler beside the user's batch size
    if type(loader) is DataLoader and loader.batch_size is not None:
        present = loader.batch_sampler
        vars(loader)["batch_sampler"] = WarningBatchSampler(present.sampler, present.batch_size, present.drop_last)
    elif "accelerate" in sys.modules:
        warnings.warn(
            "If this loader goes through Accelerate's `prepare`, it loses all that dataloader-suite gains beyond its "
            f"arguments. {_REMEDY}",
            stacklevel=2,
        )


def unwatched(loader: DataLoader) -> dict[str, object]:
    """Returns the attributes that a loader had before `watch`. Lightning loses three when it rebuilds one."""
    watched = loader.batch_sampler
    if not isinstance(watched, WarningBatchSampler):
        return {}
    arguments = {"sampler": watched.sampler, "batch_size": watched.batch_size, "drop_last": watched.drop_last}
    return arguments | {"batch_sampler": BatchSampler(**arguments)}

"""The places at which we enter the script: where a DataLoader is made, and where a pass over one begins."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from torch.utils.data import DataLoader, get_worker_info

from suite.trial.user import origins

Start = Callable[[], Iterator[Any]]  # makes the loader's own iterator
_WITHOUT_SUPER = ("torchdata.",)  # its subclass of DataLoader calls neither DataLoader's constructor nor its __iter__


def watch_loaders(
    begin: Callable[[DataLoader, Start], Iterator[Any]], made: Callable[[DataLoader], None] = lambda loader: None
) -> None:
    """`begin` stands in for DataLoader.__iter__. By then, Lightning and Accelerate have rebuilt what they rebuild."""

    def patch(kind: Any) -> None:
        construct, iterate = kind.__init__, kind.__iter__

        @wraps(construct)
        def init(loader: DataLoader, *arguments: Any, **keywords: Any) -> None:
            construct(loader, *arguments, **keywords)
            origins.note(loader)
            made(loader)

        @wraps(iterate)
        def iterator(loader: DataLoader) -> Iterator[Any]:
            return iterate(loader) if get_worker_info() else begin(loader, lambda: iterate(loader))

        kind.__init__, kind.__iter__ = init, iterator

    def subclassed(kind: Any, **keywords: Any) -> None:
        super(DataLoader, kind).__init_subclass__(**keywords)
        if kind.__module__.startswith(_WITHOUT_SUPER) and "__iter__" in vars(kind):
            patch(kind)

    patch(DataLoader)
    DataLoader.__init_subclass__ = classmethod(subclassed)


def call_before(owner: Any, name: str, hook: Callable[[], None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def hooked(*arguments: Any, **keywords: Any) -> Any:
        hook()
        return original(*arguments, **keywords)

    setattr(owner, name, hooked)


class Pass:
    """What a script iterates in place of its loader's own iterator."""

    def __init__(self, inner: Any, next_batch: Callable[["Pass"], Any]) -> None:
        self.inner, self._next_batch = inner, next_batch

    def __iter__(self) -> "Pass":
        return self

    def __next__(self) -> Any:
        return self._next_batch(self)

    def __len__(self) -> int:
        return len(self.inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader may keep one running from epoch to epoch. A trial replaces it, if it finds one of PyTorch's."""
        return iter, (DataLoader([]),)

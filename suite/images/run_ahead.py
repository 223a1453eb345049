"""`run_ahead=true`: workers begin the next epoch while the last batches of this one are consumed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from suite.images.tasks.batch import Batch


@dataclass(eq=False)
class _Run:
    first_epoch: int


class RunAhead:
    """Serves all epochs as one endless sampler, so that the next begins while this one drains.

    The library must deliver in the sampler's order.
    """

    def __init__(self, batches_of: Callable[[int], Iterable[list[int]]]) -> None:
        self._batches_of = batches_of
        self.stop()

    def stop(self) -> None:
        self._run = _Run(0)
        self._issued_in: deque[_Run] = deque()  # for each batch that is on its way
        self._delivered: Iterator[Batch] | None = None
        self._prepared_for: object = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_delivered": None}

    def __iter__(self) -> Iterator[list[int]]:
        while True:
            run = self._run
            for ids in (ids for epoch in count(run.first_epoch) for ids in self._batches_of(epoch)):
                if run is not self._run:
                    break
                self._issued_in.append(run)
                yield ids

    def epoch(self, native: Iterable[Batch], epoch: int, steps: int) -> Iterator[Batch]:
        if self._prepared_for != (epoch, steps):  # the last epoch was cut short, or this is not the one after it
            self._run = _Run(epoch)
        self._prepared_for = None
        if self._delivered is None:
            self._delivered = iter(native)
        for step in range(1, steps + 1):
            batch = next(self._delivered)
            while self._issued_in.popleft() is not self._run:
                batch = next(self._delivered)
            if step == steps:  # now, because a Trainer never asks for what follows the last
                self._prepared_for = epoch + 1, steps
            yield batch

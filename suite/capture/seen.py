"""What is known of one of the script's loaders."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torch import distributed
from torch.utils.data import DataLoader, SequentialSampler

from suite.trial import origins
from suite.values.stages import Cost

_WARM_UP, MOST_STEPS = 3, 40
_ENOUGH_SECONDS = 3.0


@dataclass(eq=False)
class Seen:
    loader: DataLoader
    steps: list[Cost] = field(default_factory=list)
    first_asked: float = 0.0
    epochs: int = 0
    backward_passes: int = 0
    trainer: Any = None
    thread: int = 0  # that reads it
    is_prefetched: bool = False  # by another thread than the one that trains
    replayed: list[Any] = field(default_factory=list)  # the batch that it gives again and again, if any

    @property
    def trains(self) -> bool:
        return self.backward_passes > 0

    @property
    def shuffles(self) -> bool:
        return not isinstance(getattr(self.loader.batch_sampler, "sampler", self.loader.sampler), SequentialSampler)

    @property
    def needs_replay(self) -> bool:
        """Whether its steps would otherwise hold a wait for data: that of a prefetching thread, or of another rank."""
        return self.trains and (self.is_prefetched or distributed.is_initialized())

    @property
    def is_filling_a_queue(self) -> bool:
        """Until that is full, a prefetching thread does not keep the step's pace."""
        return self.is_prefetched and self.backward_passes < 3

    @property
    def has_enough_steps(self) -> bool:
        return len(self.steps) >= MOST_STEPS or sum(cost.wall for cost in self.steps[1:]) > _ENOUGH_SECONDS

    @property
    def timed(self) -> list[Cost]:
        return self.steps[min(_WARM_UP, len(self.steps) - 1) :]

    def describe(self) -> str:
        size = ""
        with suppress(TypeError):
            size = f" of {len(self.loader.dataset):,} samples"
        return f"{origins.of(self.loader) or 'an unknown line'} ({type(self.loader.dataset).__name__}{size})"

"""A trial's time, as the device sees it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Clock:
    """On a GPU, each stamp also queues an event. Synchronising instead would keep loading from overlapping the step."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._on_gpu = device, device.type == "cuda"
        self._events: list[tuple[Any, float]] = []  # each with the seconds left out before it
        self._left_out = 0.0
        self._synchronise()
        self._origin = time.perf_counter()
        self.stamp()

    def now(self) -> float:
        return time.perf_counter() - self._origin - self._left_out

    def stamp(self) -> float:
        if self._on_gpu:
            event = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(self._device))
            self._events.append((event, self._left_out))
        return self.now()

    def device_stamps(self) -> list[float]:
        """When the GPU reached each stamp. Empty on a CPU, where the stamps themselves are true."""
        self._synchronise()
        return [self._events[0][0].elapsed_time(event) / 1000 - left_out for event, left_out in self._events[1:]]

    def rewind_to(self, seconds: float) -> None:
        self._left_out += self.now() - seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._synchronise()
        seconds = self.now()
        yield
        self._synchronise()
        self.rewind_to(seconds)

    def _synchronise(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize(self._device)

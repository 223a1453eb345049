"""Streams that run their work only when something waits for it, so that a missing wait gives wrong values."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch

# A default stream always runs as late as it may. These say when the others do.
LATE, EARLY = SCHEDULES = ("late", "early")
_MOST_QUEUED = 1024  # as on a real device, the host then has to wait


@dataclass
class Work:
    run: Callable[[], object]
    queued_at: float
    seconds: float
    reuses_memory: bool


class Scheduler:
    """What the streams of all devices share."""

    def __init__(self, schedule):
        self.schedule, self.streams = schedule, []
        self.lock = threading.RLock()
        self._waited = 0.0

    def now(self):
        """The host's time, as if it had really waited for each kernel."""
        return time.perf_counter() + self._waited

    def wait_until(self, moment):
        self._waited += max(0.0, moment - self.now())


class Stream:
    def __init__(self, scheduler, device, is_default=False):
        self.device, self.time = device, 0.0
        self.queue = deque()
        self._scheduler = scheduler
        self._is_early = scheduler.schedule == EARLY and not is_default
        scheduler.streams.append(self)

    def submit(self, run, seconds=0.0):
        with self._scheduler.lock:
            self.queue.append(Work(run, self._scheduler.now(), seconds, reuses_memory=False))
            self.run_until(lambda: len(self.queue) <= (0 if self._is_early else _MOST_QUEUED))

    def reuse(self, overwrite):
        """Freed memory goes to this stream's next tensor. The collector may call this anywhere, so it runs nothing."""
        self.queue.append(Work(overwrite, 0.0, 0.0, reuses_memory=True))

    def run_until(self, is_done):
        with self._scheduler.lock, torch.inference_mode(), torch.autocast("cpu", enabled=False):
            while not is_done():
                work = self.queue.popleft()
                work.run()
                self.time = max(self.time, work.queued_at) + work.seconds

    def synchronize(self):
        self.record_event().synchronize()

    def record_event(self, event=None):
        event = event or Event(self._scheduler)
        event.record(self)
        return event

    def wait_event(self, event):
        def wait():
            event.reach()
            self.time = max(self.time, event.time)

        self.submit(wait)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def is_capturing(self):
        return False


class Event:
    def __init__(self, scheduler, enable_timing=False, current_stream=None):
        self.time = None
        self._scheduler, self._is_timed, self._current_stream = scheduler, enable_timing, current_stream

    def record(self, stream=None):
        self._stream, self.time = stream or self._current_stream(), None
        recorded_at = self._scheduler.now()
        self._stream.submit(lambda: setattr(self, "time", max(self._stream.time, recorded_at)))

    def reach(self):
        self._stream.run_until(lambda: self.time is not None)

    def synchronize(self):
        self.reach()
        self._scheduler.wait_until(self.time)

    def elapsed_time(self, end):
        if not (self._is_timed and end._is_timed) or None in (self.time, end.time):
            raise RuntimeError("Both events must be timed, and completed, before calculating elapsed time.")
        return 1000 * (end.time - self.time)

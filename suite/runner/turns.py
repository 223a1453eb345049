"""Runs several trials in short turns, so that each meets the same changes in the machine's speed.

Only one runs at any moment, and the others are stopped. A read or a sleep would go on meanwhile, and so would a GPU.
Turns are therefore only for trials that do nothing but compute on the CPUs.
"""

import math
import os
import random
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from suite.runner.running import RunningTrial
from suite.system.own_time import OwnTime

_TURN = 0.03  # seconds. Shorter turns cancel more noise, but each begins with cold processor caches
_TURN_PER_WORKER = 0.001  # so that stopping and waking them all stays a small part of it


class _Player:
    def __init__(self, running: RunningTrial) -> None:
        self.running, self._time = running, OwnTime(running.spec.own_time)
        self._stopped_at: float | None = None

    def play(self, seconds: float) -> None:
        if self._stopped_at:
            self._time.leave_out(time.perf_counter() - self._stopped_at)
            self._signal(signal.SIGCONT)
        self.running.work_for(seconds)
        self._stopped_at = time.perf_counter()
        self._signal(signal.SIGSTOP)  # also once it has ended, as its workers may read ahead

    def _signal(self, number: signal.Signals) -> None:
        with suppress(OSError):  # it has died, and says so itself
            if self.running.pid:
                os.killpg(self.running.pid, number)


def take(trials: Sequence[RunningTrial]) -> None:
    """Start each trial alone, and hold it where its window opens. Then let them take turns until all have ended."""
    players = list(map(_Player, trials))
    for player in players:
        player.play(math.inf)
    turn = max(_TURN, _TURN_PER_WORKER * max(trial.spec.candidate.workers for trial in trials))
    order = random.Random(trials[0].spec.seed)
    while playing := [player for player in players if not player.running.has_ended]:
        for player in order.sample(playing, len(playing)):  # a fixed order could fall in step with other programs
            player.play(turn)

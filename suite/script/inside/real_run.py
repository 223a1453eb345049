"""Enters the script for `suite run`: gives each loader its winner, and tells how long training has waited."""

import atexit
import os
from collections.abc import Iterator

from torch.utils.data import DataLoader

from suite.script.inside import announcer, applier, hooks
from suite.script.inside.messages import Instructions
from suite.script.inside.their_run import TheirRun
from suite.script.inside.waiting import Meter
from suite.system import internals
from suite.user_loader import origins


class _Run(hooks.Listener):
    """Each loader gives its own iterator, so that the script finds on it whatever it did before."""

    def __init__(self, instructions: Instructions) -> None:
        self._instructions, self._training = instructions, instructions.targets[0]
        self._their_run = TheirRun()
        self._meter = Meter(self._their_run.log_epoch)
        self._pid: int | None = None  # of the process that trains

    def meet(self, loader: DataLoader) -> None:
        if not applier.is_new(loader):
            return
        training, target = self._training, applier.target_of(loader, self._instructions)
        found = applier.key_of(loader)
        if target is None:
            may_train = found.shuffles or found.shuffles == training.key.shuffles
            if may_train and not announcer.has_said(announcer.APPLIED):
                warning = (
                    f"the loader at {found.describe()} runs as it is. Tuned was that at {training.key.describe()}."
                )
                announcer.say_once(announcer.OTHER_LOADER, f"Warning: {warning}")
        elif problem := applier.apply(target, loader):
            warning = f"the winner no longer fits the loader at {found.describe()}, which runs as it is. {problem}"
            announcer.say_once(announcer.UNFIT, f"Warning: {warning}")
        elif target is training:
            self._their_run.settings = {"library": target.library} | target.settings
            applier.limit_threads(self._instructions)
            announcer.say_once(announcer.APPLIED, f"the loader at {found.describe()} {self._instructions.applied}")

    def iterate(self, loader: DataLoader, own: hooks.Make) -> Iterator[object]:
        if not self._trains(loader):
            if origins.origin_of(loader).library != "suite":
                self._meter.interrupt()
            return own()
        batches = self._meter.begin_pass(own)  # which logs the last epoch, to the run that it belongs to
        if hooks.is_first_rank():
            self._their_run.find()
        return batches

    def iterator(self, loader: DataLoader, make: hooks.Make) -> Iterator[object]:
        if not self._trains(loader):
            return make()
        self._pid = os.getpid() if hooks.is_first_rank() else None
        iterator = self._meter.wait_for(make)
        if not internals.is_iterator(iterator):  # another library's
            return self._meter.metered(iterator)
        internals.observe(iterator, self._meter.batch)
        return iterator

    def _trains(self, loader: DataLoader) -> bool:
        return applier.target_of(loader, self._instructions) is self._training

    def exits(self) -> None:
        if os.getpid() != self._pid:
            return
        self._meter.end_epoch()
        if line := self._meter.summary(self._instructions.waited, self._instructions.batch_seconds):
            announcer.say_once(announcer.WAITED, line)
        self._their_run.finish()


def install(instructions: Instructions) -> None:
    run = _Run(instructions)
    hooks.listen(run)
    atexit.register(run.exits)

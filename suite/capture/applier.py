"""Gives the script's loaders their winners, as it begins to iterate them."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from suite.capture import announcer, hooks, keys
from suite.capture.messages import Plan, Target
from suite.trial.user import origins
from suite.values.errors import InputError

_POSITION = "_suite_target"  # on the loader itself, so that a copy of a tuned one is not tuned again


def is_new(loader: DataLoader) -> bool:
    """Whether it is the script's, and has not been looked up yet."""
    return _POSITION not in vars(loader) and origins.origin_of(loader).library != "suite"


def target_of(loader: DataLoader, plan: Plan) -> Target | None:
    if is_new(loader):
        vars(loader)[_POSITION] = keys.position_among(loader, [target.key for target in plan.targets])
    position = vars(loader).get(_POSITION)
    return None if position is None else plan.targets[position]


def apply(target: Target, loader: DataLoader) -> str | None:
    """In place. Gives the reason if that could not be done, and the loader is then as it was."""
    if not target.settings:
        return None
    before = dict(vars(loader))
    try:
        _install(target, loader)
    except Exception as error:  # whatever it is, training must go on
        vars(loader).clear()
        vars(loader).update(before)
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return None


def _install(target: Target, loader: DataLoader) -> None:
    from suite.adapters import catalog
    from suite.loading.user.tuning import Tuning

    tuning = Tuning(
        catalog.lookup(target.library),
        target.settings,
        target.measured_ranks,
        keep=tuple(target.keep),
        accept=frozenset(target.accept),
        say=_say,
    )
    tuning.check(loader)
    tuning.install(loader)


def _say(message: str) -> None:
    """A script may have switched Python's warnings off."""
    announcer.print_line(f"Warning: {message}")


def install(plan: Plan) -> None:
    """For `suite run`. The script gets each loader's own iterator, so nothing of this runs for a batch."""
    training = plan.targets[0]

    def meet(loader: DataLoader) -> None:
        target, found = target_of(loader, plan), keys.key_of(loader)
        if target is None:
            may_train = found.shuffles or found.shuffles == training.key.shuffles
            if may_train and not announcer.has_said(announcer.APPLIED):
                warning = (
                    f"the loader at {found.describe()} runs as it is. Tuned was that at {training.key.describe()}."
                )
                announcer.say_once(announcer.OTHER_LOADER, f"Warning: {warning}")
        elif problem := apply(target, loader):
            warning = f"the winner no longer fits the loader at {found.describe()}, which runs as it is. {problem}"
            announcer.say_once(announcer.UNFIT, f"Warning: {warning}")
        elif target is training:
            announcer.say_once(announcer.APPLIED, f"the loader at {found.describe()} {plan.applied}")

    def begin(loader: DataLoader, start: hooks.Start) -> Iterator[Any]:
        if is_new(loader):
            meet(loader)
        return start()

    hooks.watch_loaders(begin)

"""What a study's answer asks of each of the script's loaders."""

from collections.abc import Iterable

from suite.capture.messages import Target
from suite.loading.knobs import BATCH_SIZE
from suite.values.result import Row
from suite.values.script import ScriptLoader
from suite.values.spec import Settings


def settings_of(winner: Row, is_their_own: bool) -> Settings:
    """The batch size stays the script's: by the time it iterates, it has planned its epochs and schedules on it."""
    if is_their_own:
        return {}
    return {name: value for name, value in winner.settings.items() if name != BATCH_SIZE.name}


def of_others(others: list[ScriptLoader], accept: Iterable[str] = ()) -> list[Target]:
    """Those that stay as they are too, so that none is taken for another."""
    return [Target(other.key, settings=other.changes, accept=list(accept)) for other in others]

"""What became of each path that changed while a script was borrowed, and how that is told."""

import os
from collections import defaultdict
from enum import Enum
from pathlib import Path

from suite.system.originals import is_under
from suite.values.text import printable

_NAMED = 20  # paths of each kind; the file has them all
_LIST_FILE = "changes.txt"


class Outcome(Enum):
    """{kept} is the folder of kept versions."""

    PUT_BACK = "Put back as they were: {paths}. The versions that this displaced are in {kept}/displaced."
    RECREATED = "Removed while the script ran, and put back: {paths}."
    SET_ASIDE = "New from the script, and moved to {kept}/new: {paths}."
    FROM_START_UP = "New from the script's start-up, and left, as its data may need them: {paths}."
    NEW = "New, and left, as another program may have made them: {paths}."
    IN_USE = "Changed, and left, as another program is writing to them: {paths}. Earlier versions: {kept}/earlier."
    NOT_THE_SCRIPTS = (
        "Changed while the script was not running, and left, as that may be your work: {paths}. "
        "Earlier versions: {kept}/earlier."
    )
    NO_COPY = "Changed or removed, and NOT put back, as they were past the limit of what is copied: {paths}."
    FAILED = "Changed, and could NOT be put back: {paths}. Earlier versions: {kept}/earlier."

    @property
    def is_a_warning(self) -> bool:
        return self in (Outcome.IN_USE, Outcome.NO_COPY, Outcome.FAILED)


def told(changes: list[tuple[Outcome, str]], kept: Path) -> list[tuple[str, bool]]:
    """A sentence for each outcome, and whether it is a warning. Writes the whole list beside the kept versions."""
    grouped: dict[Outcome, list[str]] = defaultdict(list)
    for outcome, path in dict.fromkeys(changes):
        grouped[outcome].append(path)
    if kept.exists() or any(len(paths) > _NAMED for paths in grouped.values()):
        kept.mkdir(parents=True, exist_ok=True)
        whole = [outcome.value.format(paths=", ".join(paths), kept=kept) for outcome, paths in grouped.items()]
        (kept / _LIST_FILE).write_text("\n\n".join(whole) + "\n", errors="backslashreplace")
    return [
        (_sentence(outcome, grouped[outcome], kept), outcome.is_a_warning) for outcome in Outcome if grouped[outcome]
    ]


def _sentence(outcome: Outcome, paths: list[str], kept: Path) -> str:
    names = ", ".join(os.path.relpath(path) if is_under(path, os.getcwd()) else path for path in paths[:_NAMED])
    if len(paths) > _NAMED:
        names += f" and {len(paths) - _NAMED:,} more (see {kept / _LIST_FILE})"
    return printable(outcome.value.format(paths=names, kept=kept))

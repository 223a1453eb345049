"""Gives what an earlier release stored the form that today's code reads. Nothing else knows of those releases.

Each function leaves today's form as it is. tests/test_releases.py runs them on what each release really wrote.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from suite.values.spec import Json, Settings
from suite.values.trial import Trial

_REMOVED_KNOBS = ("allocator",)  # up to 0.3; it changed no batch
_WRONG_CONTENT = ("wrong content", "wrong pixels")  # 0.2 stored only the words


def document(stored: Any) -> Any:
    """Remove the knobs that no longer exist from a stored result or a study's options, and add their findings."""
    if isinstance(stored, list):
        return list(map(document, stored))
    if not isinstance(stored, dict):
        return stored
    if stored.get("beyond_noise") and "finding" not in stored:  # a knob's effect, up to 0.3
        stored = stored | {"finding": "matters"}
    return {
        name: _without_removed_knobs(part) if name in ("settings", "set") and isinstance(part, dict) else document(part)
        for name, part in stored.items()
    }


def _without_removed_knobs(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if name not in _REMOVED_KNOBS}


def update_trials(trials: list[Trial], with_defaults: Callable[[Trial], Settings]) -> None:
    """Give old trials the defaults of newer knobs, as they ran, so that they count for the same candidates."""
    for trial in trials:
        trial.has_wrong_content |= (trial.reason or "").startswith(_WRONG_CONTENT)
        trial.settings = _without_removed_knobs(trial.settings)
        trial.settings = with_defaults(trial) | trial.settings


def manifest(facts: Json) -> Json:
    """Name the kind of targets in a manifest of version 0.1, which knew only labels and boxes."""
    if "has_boxes" not in facts:
        return facts
    return facts | {"targets": "boxes" if facts["has_boxes"] else "labels"}


def has_misplaced_boxes(facts: Mapping[str, object], annotations_fit: Iterable[bool]) -> bool:
    """Tell whether a manifest must be built again, as version 0.1 ignored the size at which an image was annotated."""
    return bool(facts.get("has_boxes")) and not all(annotations_fit)


def pickles(load: Callable[[], object], surroundings: Callable[[], Json]) -> Iterator[Any]:
    """Read the three pickles of a stored object. Version 0.1 wrote the object alone, for the present surroundings."""
    first = load()
    if type(first) is dict and "format" in first:
        yield first
        yield load()
        yield load()
    else:
        yield from (surroundings(), first, [])

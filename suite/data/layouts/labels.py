"""From labels as people write them to classes, refusing what is not one class for each image."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from suite.values.errors import InputError

NAMES = (
    ("label", "labels", "class", "target", "category"),
    ("classname", "labelname", "classid", "labelid", "categoryid", "cls", "y"),
)
_MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "#N/A", "<NA>", "\\N", "-", "?")
_INTEGER, _NUMBER = re.compile(r"-?\d+"), re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?%?")
_OWN_DATASET = "Use a Dataset of your own for this task"
_ENOUGH_TO_JUDGE = 20

Where = Mapping[str, str]  # for each label, where it first stands: "on line 3"


def plain_name(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def matching(headers: Sequence[str], tiers: tuple[tuple[str, ...], ...]) -> list[int]:
    """The columns that have a name of the first tier that any has."""
    names = list(map(plain_name, headers))
    matches = ([column for column, name in enumerate(names) if name in tier] for tier in tiers)
    return next(filter(None, matches), [])


def whole_number(label: str) -> str:
    """A column of integers with one gap is saved as 3.0."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", label)


def missing_among(labels: Collection[str]) -> set[str]:
    """Those that say that there is no label. "None" may name a class, but not among numbers."""
    named = [label for label in labels if label not in (*_MISSING, "None")]
    return {*_MISSING, "None"} if named and all(map(_NUMBER.fullmatch, named)) else set(_MISSING)


def classes(origin: str, where: Where, samples: int, header: str = "") -> list[str]:
    _refuse_measurements(origin, where, samples)
    _refuse_lists(origin, where, is_plural=plain_name(header) in ("labels", "tags", "classes", "categories"))
    refuse_other_spellings(origin, where)
    return sorted(where, key=int) if all(map(_INTEGER.fullmatch, where)) else sorted(where, key=str.casefold)


def refuse_other_spellings(origin: str, where: Where) -> None:
    spellings: dict[str, str] = {}
    for label in where:
        first = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip(".\0"), label)
        if first != label:
            raise InputError(
                f"{origin} has the label '{first}' {where[first]} and '{label}' {where[label]}. "
                "Spell one class alike, or name two classes apart."
            )


def renumbering(names: list[str]) -> list[str]:
    """A note, where the labels are numbers and the targets are other numbers."""
    if not all(map(_INTEGER.fullmatch, names)) or list(map(int, names)) == list(range(len(names))):
        return []
    return [
        f"The labels {names[0]} to {names[-1]} are renumbered 0 to {len(names) - 1}; `classes` has the old numbers."
    ]


def only_in_validation(names: Collection[str]) -> list[str]:
    if not names:
        return []
    listed = ", ".join(sorted(names)[:5]) + (" and more" if len(names) > 5 else "")
    return [f"Left out, as they are only in the validation data: {listed}."]


def _refuse_measurements(origin: str, where: Where, samples: int) -> None:
    if not (where and all(map(_NUMBER.fullmatch, where))):
        return
    odd = next((label for label in where if not _INTEGER.fullmatch(label)), None)
    if odd is None and samples >= _ENOUGH_TO_JUDGE and len(where) > 0.8 * samples:
        values = list(map(int, where))
        odd = next(iter(where)) if max(values) - min(values) > 2 * len(values) else None
    if odd is not None:
        raise InputError(
            f"{origin} has '{odd}' {where[odd]}: these labels look like measurements, not classes. "
            f"{_OWN_DATASET}, or give the classes names."
        )


def _refuse_lists(origin: str, where: Where, is_plural: bool) -> None:
    """A comma or a space may be part of a name, as in "crane, bird". It parts a list if its parts also stand apart."""
    parts = {label: set(re.split(r"[,\s+/]+", label)) for label in where}
    uses = Counter(part for own in parts.values() for part in own)
    for label, own in parts.items():
        shared = [uses[part] > 1 for part in own]
        is_parted = all(part in where or part.isdecimal() for part in own) and not _is_one_name(label, own)
        is_parted = is_parted or (any(shared) and (is_plural or bool(re.search(r",\S", label))))
        is_parted = is_parted or ("," in label and all(part.strip() in where for part in label.split(",")))
        if re.search(r"^[\[{].*[\]}]$|\S\s*[|;]\s*\S", label) or (len(own) > 1 and is_parted):
            raise InputError(
                f"{origin} has several labels in one, '{label}' {where[label]}. {_OWN_DATASET}. "
                "If that is one class, join its name with underscores."
            )


def _is_one_name(label: str, parts: set[str]) -> bool:
    """Such as 1/2 or 60+."""
    return "" in parts or ("/" in label and all(part.isdecimal() for part in parts))

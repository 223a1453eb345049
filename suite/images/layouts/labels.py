"""Turns labels as people write them into classes, and refuses what is not one class for each image."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from suite.values.errors import InputError

NAMES = (
    ("label", "labels", "class", "target", "category"),
    ("classname", "labelname", "classid", "labelid", "categoryid", "cls", "y"),
)
_MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "#N/A", "<NA>", "\\N", "-", "?")
_INTEGER, _NUMBER = re.compile(r"-?\d+"), re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?%?")
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")  # a name such as 3e8 is not
_LIST = re.compile(r"^[\[{].*[\]}]$|\S\s*[|;]\s*\S|^\d+([ ,]+\d+)+$")  # [a, b] or a|b or 3 14
_OWN_DATASET = "Use a Dataset of your own for this task"
_ENOUGH_TO_JUDGE = 20  # samples
_MOST_DISTINCT = 0.8  # of the samples' labels: classes repeat, and measurements hardly do
_NAMED_CLASSES = 5

Where = Mapping[str, str]  # for each label, where it first stands: "on line 3"


def plain_name(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def matching(headers: Sequence[str], tiers: tuple[tuple[str, ...], ...]) -> list[int]:
    """Return the columns that have a name of the first tier that any column has, or else its plural."""
    names = list(map(plain_name, headers))
    with_plurals = [*tiers, *([f"{name}s" for name in tier] for tier in tiers)]
    matches = ([column for column, name in enumerate(names) if name in tier] for tier in with_plurals)
    return next(filter(None, matches), [])


def whole_number(label: str) -> str:
    """Spell a whole number plainly. A column with a gap is saved as 3.0, and `numpy.savetxt` writes 3.000e+00."""
    if _SCIENTIFIC.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", label)


def missing_among(labels: Collection[str]) -> set[str]:
    """Return the spellings that mean "no label". "None" may name a class, but not among numbers."""
    named = [label for label in labels if label not in (*_MISSING, "None")]
    return {*_MISSING, "None"} if named and all(map(_NUMBER.fullmatch, named)) else set(_MISSING)


def classes(origin: str, where: Where, samples: int, title: str = "", are_names: bool = False) -> list[str]:
    """Check and sort the classes. With `are_names`, a label of several words is known to be one class."""
    _refuse_measurements(origin, where, samples)
    _refuse_lists(origin, where, title, are_names)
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
    """Return a note if the labels are numbers and the targets are other numbers."""
    if not all(map(_INTEGER.fullmatch, names)) or list(map(int, names)) == list(range(len(names))):
        return []
    return [
        f"The labels {names[0]} to {names[-1]} are renumbered 0 to {len(names) - 1}; `classes` has the old numbers."
    ]


def only_in_validation(names: Collection[str]) -> list[str]:
    if not names:
        return []
    listed = ", ".join(sorted(names)[:_NAMED_CLASSES]) + (" and more" if len(names) > _NAMED_CLASSES else "")
    return [f"Left out, as they are only in the validation data: {listed}."]


def _refuse_measurements(origin: str, where: Where, samples: int) -> None:
    if not (where and all(map(_NUMBER.fullmatch, where))):
        return
    odd = next((label for label in where if not _INTEGER.fullmatch(label)), None)
    if odd is None and samples >= _ENOUGH_TO_JUDGE and len(where) > _MOST_DISTINCT * samples:
        values = list(map(int, where))
        has_wide_gaps = max(values) - min(values) > 2 * len(values)  # numbers of classes follow each other
        odd = next(iter(where)) if has_wide_gaps else None
    if odd is not None:
        raise InputError(
            f"{origin} has '{odd}' {where[odd]}: these labels look like measurements, not classes. "
            f"{_OWN_DATASET}, or give the classes names."
        )


def _refuse_lists(origin: str, where: Where, title: str, are_names: bool) -> None:
    for label in where:
        problem = f"{origin} has several labels in one, '{label}' {where[label]}. {_OWN_DATASET}."
        if _LIST.search(label):
            raise InputError(f"{problem} If that is one class, join its name with underscores.")
        if not are_names and _may_be_a_list(label, where, plain_name(title)):
            raise InputError(f"{problem} If that is one class, say so with --columns 'label={title or 'TITLE'}'.")


def _may_be_a_list(label: str, labels: Collection[str], title: str) -> bool:
    """ "cat dog" may be a list, beside "cat" and "dog". "air hockey", "Peach 2" and "crane, bird" are names."""
    parts = re.split(r"[,\s+/]+", label)
    if len(parts) < 2 or any(not part or part.isdecimal() for part in parts):
        return False
    if title == "tags" or all(part in labels for part in parts):
        return True
    if "," in label:
        names = label.split(",")
        return all(name.strip() in labels for name in names) or (", " not in label and parts[0] in labels)
    extends_another = label.rpartition(" ")[0] in labels
    return title in ("labels", "classes", "categories") and extends_another and label.islower()

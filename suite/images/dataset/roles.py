"""Reads `--columns`, in which the user says what holds each sample's path, label and split."""

import re
from collections.abc import Mapping

from suite.values.errors import InputError, check_known

PATH, LABEL, SPLIT = ROLES = ("path", "label", "split")
NONE = "none"  # as in split=none: nothing holds it

Roles = Mapping[str, str]


def parse(given: Roles | str | None) -> dict[str, str]:
    """Read the roles from a mapping, or from text such as `path=file name,label=breed`."""
    if not given:
        return {}
    if isinstance(given, Mapping):
        assignments = [f"{role}={name}" for role, name in given.items()]
    else:
        # A title may have commas and spaces, so only the next `word=` ends it.
        assignments = re.split(r"[,;\s]+(?=\w+\s*=)", str(given).strip(",; "))
    roles: dict[str, str] = {}
    for assignment in assignments:
        role, _, name = (part.strip() for part in assignment.partition("="))
        role = role.lower()
        if not name or role in roles:
            raise InputError(f"Cannot read --columns {assignment}. Write each once, as in path=file,label=breed.")
        check_known("role in --columns", [role], ROLES)
        roles[role] = name
    return roles

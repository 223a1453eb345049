"""Manages the private folder that a script's processes and its trials share. It is removed however the study ends."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from suite.system import redact
from suite.values.errors import InputError
from suite.values.spec import Json

VARIABLE = "SUITE_STUDY_FOLDER"
TRAINING_MARK = "training"  # a file that ends the script's start-up, and holds the path of its Python
_WITHHELD = "withheld.json"


def current() -> Path | None:
    """Return the folder, or None in a process that is no part of a script's study."""
    return Path(os.environ[VARIABLE]) if VARIABLE in os.environ else None


def mark_training() -> None:
    with suppress(FileExistsError), open(Path(os.environ[VARIABLE], TRAINING_MARK), "x") as mark:
        mark.write(sys.executable)


@contextmanager
def host_address(folder: Path | None) -> Iterator[str]:
    """Give the address at which a fork of the script waits. Its real path may be too long for a socket."""
    descriptor = os.open(str(folder), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/host"
    finally:
        os.close(descriptor)


def withhold(surroundings: Json) -> Json:
    """Mask whatever may be secret among a script's variables and arguments, and keep them whole in this folder."""
    if (folder := current()) is None:
        return surroundings
    variables, arguments = surroundings["variables"], surroundings["arguments"]
    (folder / _WITHHELD).touch(0o600)
    (folder / _WITHHELD).write_text(json.dumps({"variables": variables, "arguments": arguments}))
    masked = {name: value if redact.is_harmless(name, value) else redact.MASK for name, value in variables.items()}
    return surroundings | {"variables": masked, "arguments": redact.command(arguments)}


def complete(surroundings: Json) -> Json:
    """Undo `withhold`. A resumed study has another folder, and takes those variables from its own environment."""
    surroundings = surroundings | _withheld(current())
    masked = [name for name, value in surroundings["variables"].items() if value == redact.MASK]
    if missing := [name for name in masked if name not in os.environ]:
        raise InputError(
            f"The script had set {', '.join(missing)}, which may be secret and so was not stored. "
            "Set that in the environment, and resume again."
        )
    return surroundings | {"variables": surroundings["variables"] | {name: os.environ[name] for name in masked}}


def secrets(folder: Path | None) -> list[str]:
    """List those of the withheld values that are known to be secret."""
    withheld = _withheld(folder)
    assignments = [f"{name}={value}" for name, value in withheld.get("variables", {}).items()]
    found = redact.secrets_in([*withheld.get("arguments", []), *assignments])
    return [secret for secret in found if len(secret) >= redact.SHORTEST]


def _withheld(folder: Path | None) -> Json:
    return json.loads((folder / _WITHHELD).read_text()) if folder and (folder / _WITHHELD).exists() else {}

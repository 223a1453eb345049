"""Notes the files and folders that the script creates, so that the logs of a run that never was can be removed."""

import os
import sys
from contextlib import suppress
from typing import Any

FOLDER_VARIABLE = "SUITE_CAPTURE_FOLDER"
LOG = "created"


def watch() -> None:
    log = os.open(os.path.join(os.environ[FOLDER_VARIABLE], LOG), os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        creates = event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT)
        if creates and not isinstance(arguments[0], int) and not os.path.lexists(arguments[0]):
            with suppress(OSError):
                os.write(log, os.fsencode(os.path.abspath(arguments[0])) + b"\0")

    sys.addaudithook(note)


def tidy(folder: str, log_folders: list[str]) -> list[str]:
    """Removes new logs and new empty folders. Gives the other new files: they may be a download that the data needs."""
    with open(os.path.join(folder, LOG), "rb") as log:
        created = dict.fromkeys(map(os.fsdecode, filter(None, log.read().split(b"\0"))))
    new_logs = tuple(f"{path}{os.sep}" for path in map(os.path.abspath, log_folders) if path in created)
    kept = []
    for path in sorted(created, reverse=True):
        with suppress(OSError):
            if os.path.isdir(path):
                os.rmdir(path)
            elif path.startswith(new_logs) or os.path.basename(path).startswith("events.out.tfevents."):
                os.remove(path)
            elif os.path.isfile(path) and not path.startswith(folder):
                kept.append(path)
    return kept

"""Sees that the script is about to save a checkpoint, which could replace one that took days to train."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

_CHECKPOINT = re.compile(r"(?i)ckpt|checkpoint|\.(pt|pth|pkl|pickle|npz|bin|safetensors|onnx|joblib|h5)\b")


def watch(saves: Callable[[], None]) -> None:
    """Calls `saves` before such a file or folder is written, renamed or removed through Python."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if _changes_a_checkpoint(event, arguments):
            saves()

    sys.addaudithook(note)


def _changes_a_checkpoint(event: str, arguments: tuple[Any, ...]) -> bool:
    if event == "import":
        return arguments[0] == "safetensors.torch"  # it writes from native code
    if event == "open":
        changes = bool(arguments[2] & (os.O_TRUNC | os.O_EXCL))
    else:
        changes = event in ("os.mkdir", "os.remove", "os.rename", "shutil.rmtree")
    if not changes or isinstance(arguments[0], int):
        return False
    return _CHECKPOINT.search(os.path.basename(os.fsdecode(arguments[0]))) is not None

"""Life under `mlflow run`."""

import os
import signal
import threading
import time

import psutil

from suite.system.redact import holds_password, secrets_in
from suite.values.notices import Notice, notice
from suite.values.options import Options


def adopt() -> None:
    """Work in the caller's folder, and end with the launcher. Does nothing when there is none.

    The launcher runs us in the project's folder, for a git URL a temporary one, where the user's
    relative paths mean nothing. And when it is killed it leaves us running.
    """
    launcher = _find() if "MLFLOW_RUN_ID" in os.environ else None
    if launcher:
        os.chdir(launcher.cwd())
        threading.Thread(target=_end_with, args=(launcher,), daemon=True).start()


def _find() -> psutil.Process | None:
    try:
        for ancestor in psutil.Process().parents()[:3]:
            words = [os.path.basename(word) for word in ancestor.cmdline()]
            if ("mlflow", "run") in zip(words, words[1:], strict=False):
                return ancestor
    except psutil.Error:
        pass
    return None


def _end_with(launcher: psutil.Process) -> None:
    try:
        while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    except psutil.NoSuchProcess:
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def logged_secrets(options: Options) -> list[Notice]:
    """The launcher logs its parameters before we start, so all that is left is to say so."""
    given = {name: getattr(options, name) for name in ("study_storage", "data", "step", "recipe", "val_recipe")}
    exposed = [name for name, text in given.items() if isinstance(text, str) and holds_password(text)]
    exposed += ["script"] if secrets_in(options.script) else []
    return [notice("secret-logged", option=name) for name in exposed if "MLFLOW_RUN_ID" in os.environ]

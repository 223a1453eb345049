"""Keeps libraries from making connections that the user did not ask for."""

import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path

_SWITCHES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "BUGGER_OFF": "true",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
}
_SERVER = re.compile(r"(?!sqlite|file:)[\w+.-]+:|databricks")
_allowed_hosts = ["127.0.0.1", "localhost"]
_python_is_refused = False


def disable_telemetry() -> None:
    """Switch telemetry off for good, which is only for a process of our own."""
    os.environ |= missing_switches()


def without_telemetry() -> AbstractContextManager[None]:
    """Switch telemetry off around an import in the user's process, which is when these libraries read their switch."""
    return variables(missing_switches())


def missing_switches() -> dict[str, str]:
    return {name: value for name, value in _SWITCHES.items() if name not in os.environ}


def tracker_switches(environment: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Return the variables that keep a script's experiment trackers from reaching a server."""
    addresses = {name: environment.get(name, "") for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")}
    remote = [name for name, address in addresses.items() if _SERVER.match(address)]
    return _TRACKERS_OFF | dict.fromkeys(remote, f"sqlite:///{scratch}/mlflow.db")


@contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set these environment variables, or unset them for None, and put them back afterwards."""

    def assign(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    assign(values)
    try:
        yield
    finally:
        assign(before)


def allow_host(host: str) -> None:
    """Exempt the host of the user's own data from `refuse_web_requests`."""
    if host not in _allowed_hosts:
        _allowed_hosts.append(host)
        refuse_web_requests(from_python=_python_is_refused)


def refuse_web_requests(*, from_python: bool) -> None:
    """Point this process's proxy at a closed port, for libraries that call out and have no switch.

    Without `from_python` only native code is affected: `os.environ` stays as it is, so the
    loggers of a training script keep working.
    """
    global _python_is_refused
    _python_is_refused |= from_python
    if from_python:
        disable_telemetry()
    theirs = f"{os.environ.get('no_proxy', '')},{os.environ.get('NO_PROXY', '')}".split(",")
    exempt = ",".join(host for host in dict.fromkeys([*theirs, *_allowed_hosts]) if host not in ("", "*"))
    proxy = f"http://127.0.0.1:{_refusing_port().getsockname()[1]}"
    assign = os.environ.__setitem__ if from_python else os.putenv
    for name, value in (("https_proxy", proxy), ("http_proxy", proxy), ("no_proxy", exempt)):
        assign(name, value)
        assign(name.upper(), value)


@cache
def _refusing_port() -> socket.socket:
    # Bound but not listening: connections are refused, and nobody else can take the port.
    port = socket.socket()
    port.bind(("127.0.0.1", 0))
    return port

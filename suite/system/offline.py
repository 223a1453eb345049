"""Keeps libraries from making connections that the user did not ask for."""

import os
import socket
from functools import cache

_SWITCHES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "BUGGER_OFF": "true",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def disable_telemetry() -> None:
    for name, value in _SWITCHES.items():
        os.environ.setdefault(name, value)


def allow_host(host: str) -> None:
    """Lets requests for the user's own data past the closed door of `refuse_web_requests`."""
    if _refusing_port.cache_info().currsize:
        _exempt(host)


@cache
def _refusing_port() -> socket.socket:
    # Bound but not listening: connections are refused, and nobody else can take the port.
    port = socket.socket()
    port.bind(("127.0.0.1", 0))
    return port


def refuse_web_requests(*, from_python: bool) -> None:
    """Point this process's proxy at a closed door, for libraries that call out and have no switch.

    Without `from_python` only native code is affected (`os.environ` gets no proxy), so the
    loggers of a training script keep working.
    """
    disable_telemetry()
    proxy = f"http://127.0.0.1:{_refusing_port().getsockname()[1]}"
    assign = os.environ.__setitem__ if from_python else os.putenv
    for name in ("https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY"):
        assign(name, proxy)
    _exempt("127.0.0.1", "localhost")


def _exempt(*hosts: str) -> None:
    listed = [host for host in os.environ.get("no_proxy", "").split(",") if host not in ("", "*")]
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(dict.fromkeys([*listed, *hosts]))

"""Serves a lean MLflow UI on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable

from suite.system import offline
from suite.system.redact import redact
from suite.tracking import client, history, runs
from suite.tracking.journal import Journal
from suite.tracking.recorder import upload_pending
from suite.values.errors import InputError

PORT = 5000


def server_for(uri: str, port: int = PORT) -> str:
    return redact(uri) if uri.startswith("http") else f"http://127.0.0.1:{port}"


def serve(run_id: str | None, port: int, announce: Callable[[str], None]) -> None:
    """Announce the leaderboard's link once it opens, and serve it until interrupted."""
    uri = client.tracking_uri()
    parent = None
    if not client.is_empty(uri):
        connection = history.reach(uri)
        upload_pending(connection, uri)
        journal = Journal.find(run_id or "")
        parent = history.study_run(connection, journal.run_id if journal else run_id)
    if parent is None:
        raise InputError(
            f"There is no study {run_id + ' ' if run_id else ''}in {redact(uri)}. "
            "Run `suite tune` first, or set MLFLOW_TRACKING_URI."
        )
    link = runs.link(server_for(uri, port), parent.info.experiment_id, parent.info.run_id)
    if uri.startswith("http"):
        return announce(link)
    if _is_open(port):
        raise InputError(f"Port {port} is in use. If that is this UI, open {link}; otherwise choose another --port.")
    offline.disable_telemetry()
    # By default the UI starts 16 processes, enough to spoil a measurement.
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    command = [sys.executable, "-m", "mlflow", "ui", "--workers", "1", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--uvicorn-opts", "--log-level warning"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True) as server:
        try:
            while server.poll() is None and not _is_open(port):
                time.sleep(0.2)
            if server.poll() is not None:
                raise InputError("The MLflow UI did not start, for the reason printed above.")
            announce(link)
            server.wait()
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGTERM)


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

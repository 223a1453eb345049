"""Commands run in a network namespace of their own, so that an attempt to call out is seen and goes nowhere."""

import json
import os
import re
import subprocess
import sys

import pytest

from suite.catalog.libraries import LIBRARIES

import generate
from helpers import SUITE

pytestmark = pytest.mark.full

GUARDS = ("MLFLOW_", "HF_", "LITDATA_", "BUGGER_", "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
SANDBOX = [
    "unshare",
    "--map-root-user",
    "--net",
    "strace",
    "-f",
    "--seccomp-bpf",
    "-e",
    "trace=connect,sendto,sendmmsg",
]


def calls_out(command, folder):
    """The addresses that it tried, name servers among them. The suite gets no guard from us."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(GUARDS)}
    traced = [*SANDBOX, "-o", folder / "calls", *command]
    done = subprocess.run(traced, env=environment, cwd=folder, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    found = re.findall(r'sin6?_port=htons\((\d+)\).*?"([0-9a-f.:]+)"', (folder / "calls").read_text())
    return {(address, port) for port, address in found if address not in ("127.0.0.1", "::1") or port == "53"}


def test_an_attempt_would_be_seen(tmp_path):
    script = "import socket; socket.socket().connect_ex(('127.0.0.2', 9))"
    assert calls_out([sys.executable, "-c", script], tmp_path) == {("127.0.0.2", "9")}


def test_a_default_run_makes_no_outside_connection(tmp_path):
    assert calls_out([*SUITE, "tune", "--budget", "30s"], tmp_path) == set()


def test_check_passes_for_every_library_on_a_wild_folder_and_none_calls_out(tmp_path):
    data = generate.as_found_in_the_wild(tmp_path / "data")
    assert calls_out([*SUITE, "check", "--data", data, "--json", "result.json"], tmp_path) == set()
    result = json.loads((tmp_path / "result.json").read_text())
    delivered = {trial["library"]: (trial["status"], trial["metrics"]["epoch_samples"]) for trial in result["trials"]}
    assert delivered == dict.fromkeys(LIBRARIES, ("ok", 101))
    assert {os.path.basename(file["path"]) for file in result["dataset"]["skipped"]} == generate.BROKEN.keys()

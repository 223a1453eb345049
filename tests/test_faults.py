"""Studies that are interrupted, killed, or cut off from MLflow."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from suite.journal import Journal
from suite.tracking import client

from helpers import SUITE, alive, study, wait_until

pytestmark = pytest.mark.full


def start_tuning(images, tmp_path, trials):
    """A running study that has finished this many trials, and its journal."""
    known = {journal.folder for journal in Journal.all()}
    arguments = [
        "tune",
        "--data",
        images,
        "--libraries",
        "torch",
        "--budget",
        "10m",
        "--json",
        tmp_path / "result.json",
    ]
    process = psutil.Popen([*SUITE, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: any(j.folder not in known and len(j.trials()) >= trials for j in Journal.all()))
        wait_until(lambda: len(process.children(recursive=True)) >= 5)  # in the middle of the next
    except BaseException:
        process.kill()
        raise
    return process, next(journal for journal in Journal.all() if journal.folder not in known)


def test_ctrl_c_ends_with_the_best_so_far(images, tmp_path):
    process, journal = start_tuning(images, tmp_path, trials=2)
    family = process.children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["best"]["status"] == "ok"
    assert "interrupted" in {warning["code"] for warning in result["warnings"]}
    assert client.connect(client.tracking_uri()).get_run(journal.run_id).info.status == "KILLED"
    wait_until(lambda: not alive(family), 10)


def test_kill_9_leaves_nothing_behind_and_the_study_resumes(images, tmp_path):
    shared = set(Path("/dev/shm").glob("*"))
    process, journal = start_tuning(images, tmp_path, trials=1)
    family = process.children(recursive=True)
    process.kill()
    process.wait()
    wait_until(lambda: not alive(family), 10)
    assert set(Path("/dev/shm").glob("*")) <= shared
    kept = [trial.samples_per_s for trial in journal.trials()]

    result = study(tmp_path, "tune", "--resume", journal.run_id, "--budget", "25s")
    assert result["run_id"] == journal.run_id
    assert [trial["samples_per_s"] for trial in result["trials"][: len(kept)]] == kept
    searched = [json.dumps(t["settings"]) for t in result["trials"] if t["phase"] != "confirm" and not t["disturbed"]]
    assert len(set(searched)) == len(searched)
    mlflow = client.connect(client.tracking_uri())
    children = mlflow.search_runs([journal.header["experiment_id"]], f"tags.mlflow.parentRunId = '{journal.run_id}'")
    assert len(children) == len(result["trials"])
    assert "search" in {trial["phase"] for trial in result["trials"]}
    assert "RUNNING" not in {run.info.status for run in [*children, mlflow.get_run(journal.run_id)]}


def test_a_dead_tracking_server_loses_nothing_and_leaks_no_password(images, tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        environment = os.environ | {"MLFLOW_TRACKING_URI": f"http://me:hunter2@127.0.0.1:{refusing.getsockname()[1]}"}
        result = study(tmp_path, "bench", "--data", images, "--libraries", "torch", "--repeats", 1, env=environment)
    assert result["best"]["samples_per_s"] > 0
    assert "tracking-pending" in {warning["code"] for warning in result["warnings"]}
    journal = Journal.find(result["run_id"])
    assert journal.header["pending"] and len(journal.trials()) == len(result["trials"])
    assert "hunter2" not in json.dumps([result, journal.header])

"""Studies that are interrupted, killed, or cut off from MLflow."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from suite.system import cache
from suite.tracking import client
from suite.tracking.journal import Journal

import generate
import servers
from helpers import PLUGINS, PROJECT, SUITE, SUITE_IGNORING_LOAD, alive, children, study, wait_until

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
        "3m",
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


@pytest.mark.alone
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
    assert "search" in {trial["phase"] for trial in result["trials"]}
    assert_mlflow_has_just(result, journal)


def test_a_study_killed_at_five_random_points_loses_and_doubles_nothing(tmp_path):
    """Each kill comes a seeded time after a seeded line of progress. The second falls in a conversion."""
    data, rng = generate.class_folders(tmp_path / "data", 300), random.Random(7)
    shared, known = set(Path("/dev/shm").glob("*")), {journal.folder for journal in Journal.all()}
    arguments = ["--data", data, "--libraries", f"torch,{PLUGINS}/faulty.py:ConvertsSlowly", "--repeats", "4"]
    kept = {}
    for cue in ["Run ", "Converting", *rng.choices(["Run ", " bench   "], k=3)]:
        process = psutil.Popen([*SUITE_IGNORING_LOAD, "bench", *arguments], stderr=subprocess.PIPE, text=True)
        assert any(cue in line for line in process.stderr)
        time.sleep(rng.uniform(0, 0.4))
        family = process.children(recursive=True)
        process.kill()
        process.communicate()
        wait_until(lambda family=family: not alive(family), 10)
        assert cue != "Converting" or any((cache.root() / "converted").glob("*.partial"))
        (journal,) = (journal for journal in Journal.all() if journal.folder not in known)
        now = {trial.number: trial.samples_per_s for trial in journal.trials()}
        assert kept.items() <= now.items()
        kept, arguments = now, ["--resume", journal.run_id]
    result = study(tmp_path, "bench", *arguments)
    left = set(Path("/dev/shm").glob("*")) - shared
    wait_until(lambda: not any(file.exists() for file in left))  # those of a test beside this one go
    assert kept.items() <= {trial["number"]: trial["samples_per_s"] for trial in result["trials"]}.items()
    assert [row["repeats"] for row in result["leaderboard"]] == [4, 4]
    assert_mlflow_has_just(result, journal)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_study_ends_with_its_launcher(images, tmp_path, number):
    known = {journal.folder for journal in Journal.all()}
    command = [sys.executable, "-m", "mlflow", "run", PROJECT, "--env-manager", "local", "-P", f"data={images}"]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with servers.running([*command, "-P", "libraries=torch"], tmp_path / "log", env=environment) as launcher:
        wait_until(lambda: any(journal.folder not in known and journal.trials() for journal in Journal.all()))
        family = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(number)
        wait_until(lambda: not alive(family), 30)
    (journal,) = (journal for journal in Journal.all() if journal.folder not in known)
    assert_mlflow_has_just(json.loads(journal.result_file.read_text()), journal)


def test_two_studies_at_once_take_turns(tmp_path):
    data = generate.class_folders(tmp_path / "data", 100)
    command = [*SUITE_IGNORING_LOAD, "bench", "--data", data, "--libraries", "webdataset", "--repeats", "1", "--json"]
    studies = [subprocess.Popen([*command, tmp_path / f"{number}.json"]) for number in range(2)]
    assert [process.wait(200) for process in studies] == [0, 0]
    trials = [trial for number in range(2) for trial in json.loads((tmp_path / f"{number}.json").read_text())["trials"]]
    trials.sort(key=lambda trial: trial["started"])
    assert all(one["started"] + one["seconds"] <= other["started"] for one, other in pairwise(trials))


@pytest.mark.alone
def test_a_machine_with_little_of_everything(images, tmp_path):
    """64 MB of shared memory, one core and 256 open files, all at once."""
    limits = (
        f"mount -t tmpfs -o size=64m none /dev/shm && ulimit -n 256 && exec taskset -c {min(os.sched_getaffinity(0))}"
    )
    command = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        f'{limits} "$@"',
        "-",
        *SUITE,
        "tune",
        "--data",
        images,
    ]
    done = subprocess.run([*command, "--libraries", "torch", "--budget", "35s", "--json", tmp_path / "result.json"])
    result = json.loads((tmp_path / "result.json").read_text())
    assert (done.returncode, result["machine"]["cpus"], result["machine"]["open_files"]) == (0, 1, 256)
    assert not [trial["reason"] for trial in result["trials"] if trial["status"] in ("failed", "invalid")]
    assert "shared-memory" in {warning["code"] for warning in result["warnings"]}


def test_a_disk_that_fills_during_conversion(images, tmp_path):
    script = f'mount -t tmpfs -o size=600k none {tmp_path} && "$@"; status=$?; ls {tmp_path}; exit $status'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-", *SUITE, "check", "--data", images]
    done = subprocess.run([*command, "--libraries", "webdataset", "--store", tmp_path], capture_output=True, text=True)
    assert (done.returncode, f"{tmp_path} is full" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert all(name.endswith(".lock") for name in done.stdout.split())


def assert_mlflow_has_just(result, journal):
    mlflow = client.connect(client.tracking_uri())
    trials, summaries = (children(mlflow, journal.run_id, kind) for kind in ("trial", "summary"))
    assert len(summaries) == len(result["leaderboard"])
    assert sorted(child.info.run_id for child in trials) == sorted(trial["run_id"] for trial in result["trials"])
    assert "RUNNING" not in {run.info.status for run in [*trials, *summaries, mlflow.get_run(journal.run_id)]}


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

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

PROJECT = Path(__file__).parents[1]
PLUGINS = PROJECT / "tests" / "plugins"
EXAMPLES = PROJECT / "docs" / "examples"
SUITE = [sys.executable, "-m", "suite"]
# A study repeats trials and withholds figures when other processes are busy, as the test beside it is.
# That would make results hang on the machine. study/test_other_load.py tests it.
SUITE_IGNORING_LOAD = [
    sys.executable,
    "-c",
    "import math, suite.cli; from suite.study import policy; policy.OTHER_LOAD = math.inf; suite.cli.main()",
]


def run_suite(*arguments, status=0, program=SUITE, **options):
    done = subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def study(folder, command, *arguments, status=0, **options):
    """The result of a command, with what it printed under "printed"."""
    arguments = [command, "--json", folder / "result.json", *arguments]
    done = run_suite(*arguments, status=status, program=SUITE_IGNORING_LOAD, **options)
    return json.loads((folder / "result.json").read_text()) | {"printed": done.stdout + done.stderr}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


@contextmanager
def busy_processes(count):
    rivals = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


def alive(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(running, processes))


def children(mlflow, run_id, kind):
    conditions = f"tags.mlflow.parentRunId = '{run_id}' AND tags.`suite.kind` = '{kind}'"
    return mlflow.search_runs([mlflow.get_run(run_id).info.experiment_id], conditions)

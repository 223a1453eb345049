import json
import signal
import subprocess
from pathlib import Path

import pytest

from suite.commands.options import parse
from suite.paper.plan import experiments
from suite.tracking.journal import Journal

from helpers import SUITE, study, wait_until

DATA = {"random": "random", "cifar10": "cifar10", "coco": "coco"}


def test_the_full_scale_is_the_studys_grid():
    plan = {own.name: parse(**own.options) for own in experiments(DATA, ["torch"], None, full=True)}
    assert len(plan) == 3 * 3 * 2
    assert all(len(own.points(3)) == 9 for own in experiments(DATA, ["torch"], "s3://bucket", full=True))
    assert {tuple(options.set["num_workers"]) for options in plan.values()} == {("0", "1", "2")}
    assert plan["coco ranks with model"].set["batch_size"] == ["1", "2", "4"]
    assert (plan["coco ranks with model"].ranks, plan["coco ranks with model"].step) == (2, "fasterrcnn")
    assert (plan["cifar10 filter"].classes, plan["cifar10 filter"].set["batch_size"]) == (
        ["dog", "truck"],
        ["16", "64", "128"],
    )


@pytest.mark.full
@pytest.mark.alone
def test_states_its_duration_and_resumes(tmp_path):
    def parts():
        return [own for own in Journal.all() if "suite.paper" in own.header["tags"]]

    command = [*SUITE, "paper", "--libraries", "torch", "--json", tmp_path / "first.json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        assert "Expected duration" in process.stderr.readline()
        wait_until(lambda: sum(len(own.trials()) for own in parts()) >= 3, 200)
        process.send_signal(signal.SIGINT)
        process.communicate()
    first = json.loads((tmp_path / "first.json").read_text())
    assert process.returncode == 130

    result = study(tmp_path, "paper", "--resume", first["run_id"], "--budget", "50s")
    assert result["run_id"] == first["run_id"]
    assert [t["run_id"] for t in result["trials"][:3]] == [t["run_id"] for t in first["trials"][:3]]
    grid = {
        (row["settings"]["num_workers"], row["settings"]["batch_size"])
        for row in result["experiments"][0]["leaderboard"]
    }
    assert grid == {(0, 64), (1, 64), (2, 16), (2, 64), (2, 128)}
    assert any("the study's estimator gives" in line for line in result["findings"])
    assert "samples, batch_size 64" in Path(result["report"]).read_text()

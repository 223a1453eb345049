"""A small form of scripts/bench_frameworks.py: the real packages, unedited, against their own plain runs."""

import pytest

from suite.tracking import history

from bench_frameworks import FRAMEWORKS, Place
from helpers import SUITE_IGNORING_LOAD
from script_results import stored

pytestmark = pytest.mark.full


@pytest.mark.parametrize(("name", "workers"), [("ultralytics", 0), ("timm", 2)])
def test_a_framework_is_tuned_and_trains_to_the_same_losses(tmp_path, home, name, workers):
    (work := tmp_path / "work").mkdir()
    place = Place.of(FRAMEWORKS[name], home / "frameworks", work, samples=64)
    options = [
        "--libraries",
        "torch",
        "--set",
        f"cache=true num_workers={workers}",
        "--budget",
        "1s",
        "--json",
        "r.json",
    ]
    place.call([*SUITE_IGNORING_LOAD, "tune", *options, "--", *place.script.command(place)])
    result = history.read(work / "r.json")
    assert all(trial.status == "ok" for trial in result.trials) and result.script.training.batches == 4
    assert any(hot.steps for hot in result.diagnosis.hottest)
    # Whether it has won depends on the machine.
    result.best = next(row for row in result.leaderboard if row.settings["cache"])
    stored(result, work / "result.json")
    tuned = place.run(tuned=True)
    assert tuned.losses == place.run(workers).losses and "cached" in tuned.said
    assert "Warning" not in tuned.said.partition("suite run")[2] and "training waited for batches" in tuned.said

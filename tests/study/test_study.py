"""One real `mlflow run .`, and all that can be done with its result."""

import json
import os
import shutil
import socket
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import suite
from suite.tracking import client

import browsing
import generate
from helpers import EXAMPLES, PLUGINS, PROJECT, SUITE, children, run_suite, study

pytestmark = pytest.mark.alone

HOSTILE = "<img src=x onerror=alert(1)> [bold] it's"


@pytest.fixture(scope="module")
def data(home):
    return generate.class_folders(home / HOSTILE, 400)


@pytest.fixture(scope="module")
def libraries(request):
    """The plain run takes one, which halves the budget."""
    return ["torch", "deeplake", "webdataset"] if request.config.getoption("--all") else ["torch"]


@pytest.fixture(scope="module")
def result(home, data, libraries):
    budget = "70s" if len(libraries) > 1 else "35s"
    parameters = [f"data={data.name}", f"libraries={','.join(libraries)}", f"budget={budget}", "json=tuned.json"]
    command = [sys.executable, "-m", "mlflow", "run", PROJECT, "--env-manager", "local"]
    command += [
        word for parameter in [*parameters, "set=prefetch=1,2,4 batch_size=16,32"] for word in ("-P", parameter)
    ]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads((home / "tuned.json").read_text()) | {"printed": done.stdout}


@pytest.fixture(scope="module")
def mlflow():
    return client.connect(client.tracking_uri())


def test_the_result_has_the_promised_fields(result, libraries):
    assert result["format"] == 1 and result["machine"]["cpus"] >= 1
    assert (result["dataset"]["samples"], result["dataset"]["classes"], result["dataset"]["skipped"]) == (400, 4, [])
    assert {trial["library"] for trial in result["trials"] if trial["status"] == "ok"} == set(libraries)
    for trial in [result["best"], result["baseline"], *result["trials"]]:
        assert trial.keys() >= {"run_id", "library", "settings", "status", "reason", "samples_per_s", "ci95"}
        assert trial["settings"]["batch_size"] in (16, 32)


@pytest.mark.full  # on a busy machine, the shorter budget leaves no time for repeats
@pytest.mark.parametrize("key", ["best", "baseline"])
def test_figures_come_from_the_confirming_repeats_alone(result, key):
    row = result[key]
    own = [t for t in result["trials"] if (t["library"], t["settings"]) == (row["library"], row["settings"])]
    assert row["rates"] == [t["samples_per_s"] for t in own if t["phase"] == "confirm" and not t["disturbed"]]
    assert row["ci95"][0] < row["samples_per_s"] < row["ci95"][1]


def test_the_terminal_has_the_answer(result):
    assert all(text in result["printed"] for text in (result["verdict"], result["link"], "suite.load(", HOSTILE))


def test_every_trial_is_a_child_run_with_traces(result, mlflow, libraries):
    parent = mlflow.get_run(result["run_id"])
    assert parent.info.status == "FINISHED"
    assert {file.path for file in mlflow.list_artifacts(result["run_id"])} >= {
        "result.json",
        "report.html",
        "optuna.db",
    }
    assert {child.info.run_id for child in children(mlflow, result["run_id"], "trial")} == {
        trial["run_id"] for trial in result["trials"]
    }
    run = mlflow.get_run(result["baseline"]["run_id"])
    assert run.data.metrics.keys() >= {
        *("samples_per_s", "mb_per_s", "construction_s", "first_batch_s", "cpu_s_per_1000", "peak_memory_mb"),
        *(
            "batch_wait_ms",
            "batch_wait_p50_ms",
            "batch_wait_p99_ms",
            "system/memory_pss_megabytes",
            "system/open_files",
        ),
    }
    assert run.data.params["decoder"] == "pillow"
    for name in libraries:
        assert run.data.tags[f"version.{name}"] == metadata.version(name)
    assert len(mlflow.get_metric_history(run.info.run_id, "system/cpu_utilization_percentage")) >= 2


def test_the_studys_run_holds_the_whole_answer(result, mlflow):
    run_id, run = result["run_id"], mlflow.get_run(result["run_id"])
    assert run.info.run_name.endswith(f"/s {run_id[:6]}")
    assert [dataset.dataset.name for dataset in run.inputs.dataset_inputs] == [HOSTILE]
    assert run.data.tags["mlflow.source.type"] == "PROJECT" and run.data.tags["mlflow.user"]
    ranking = mlflow.load_table(run.info.experiment_id, "ranking.json", [run_id])
    assert (ranking["role"][0], ranking["library"][0]) == ("winner", result["best"]["library"])
    plots = {Path(file.path).stem for file in mlflow.list_artifacts(run_id, "plots")}
    assert plots == {"ranking", *(effect["knob"] for effect in result["knobs"])}


@pytest.mark.full  # the shorter budget may leave no time for a sweep
def test_each_swept_rate_was_measured_at_that_value(result, mlflow):
    assert {16, 32} <= {trial["settings"]["batch_size"] for trial in result["trials"]}
    for effect in result["knobs"]:
        own = [t for t in result["trials"] if t["phase"] == "sweep" and t["library"] == effect["library"]]
        for value, rate in zip(effect["values"], effect["rates"], strict=True):
            alike = [t for t in own if t["settings"].items() <= (effect["settings"] | {effect["knob"]: value}).items()]
            rates = [rate for t in alike or own for rate in t["round_rates"] or [t["samples_per_s"]]]
            assert min(rates) <= rate <= max(rates)
    files = {file.path for file in mlflow.list_artifacts(result["run_id"])}
    assert ("sweeps.json" in files) == bool(result["knobs"])


def test_a_memory_trace_agrees_with_its_peak(result):
    for trial in (trial for trial in result["trials"] if trial["traces"]):
        memory = trial["traces"]["memory_pss_megabytes"]
        assert max(memory) == trial["metrics"]["peak_memory_mb"] and min(memory) > 0


def test_the_study_joins_our_experiment_and_the_launchers_run_still_has_the_result(result, mlflow):
    parent = mlflow.get_run(result["run_id"])
    assert mlflow.get_experiment(parent.info.experiment_id).name == "dataloader-suite"
    launched = next(
        run for run in mlflow.search_runs(["0"]) if result["run_id"] in run.data.tags["mlflow.note.content"]
    )
    assert "result.json" in {file.path for file in mlflow.list_artifacts(launched.info.run_id)}
    assert suite.load(launched.info.run_id).settings == result["best"]["settings"]


def test_each_ranked_setting_has_a_summary_run_of_its_own_name(result, mlflow):
    summaries = sorted(children(mlflow, result["run_id"], "summary"), key=lambda run: run.data.metrics["standing"])
    assert len({run.info.run_name for run in summaries}) == len(result["leaderboard"])
    assert summaries[0].info.run_name.startswith("★") and summaries[0].data.tags["role"] == "winner"
    assert f"{summaries[0].data.metrics['samples_per_s']:,.0f}" in result["verdict"]


def test_names_from_the_data_stay_text_in_the_report(result):
    page = Path(result["report"]).read_text()
    assert "<img src=x" not in page and "&lt;img src=x" in page


@pytest.mark.parametrize("by", ["file", "run id", "short id", "mlflow alone", "object"])
def test_load_gives_the_winner_on_the_whole_dataset(result, home, tmp_path, monkeypatch, by):
    if by == "mlflow alone":
        monkeypatch.setenv("SUITE_CACHE_DIR", str(tmp_path))
    datamodule = suite.load(
        {"file": home / "tuned.json", "object": result, "short id": result["run_id"][:8]}.get(by, result["run_id"])
    )
    assert datamodule.settings == result["best"]["settings"]
    assert sum(len(targets) for _, targets in datamodule.batches("cpu")) == 400


def test_a_result_from_a_newer_release_is_refused(result):
    with pytest.raises(suite.InputError, match="Upgrade"):
        suite.load(result | {"format": 2})


@pytest.mark.full
def test_best_recalls_the_winner_until_the_data_changes(result, data):
    printed = run_suite("best", "--data", data).stdout
    assert result["verdict"] in printed and "stale" not in printed
    extra = shutil.copy(data / "class0/0000.jpg", data / "class0/new.jpg")
    try:
        assert "stale: the data has changed" in run_suite("best", "--data", data).stdout
    finally:
        extra.unlink()


@pytest.mark.full
def test_compare_is_a_regression_gate(result, tmp_path):
    slower = result["best"] | {
        "samples_per_s": result["best"]["samples_per_s"] / 50,
        "rates": [r / 50 for r in result["best"]["rates"]],
    }
    (tmp_path / "slower.json").write_text(json.dumps(result | {"best": slower}))
    same = run_suite("compare", result["run_id"], result["run_id"], "--fail-below", 0.9)
    assert "no significant" in same.stdout and "differ in" not in same.stdout
    other_data = result["dataset"] | {"fingerprint": "x", "content_key": "x"}
    (tmp_path / "other.json").write_text(json.dumps(result | {"dataset": other_data}))
    assert "differ in data" in run_suite("compare", result["run_id"][:8], tmp_path / "other.json").stdout
    run_suite(
        "compare",
        result["run_id"],
        tmp_path / "slower.json",
        "--fail-below",
        0.9,
        "--html",
        tmp_path / "c.html",
        status=1,
    )
    page = (tmp_path / "c.html").read_text()
    assert "<td>slower</td>" in page and f"{result['run_id']} is faster than {tmp_path / 'slower.json'}" in page


@pytest.mark.full
def test_bench_measures_a_grid_and_records_what_fails(images, tmp_path, mlflow):
    libraries = f"torch,{EXAMPLES}/sqlite_loader.py:SqliteLoader,{PLUGINS}/faulty.py:Drops"
    result = study(
        tmp_path,
        "bench",
        "--data",
        images,
        "--libraries",
        libraries,
        "--set",
        "num_workers=0,1",
        "--repeats",
        1,
        "--budget",
        "90s",
    )
    outcomes = {(t["library"].split(":")[-1], t["settings"]["num_workers"], t["status"]) for t in result["trials"]}
    expected = {"torch": "ok", "SqliteLoader": "ok", "Drops": "invalid"}
    assert outcomes == {(library, workers, status) for library, status in expected.items() for workers in (0, 1)}
    invalid = mlflow.get_run(next(trial["run_id"] for trial in result["trials"] if trial["status"] == "invalid"))
    assert (invalid.info.status, "samples_per_s" in invalid.data.metrics) == ("FAILED", False)
    assert "dropped 1" in invalid.data.tags["reason"]


@pytest.mark.full
def test_check_names_every_bad_file_and_fails_a_bad_library(tmp_path):
    data = generate.as_found_in_the_wild(tmp_path / "data")
    libraries = f"{EXAMPLES}/sqlite_loader.py:SqliteLoader,{PLUGINS}/faulty.py:Repeats"
    result = study(tmp_path, "check", "--data", data, "--libraries", libraries, status=1)
    assert [trial["status"] for trial in result["trials"]] == ["ok", "invalid"]
    assert result["dataset"]["samples"] == 101
    assert {Path(file["path"]).name for file in result["dataset"]["skipped"]} == generate.BROKEN.keys()


@pytest.mark.full
def test_the_link_opens_on_the_winner(result, mlflow, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    result = browsing.with_mishaps(mlflow, result["run_id"])
    shots = Path(os.environ.get("SUITE_SCREENSHOTS", tmp_path))
    with subprocess.Popen([*SUITE, "ui", result.run_id, "--port", str(port)], stdout=subprocess.PIPE, text=True) as ui:
        try:
            link = ui.stdout.readline().split()[-1]
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=browsing.OFFLINE)
                page = browser.new_page(viewport={"width": 1280, "height": 800})
                expect.set_options(timeout=60_000)
                browsing.look_at_the_ranking(page, link, mlflow, result, shots)
                browsing.look_at_a_library(page, link, result, shots)
                browsing.look_at_the_winner(page, link, mlflow, result, shots)
                browsing.look_at_the_report(page, link, result, shots)
        finally:
            ui.terminate()

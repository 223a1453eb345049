"""The two promises: what a release stored still opens, and programs written against it still work.

Each archive in releases/ was written by that release, through releases/record.py. Only the public surface is used here.
"""

import inspect
import json
import tarfile
from operator import attrgetter
from pathlib import Path

import cloudpickle
import pytest
import yaml

import suite
from suite.cli import cli

from helpers import PROJECT, run_suite, study

HERE = "/proc/self/cwd"
PHOTOS = ["--data", f"{HERE}/photos", "--recipe", "paper", "--batch-size", "8"]


@pytest.fixture(params=sorted((PROJECT / "tests/releases").glob("*.tar.xz")), ids=attrgetter("name"), autouse=True)
def unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUITE_CACHE_DIR", f"{HERE}/cache")


def read(file):
    return json.loads(Path(file).read_text())


def stored_entries():
    return {file: file.stat().st_mtime_ns for file in Path("cache").glob("*/*/data/*")}


def recorded_settings(file):
    return {name: value for name, value in read(file)["best"]["settings"].items() if name != "allocator"}


def labels(datamodule):
    return sorted(int(label) for _, targets in datamodule.batches() for label in targets)


def missing_fields(released, now, where="result"):
    """Of dictionaries at any depth, and of the first in each list. Which knobs show depends on the winner."""
    if isinstance(released, list) and released and now:
        return missing_fields(released[0], now[0], f"{where}[0]")
    if not isinstance(released, dict) or where.endswith(".settings"):
        return []
    missing = [f"{where}.{name}" for name in released if name not in now]
    for name in released.keys() & now.keys():
        missing += missing_fields(released[name], now[name], f"{where}.{name}")
    return missing


@pytest.mark.parametrize("file", ["tune.json", "plug-in.json"])
def test_a_result_loads(file):
    datamodule = suite.load(file)
    assert datamodule.settings.items() >= recorded_settings(file).items()
    assert (datamodule.classes, labels(datamodule)) == (["class0", "class1", "class2"], sorted([0, 1, 2] * 16))


def test_a_result_for_the_users_own_loader_loads_as_it_was_recorded():
    if not Path("own.json").exists():
        pytest.skip("this release recorded none")
    datamodule = suite.load("own.json")
    loader = datamodule.train_dataloader()
    assert datamodule.settings == recorded_settings("own.json") and loader.num_workers == 3
    assert sorted(index for _, indices in loader for index in indices.tolist()) == list(range(400))


@pytest.mark.full
def test_a_script_runs_with_its_recorded_winner():
    if not Path("script.json").exists():
        pytest.skip("this release recorded none")
    assert run_suite("run", "script.json", "--", "python", "train.py").stdout.split() == ["3"]


def test_an_object_that_was_stored_alone_opens(tmp_path):
    """As version 0.1 wrote it. The archives hold none, as a pickle names the Python that wrote it."""
    (tmp_path / "own.pickle").write_bytes(cloudpickle.dumps(list(range(8))))
    loader = suite.datamodule(f"pickle:{tmp_path}/own.pickle", num_workers=0).train_dataloader()
    assert sorted(next(iter(loader)).tolist()) == list(range(8))


@pytest.mark.full
def test_results_compare():
    ratio = read("plug-in.json")["best"]["samples_per_s"] / read("tune.json")["best"]["samples_per_s"]
    assert f"{ratio:.2f}" in run_suite("compare", "tune.json", "plug-in.json", "--html", "both.html").stdout
    run_suite("compare", "tune.json", "plug-in.json", "--fail-below", 1.1 * ratio, status=1)


def test_manifests_and_converted_data_are_used_as_they_are():
    before = stored_entries()
    for library, settings in (("torch", {"storage": "decoded"}), ("webdataset", {})):
        assert labels(suite.datamodule(f"{HERE}/photos", library, num_workers=0, **settings)) == sorted([0, 1, 2] * 16)
    ((_, targets),) = suite.datamodule(f"{HERE}/coco", "webdataset", num_workers=0).batches()
    assert [target["boxes"][0, [1, 3]].tolist() for target in targets] == [[128, 384]] * 4
    assert stored_entries() == before


@pytest.mark.full
def test_an_interrupted_study_resumes_and_its_plug_in_runs_with_the_same_fields_and_metrics(tmp_path):
    released = read("plug-in.json")
    plug_in = released["best"]["library"]
    now = study(tmp_path, "bench", *PHOTOS, "--libraries", plug_in, "--repeats", 2)
    assert missing_fields(released, now) == []

    (journal,) = (file for file in Path("cache/studies").glob("*/study.json") if not read(file)["run_id"])
    header = read(journal)
    header["tags"]["machine.fingerprint"] = now["machine"]["fingerprint"]  # a study resumes only on its own machine
    journal.write_text(json.dumps(header))
    kept = [read(file)["samples_per_s"] for file in sorted(journal.parent.glob("trials/*.json"))]
    resumed = study(tmp_path, "bench", "--resume", journal.parent.name)
    assert [trial["samples_per_s"] for trial in resumed["trials"][: len(kept)]] == kept
    assert len(resumed["leaderboard"]) == 1 and resumed["best"]["rates"][: len(kept)] == kept
    assert resumed["best"]["repeats"] == 4


@pytest.mark.full
def test_tune_returns_the_same_fields():
    released = read("tune.json")
    now = suite.tune(f"{HERE}/photos", recipe="paper", batch_size=8, libraries=["torch"], budget="25s")
    # These follow the winner: its metrics, whether it converts, and whether its stages can be told apart.
    varying = ("result.best.", "result.leaderboard[0].", "result.by_batch_size[0].", "result.versions.")
    assert [field for field in missing_fields(released, now) if not field.startswith(varying)] == []
    assert now["best"].keys() >= released["baseline"].keys()
    assert json.loads(json.dumps(now)) == now


def test_commands_flags_and_parameters_remain():
    released, entry_points = read("surface.json"), yaml.safe_load((PROJECT / "MLproject").read_text())["entry_points"]
    for name, flags in released["commands"].items():
        assert {option.opts[0] for option in cli.commands[name].params} >= set(flags), name
    for name, parameters in released["entry_points"].items():
        assert entry_points[name]["parameters"].keys() >= set(parameters), name


def test_python_parameters_keep_their_names_and_order():
    for name, released in read("surface.json")["python"].items():
        now = inspect.signature(attrgetter(name)(suite)).parameters
        assert [parameter for parameter in now if parameter in released] == released, name
    assert issubclass(suite.InputError, ValueError)

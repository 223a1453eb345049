"""Damaged, changed and unwritable files: the result survives, or one message says why not."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import warnings
from pathlib import Path

import pytest
from torch.utils.data import Subset

import suite
from suite.catalog.libraries import LIBRARIES
from suite.commands import inventory, studies
from suite.commands.options import parse
from suite.report import html
from suite.report.terminal import Live, console
from suite.runner import environments
from suite.study.measurer import Measurer
from suite.system import cache, references
from suite.tracking import client, history
from suite.user_loader.profiling import workers
from suite.values.options import BENCH

import generate
from helpers import PLUGINS, SUITE, run_suite, study

QUICK = {"libraries": "torch", "repeats": 1, "batch_size": 8, "set": "num_workers=0", "recipe": "eval"}


def epoch(data, store, library, **settings):
    batches = suite.datamodule(data, library, store=store, recipe="eval", num_workers=0, seed=0, **settings).batches()
    return [float(inputs.sum()) for inputs, _ in batches]


def cut_between_members(store):
    (shard,) = store.rglob("*.tar")
    with tarfile.open(shard) as members:
        os.truncate(shard, members.getmembers()[20].offset)


def zero_some_pixels(store):
    (file,) = store.rglob("pixels.bin")
    before = file.stat()
    with open(file, "r+b") as pixels:
        pixels.seek(before.st_size // 2)
        pixels.write(bytes(5000))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def cut_as_format_1(store):
    (marker,) = store.rglob(cache.ENTRY_FILE)
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"has_checksums": False}))
    marker.with_name("suite-checksums.json").unlink()
    cut_between_members(store)


@pytest.mark.parametrize(
    ("library", "settings", "damage"),
    [
        ("webdataset", {}, cut_between_members),
        ("webdataset", {}, cut_as_format_1),
        ("webdataset", {}, lambda store: next(store.rglob(cache.ENTRY_FILE)).write_text("{")),
        ("torch", {"storage": "decoded"}, zero_some_pixels),
    ],
)
def test_a_damaged_conversion_is_built_again(images, tmp_path, library, settings, damage):
    before = epoch(images / "val", tmp_path, library, **settings)
    damage(tmp_path)
    with pytest.warns(UserWarning, match="is damaged .*built again"):
        assert epoch(images / "val", tmp_path, library, **settings) == before


def test_a_large_entry_is_read_in_full_only_where_it_was_touched(tmp_path):
    builds = []

    def build(folder):
        builds.append((folder / "large").write_bytes(b"\1" * 50_000_000))

    folder = cache.entry(str(tmp_path / "a"), "large", 0, build)
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    cache.entry(str(tmp_path / "b"), "large", 0, build)
    assert len(builds) == 1
    with open(folder / "large", "r+b") as file:
        file.seek(1_500_000)
        file.write(b"\0")
    with pytest.warns(UserWarning, match="content of large has changed"):
        cache.entry(str(tmp_path / "a"), "large", 0, build)


@pytest.mark.full
def test_clearing_takes_damaged_entries_and_pickles(tmp_path, monkeypatch):
    monkeypatch.setenv("SUITE_CACHE_DIR", str(tmp_path))
    references.name([1, 2, 3])
    generate.write(cache.root() / "converted/cut" / cache.ENTRY_FILE, b"{")
    generate.write(cache.root() / "converted/odd" / cache.ENTRY_FILE / "folder", b"")
    assert "damaged" in (listed := run_suite("cache").stdout) and "objects" in listed
    run_suite("cache", "--clear")
    assert [file for file in cache.files(tmp_path) if file.suffix != ".lock"] == [cache.root() / cache.MARKER]


def bench(data, **options):
    return studies.run(BENCH, parse(data=data, **QUICK | options), Live(console()))


@pytest.mark.full
def test_a_file_deleted_during_a_study_is_named_and_left_out(tmp_path, monkeypatch):
    data, measure = generate.class_folders(tmp_path, 40), Measurer.measure

    def then_delete(*arguments):
        trial = measure(*arguments)
        (data / "class1/0005.jpg").unlink(missing_ok=True)
        return trial

    monkeypatch.setattr(Measurer, "measure", then_delete)
    result = bench(data, repeats=2)
    assert {trial.status for trial in result.trials} == {"ok"} and result.dataset.samples == 39
    assert any(own.code == "files-changed" and "0005.jpg" in own.message for own in result.warnings)


@pytest.mark.full
def test_ctrl_c_while_the_report_is_written_loses_nothing_and_a_link_stays_one(images, tmp_path, monkeypatch):
    page = html.study_page
    monkeypatch.setattr(html, "study_page", lambda result: signal.raise_signal(signal.SIGINT) or page(result))
    (tmp_path / "latest.json").symlink_to("real.json")
    result = bench(images / "val", json=tmp_path / "latest.json")
    assert result.interrupted and "<html" in Path(result.report).read_text()
    assert (tmp_path / "latest.json").is_symlink() and suite.load(tmp_path / "real.json").classes

    (tmp_path / "real.json").unlink()
    bench(None, resume=result.run_id)
    assert (tmp_path / "real.json").exists()


@pytest.mark.full
def test_odd_names_and_a_json_file_that_cannot_be_written_still_give_the_verdict(tmp_path):
    data = generate.class_folders(tmp_path / os.fsdecode(b"caf\xe9 \x1b[31m"), 16)
    generate.write(data / os.fsdecode(b"\xff\x1b]0;x\x07/broken.jpg"), b"broken")
    done = run_suite("check", "--data", data, "--libraries", "torch,webdataset", "--json", "/dev/full", status=2)
    assert "The audit passed" in done.stdout and "Warning (json-not-written)" in done.stdout
    assert "broken.jpg" in done.stdout and "\x1b" not in done.stdout + done.stderr
    assert "tracking-pending" not in done.stdout and Path("/dev/full").is_char_device()


@pytest.mark.full
def test_loading_says_that_the_data_has_changed_and_takes_another_store(tmp_path):
    data = generate.class_folders(tmp_path / "data", 16)
    bench(data, json=tmp_path / "result.json", libraries="webdataset")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The data")
        moved = suite.load(tmp_path / "result.json", shutil.copytree(data, tmp_path / "copy"), store=tmp_path / "store")
    assert moved.converted("train").startswith(str(tmp_path / "store"))
    (data / "class0/0000.jpg").unlink()
    with pytest.warns(UserWarning, match="has changed since the study"):
        suite.load(tmp_path / "result.json")


def on_a_disk_of_its_own(folder, options, *arguments, **environment):
    """In a mount namespace, which needs no privileges."""
    script = f'mount -t tmpfs -o {options} none "$0" && cd "$0" && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder, *SUITE, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=200)
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stderr


@pytest.mark.full
def test_a_read_only_folder_is_refused(images, tmp_path):
    said = on_a_disk_of_its_own(tmp_path, "ro", "tune", "--data", images, MLFLOW_TRACKING_URI="")
    assert "Cannot write MLflow's database" in said


@pytest.mark.full
@pytest.mark.parametrize("size", ["4k", "200k"])
def test_a_full_cache_disk_says_so(images, tmp_path, size):
    arguments = ["bench", "--data", images, "--libraries", "webdataset"]
    assert "is full" in on_a_disk_of_its_own(tmp_path, f"size={size}", *arguments, SUITE_CACHE_DIR=str(tmp_path))


def test_what_workers_copy_is_projected():
    import numpy as np

    dataset = references.resolve(f"{PLUGINS}/planted.py:Captions")(100_000)
    assert workers.copied_bytes(Subset(dataset, range(9))) == pytest.approx(
        sum(map(sys.getsizeof, dataset.texts)), 0.02
    )
    dataset.texts = np.array(dataset.texts)
    assert workers.copied_bytes(dataset) == 0


@pytest.mark.full
def test_a_long_list_in_a_dataset_is_warned_of(tmp_path):
    arguments = ["--libraries", "torch", "--repeats", 1, "--set", "num_workers=2"]
    result = study(tmp_path, "bench", "--data", f"{PLUGINS}/planted.py:Captions", *arguments)
    (message,) = (own["message"] for own in result["warnings"] if own["code"] == "memory-growth")
    assert "With 2 workers, memory will grow by about 3" in message


def test_on_python_3_14_deep_lake_is_missing_for_a_reason(monkeypatch):
    monkeypatch.setattr(environments, "is_here", lambda library: library.name != "deeplake")
    monkeypatch.setattr(sys, "version_info", (3, 14, 0))
    assert ["deeplake", "it has no build for Python 3.14"] in [row[:2] for row in inventory.libraries().rows]
    with pytest.raises(suite.InputError, match="Use Python 3.13"):
        environments.install(LIBRARIES["deeplake"])


@pytest.mark.full
def test_an_artifact_store_that_cannot_be_written_is_called_that_and_the_runs_still_arrive(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mlruns").write_text("a file, where the store's folder would be")
    data = generate.class_folders(tmp_path / "data", 16)
    result = bench(data, repeats=2)
    codes = {warning.code for warning in result.warnings}
    assert "artifacts-not-stored" in codes and "tracking-pending" not in codes
    assert all(trial.run_id for trial in result.trials)
    assert next(history.results(client.connect(client.tracking_uri()), {})).run_id == result.run_id

    (tmp_path / "mlruns").unlink()
    bench(None, resume=result.run_id)
    assert list(tmp_path.glob(f"mlruns/*/{result.run_id}/artifacts/result.json"))

"""Studies of data on a real S3 server."""

import json
import os
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest

import suite
from suite.commands.data import open_source
from suite.images.dataset.manifest import select
from suite.system import remote
from suite.tracking.journal import Journal

import servers
from helpers import SUITE_IGNORING_LOAD, run_suite, study, wait_until
from layout_writers import IMAGES, WRITERS, opened, read_back

pytestmark = pytest.mark.full


def test_a_folder_on_s3_is_listed_as_on_a_disk(s3, images):
    local, remote = open_source(images), open_source(servers.upload(s3, images, "listed"))
    for split in ("train", "val"):
        assert remote.splits[split].content_key == local.splits[split].content_key


@pytest.mark.parametrize("write", WRITERS)
def test_each_layout_is_read_with_keys_that_may_list_only_its_prefix(s3, tmp_path, monkeypatch, write):
    named = [("train", 0, 0), ("train", 1, 1), ("train", 2, 2), ("val", 0, 1)]
    files, data = write([(*sample, image) for sample, image in zip(named, IMAGES, strict=False)])
    local = opened(tmp_path, files, data)
    url = servers.upload(s3, tmp_path, write.__name__)

    def outside_the_prefix(request):
        line = unquote(request.partition(b"\r\n")[0])
        return (403, "AccessDenied") if "list-type" in line and f"prefix={write.__name__}/" not in line else None

    monkeypatch.setattr(s3, "refusal", outside_the_prefix)
    remote = open_source(f"{url}/{data}")
    assert remote.content_key == local.content_key
    assert list(map(read_back, remote.splits.values())) == list(map(read_back, local.splits.values()))


def test_paths_with_dots_are_found_on_a_busy_server(s3, tmp_path, monkeypatch):
    files = {"images/a.png": IMAGES[0], "images/b.png": IMAGES[1]}
    opened(tmp_path, files | {"t.csv": "path,label\n./images/a.png,0\nimages/./b.png,1"}, "t.csv")
    url = servers.upload(s3, tmp_path, "busy")
    busy_at = {b"list-type", b"/busy/t.csv", b"/b.png"}

    def busy_once_for_each(request):
        due = {part for part in busy_at if part in request}
        busy_at.difference_update(due)
        return (503, "SlowDown") if due else None

    monkeypatch.setattr(s3, "refusal", busy_once_for_each)
    manifest = select(open_source(f"{url}/./t.csv").train, mix=False)
    assert [record.data for record in manifest] == IMAGES[:2] and not busy_at


@pytest.mark.alone
def test_bench_tells_first_and_cached_epochs_apart_and_leaks_no_key(s3, images, tmp_path, home):
    arguments = [
        "--libraries",
        "torch,webdataset",
        "--set",
        "keep_downloads=false,true download_threads=2 num_workers=1",
    ]
    result = study(tmp_path, "bench", "--data", images, "--store", "s3://bucket/bench", "--repeats", 1, *arguments)
    rows = {(row["library"], row["settings"].get("keep_downloads")): row["metrics"] for row in result["leaderboard"]}
    streamed, kept, files = rows["webdataset", False], rows["webdataset", True], rows["torch", None]
    for metrics in (streamed, kept):
        assert metrics["fetched_first_epoch_mb"] == pytest.approx(metrics["converted_mb"], rel=0.1)
    assert streamed["fetched_later_epoch_mb"] == pytest.approx(streamed["converted_mb"], rel=0.1)
    assert kept["fetched_later_epoch_mb"] < 0.1 * kept["converted_mb"]
    assert files["fetched_later_epoch_mb"] > files["converted_mb"] and files["first_epoch_samples_per_s"] > 0
    assert all("slowdown" in metrics for metrics in rows.values()) and "From S3" in result["printed"]
    stored = [home / "mlflow.db", *(home / "cache/studies").rglob("*.*"), *(home / "mlruns").rglob("*.*")]
    for content in [json.dumps(result).encode(), *map(Path.read_bytes, stored)]:
        assert servers.SECRET.encode() not in content and servers.KEY.encode() not in content


@pytest.mark.parametrize("option", ["--store", "--data"])
@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        ("s3://bucket/x", {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "Check AWS_ACCESS_KEY_ID"),
        ("s3://no-such-bucket/x", {}, "does not exist"),
        ("s3://key:wrong-secret@bucket/x", {}, "Keys go in AWS_ACCESS_KEY_ID"),
    ],
)
def test_what_cannot_be_reached_is_refused_at_once(s3, option, url, variables, message):
    printed = run_suite("bench", option, url, status=2, env=os.environ | variables).stderr
    assert message in printed and "wrong-secret" not in printed and len(printed.splitlines()) == 1


def test_a_server_lost_in_mid_trial_stops_the_study_and_it_resumes(s3, images, tmp_path):
    known = {journal.folder for journal in Journal.all()}
    arguments = ["bench", "--data", images, "--store", "s3://bucket/lost", "--libraries", "deeplake", "--repeats", "2"]
    with servers.Proxy(s3.upstream, latency=0.01) as proxy:
        environment = os.environ | servers.aws_variables(proxy)
        command = [*SUITE_IGNORING_LOAD, *arguments, "--json", tmp_path / "lost.json"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            wait_until(lambda: any(journal.folder not in known and journal.trials() for journal in Journal.all()))
            before = proxy.sent
            wait_until(lambda: proxy.sent > before + 10_000)
            proxy.close()
            printed = process.communicate(timeout=100)[0]  # sooner than the trial's own timeout
    result = json.loads((tmp_path / "lost.json").read_text())
    failed = result["trials"][-1]
    assert (process.returncode, failed["status"]) == (1, "failed")
    assert "does not answer" in failed["reason"] and f"--resume {result['run_id']}" in printed
    assert study(tmp_path, "bench", "--resume", result["run_id"])["best"]["repeats"] == 2


def test_deep_lake_takes_up_renewed_keys(s3, images, monkeypatch):
    datamodule = suite.datamodule(images / "val", "deeplake", store="s3://bucket/renewed", num_workers=0, batch_size=4)
    batches = iter(datamodule.batches())
    next(batches)
    renewed = remote.current()._replace(access_key=servers.RENEWED_KEY)
    monkeypatch.setattr(remote, "current", lambda: renewed)
    signed_anew = []

    def old_keys_have_expired(request):
        signed_anew.append(servers.RENEWED_KEY.encode() in request)
        return (400, "ExpiredToken") if servers.KEY.encode() in request else None

    monkeypatch.setattr(s3, "refusal", old_keys_have_expired)
    assert len(list(batches)) == 4 and any(signed_anew)

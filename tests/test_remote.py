"""Studies of data on a real S3 server."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from suite.data.sources import open_source
from suite.tracking.journal import Journal

import generate
import servers
from helpers import SUITE, run_suite, study, wait_until

pytestmark = pytest.mark.full


def test_a_folder_on_s3_is_listed_as_on_a_disk(s3, images):
    local, remote = open_source(images), open_source(servers.upload(s3, images, "listed"))
    for split in ("train", "val"):
        assert remote.splits[split].content_key == local.splits[split].content_key


def test_coco_on_s3(s3, tmp_path):
    assert (
        open_source(servers.upload(s3, generate.coco(tmp_path), "coco")).content_key
        == open_source(tmp_path).content_key
    )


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
    assert any("slowdown" in metrics for metrics in rows.values()) and "From S3" in result["printed"]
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
        command = [*SUITE, *arguments, "--json", tmp_path / "lost.json"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            wait_until(lambda: any(own.folder not in known and own.trials() for own in Journal.all()))
            before = proxy.sent
            wait_until(lambda: proxy.sent > before + 10_000)
            proxy.close()
            lost = time.monotonic()
            printed = process.communicate(timeout=100)[0]
    result = json.loads((tmp_path / "lost.json").read_text())
    failed = result["trials"][-1]
    assert (process.returncode, failed["status"]) == (1, "failed")
    assert "does not answer" in failed["reason"] and f"--resume {result['run_id']}" in printed
    assert time.monotonic() - lost < 60  # the trial's own timeout is 120 s
    assert study(tmp_path, "bench", "--resume", result["run_id"])["best"]["repeats"] == 2

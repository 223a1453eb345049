"""Models, whole epochs and ranks."""

import json
import os
import sys
from dataclasses import replace

import pytest

from suite.catalog.knobs import WORKERS
from suite.catalog.libraries import LIBRARIES
from suite.catalog.library import Library
from suite.commands.data import open_source
from suite.images.dataset.manifest import select
from suite.tracking import client
from suite.values.spec import ImageWorkload, ObjectWorkload, TrialSpec

import generate
import servers
from helpers import EXAMPLES, PLUGINS, study

TORCH = LIBRARIES["torch"]


def faulty(name):
    reference = f"{PLUGINS}/faulty.py:{name}"
    return Library(reference, reference, (WORKERS,), converts=False)


@pytest.mark.full
@pytest.mark.alone
def test_ranks_are_as_fast_as_the_slowest_and_have_traces_of_their_own(runner, workload):
    library = faulty("SlowSecondRank")
    trial = runner.run(TrialSpec(replace(workload, ranks=2), library.candidate({"batch_size": 16})), library, 60)
    assert (trial.status, trial.reason) == ("ok", None)
    assert trial.rate == pytest.approx(2 * min(trial.metrics[f"rank_{rank}_samples_per_s"] for rank in range(2)))
    assert trial.rate < 240 / (8 * 0.1)  # its eight batches sleep for 0.1 s each
    assert (trial.metrics["padded_samples"], trial.metrics["dropped_samples"]) == (0, 0)
    assert all(max(trial.traces[f"rank_{rank}_memory_pss_megabytes"]) > 0 for rank in range(2))


@pytest.mark.full
@pytest.mark.parametrize(
    ("loader", "status", "reason"), [("IgnoresRanks", "invalid", "repeated"), ("SecondRankRaises", "failed", "on fire")]
)
def test_a_fault_in_any_rank_is_the_trials(runner, workload, loader, status, reason):
    library = faulty(loader)
    trial = runner.run(TrialSpec(replace(workload, ranks=2), library.candidate({}), min_seconds=0), library, 60)
    assert (trial.status, reason in trial.reason) == (status, True)


def test_the_users_model_trains_on_two_ranks(runner):
    example = f"{EXAMPLES}/training.py"
    workload = ObjectWorkload(f"{example}:Signals", step=f"{example}:Classifier", population=4000, limit=512, ranks=2)
    trial = runner.run(
        TrialSpec(workload, TORCH.without_image_knobs().candidate({"num_workers": 0}), epochs=2), TORCH, 60
    )
    assert (trial.status, trial.reason) == ("ok", None)
    assert trial.metrics["window_samples"] == 1024 and trial.epochs["loss"][1] < trial.epochs["loss"][0]


def test_the_audit_catches_boxes_that_stay_behind(runner, tmp_path):
    manifest = select(open_source(generate.coco(tmp_path)).splits["train"])
    workload, library = ImageWorkload(str(manifest.folder), recipe="detection", population=24), faulty("ShiftsBoxes")
    trial = runner.run(TrialSpec(workload, library.candidate({}), timed=False), library, 60)
    assert (trial.status, "wrong boxes" in trial.reason) == ("invalid", True)


@pytest.mark.full
def test_whole_epochs_log_loss_accuracy_and_the_time_to_reach_it(tmp_path):
    for split, count in (("train", 95), ("val", 21)):
        generate.tinted(tmp_path / "data" / split, count)
    arguments = ["--step", "resnet18", "--recipe", "paper", "--target-accuracy", "90%", "--ranks", 2]
    arguments += ["--epochs", 12]  # validation lags behind the loss until the batch norms' averages have settled
    arguments += ["--libraries", "torch", "--batch-size", 8, "--set", "num_workers=0", "--repeats", 1]
    result = study(tmp_path, "bench", "--data", tmp_path / "data", *arguments)
    metrics, epochs = result["best"]["metrics"], result["trials"][-1]["epochs"]
    reached = next(
        at for at, accuracy in zip(epochs["seconds"], epochs["val_accuracy"], strict=True) if accuracy >= 0.9
    )
    assert (len(epochs["loss"]), metrics["time_to_accuracy_s"]) == (12, reached)
    assert metrics["total_s"] > metrics["computing_s"] > metrics["waiting_s"] > 0
    assert metrics["padded_samples"] == 1 and "uneven-shares" in {warning["code"] for warning in result["warnings"]}
    logged = client.connect(client.tracking_uri()).get_metric_history(result["best"]["run_id"], "epoch_loss")
    assert [point.value for point in logged] == epochs["loss"]


@pytest.mark.full
def test_faster_rcnn_trains_with_empty_images_among_the_rest(runner, tmp_path):
    manifest = select(open_source(generate.coco(tmp_path, 3)).splits["train"])
    workload = ImageWorkload(str(manifest.folder), recipe="detection", step="fasterrcnn", population=3)
    trial = runner.run(TrialSpec(workload, TORCH.candidate({"batch_size": 1}), epochs=1), TORCH, 300)
    assert (trial.status, trial.reason) == ("ok", None)
    assert 0 < trial.metrics["loss"] < 1000 and trial.metrics["utilisation"] > 0.5


@pytest.mark.full
def test_two_torchrun_agents_make_one_run_with_each_sample_once(images, tmp_path):
    port, environment = servers.free_port(), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}

    def agent(node):
        command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
        command += [
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
            "--local-addr=127.0.0.1",
            "-m",
            "suite",
            "bench",
        ]
        command += ["--data", images, "--libraries", "webdataset", "--repeats", "1", "--json", f"{node}.json"]
        return servers.running(command, tmp_path / "log", env=environment, cwd=tmp_path)

    with agent(0) as first, agent(1) as second:
        assert (first.wait(300), second.wait(60)) == (0, 0), (tmp_path / "log").read_text()
    assert not (tmp_path / "1.json").exists()
    result = json.loads((tmp_path / "0.json").read_text())
    trial = result["trials"][-1]
    assert (result["options"]["ranks"], trial["status"]) == (2, "ok")
    assert trial["metrics"]["epoch_samples"] == 240
    assert (trial["metrics"]["padded_samples"], trial["metrics"]["dropped_samples"]) == (0, 0)
    assert max(trial["traces"]["rank_1_cpu_utilization_percentage"]) > 0


@pytest.mark.full
def test_a_segmentation_model_learns_through_the_audited_masks(tmp_path):
    options = ["--libraries", "torch", "--batch-size", 4, "--repeats", 1, "--step", "lraspp", "--epochs", 3]
    options += ["--set", "num_workers=0"]
    result = study(tmp_path, "bench", "--data", generate.segmented(tmp_path / "data", 13), *options)
    losses = result["trials"][0]["epochs"]["loss"]
    assert result["dataset"]["task"] == "segmentation" and losses[-1] < 0.7 * losses[0]

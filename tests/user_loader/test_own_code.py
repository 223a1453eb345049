"""Users' own datasets and steps: the worked examples, and planted bottlenecks."""

import json
import subprocess
import sys

import pytest

import suite
from suite.catalog.libraries import LIBRARIES
from suite.commands.data import open_source
from suite.images.dataset.manifest import select
from suite.system.machine import usable_cpus
from suite.trial.messages import MeasureStages
from suite.values import stages
from suite.values.spec import ImageWorkload, ObjectWorkload

import generate
from helpers import EXAMPLES, PLUGINS, busy_processes, run_suite, study

pytestmark = pytest.mark.alone

PLANTED = f"{PLUGINS}/planted.py"
QUICK = ("--budget", "25s", "--libraries", "torch,webdataset")


def stage_costs(runner, workload):
    candidate = LIBRARIES["torch"].candidate({"batch_size": 16, "decoder": "pillow", "normalize": "sample"})
    return runner.ask(MeasureStages(workload, candidate))


def image_workload(folder, size, **fields):
    listing = open_source(generate.class_folders(folder, 4, size=size)).splits["train"]
    return ImageWorkload(str(select(listing).folder), **fields)


@pytest.mark.full
@pytest.mark.parametrize("planted", ["read", "decode", "transform", "collate", "step"])
def test_a_planted_bottleneck_is_named(runner, tmp_path, planted):
    workload = {
        "read": lambda: ObjectWorkload(f"{PLANTED}:SlowReads"),
        "decode": lambda: image_workload(tmp_path, (3000, 2000)),
        "transform": lambda: image_workload(tmp_path, (64, 64), recipe=f"{PLANTED}:heavy_transform"),
        "collate": lambda: ObjectWorkload(f"{PLANTED}:heavy_collate"),
        "step": lambda: image_workload(tmp_path, (64, 64), step=f"{PLANTED}:slow_step"),
    }[planted]()
    assert stages.bottleneck(stage_costs(runner, workload).stages, cpus=2, workers=2) == planted


@pytest.mark.full
def test_a_dataset_that_computes_has_its_hottest_function_named(runner):
    measured = stage_costs(runner, ObjectWorkload(f"{PLANTED}:Computes"))
    assert stages.bottleneck(measured.stages, cpus=2, workers=2) == "getitem"
    assert "sum" in measured.hottest[0].function


@pytest.mark.full
def test_the_text_example(tmp_path):
    result = study(tmp_path, "tune", "--data", f"{EXAMPLES}/text.py:loader", *QUICK)
    assert (result["baseline"]["settings"]["num_workers"], result["baseline"]["settings"]["batch_size"]) == (0, 32)
    (refused,) = (trial for trial in result["trials"] if trial["library"] == "webdataset")
    assert (refused["status"], "its own format" in refused["reason"]) == ("unsupported", True)
    batch = next(iter(suite.load(result).batches()))
    assert batch["tokens"].shape[0] == len(batch["labels"]) == result["best"]["settings"]["batch_size"]


@pytest.mark.full
def test_the_audio_example(tmp_path):
    result = study(tmp_path, "tune", "--data", f"{EXAMPLES}/audio.py:Clips", *QUICK)
    assert result["baseline"]["status"] == "ok"
    assert sum(len(labels) for _, labels in suite.load(result).batches()) == 4000


@pytest.mark.full
def test_the_datamodule_example(tmp_path):
    example = f"{EXAMPLES}/training.py"
    result = study(tmp_path, "tune", "--data", f"{example}:Signals", "--step", f"{example}:Classifier", *QUICK)
    assert 0 < result["best"]["metrics"]["utilisation"] <= 1
    assert result["diagnosis"]["stages"]["step"]["wall"] > 0
    assert len(suite.load(result).batches(split="val").dataset) == 400


@pytest.mark.full
def test_with_a_slow_step_nothing_is_converted_or_changed(tmp_path):
    """The step takes so long that even a slow machine keeps it over 98% busy. test_search.py has the threshold."""
    arguments = ["--step", "1s", "--batch-size", 2, "--budget", "45s"]
    result = study(tmp_path, "tune", "--data", f"{PLANTED}:few_numbers", *arguments)
    assert result["best"]["is_baseline"]
    assert (
        "The loader is not the problem" in result["verdict"]
        and "do not convert the data or add workers" in result["verdict"]
    )
    assert {trial["library"] for trial in result["trials"] if trial["status"] == "ok"} == {"torch"}


@pytest.mark.full
def test_a_dataset_that_waits_gets_more_workers_than_cores(tmp_path):
    result = study(
        tmp_path,
        "tune",
        "--data",
        f"{PLANTED}:SlowReads",
        "--libraries",
        "torch",
        "--batch-size",
        16,
        "--budget",
        "35s",
        "--set",
        "cache=false",
    )
    workers = result["best"]["settings"]["num_workers"]
    assert workers >= 8 * min(4, result["machine"]["cpus"])
    assert result["best"]["samples_per_s"] <= 1.02 * workers / 0.01  # more is impossible
    assert result["diagnosis"]["bottleneck"] == "read"


@pytest.mark.full
def test_an_exception_stops_the_study_and_shows_once():
    done = run_suite("tune", "--data", f"{PLANTED}:Raises", status=2)
    assert done.stderr.count("Traceback") == 1
    assert done.stderr.rstrip().endswith("KeyError: \"no column 'caption'\"")


@pytest.mark.full
def test_an_object_from_main_is_tuned_and_loaded(tmp_path):
    (tmp_path / "script.py").write_text("""
import json, suite, torch
class Squares(torch.utils.data.Dataset):
    def __len__(self): return 3000
    def __getitem__(self, index): return index * index
loader = torch.utils.data.DataLoader(Squares(), batch_size=50, collate_fn=lambda items: {"total": sum(items)})
result = suite.tune(loader, budget="15s", libraries=["torch"])
print(json.dumps(sum(batch["total"] for batch in suite.load(result, loader).batches())))
""")
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == sum(index * index for index in range(3000))


@pytest.mark.full
def test_the_dataset_is_built_once_for_a_study(tmp_path):
    arguments = [
        "--data",
        f"{PLANTED}:CountsItsBuilds",
        "--libraries",
        "torch",
        "--set",
        "num_workers=0,2",
        "--repeats",
        1,
    ]
    assert len(study(tmp_path, "bench", *arguments, cwd=tmp_path)["trials"]) >= 2
    assert (tmp_path / "builds.log").read_text() == "built\n"


@pytest.mark.full
def test_data_too_slow_for_the_timeout_is_refused_with_the_remedy():
    done = run_suite("tune", "--data", f"{PLANTED}:VerySlow", "--trial-timeout", "15s", status=2)
    assert "slow, not stuck: a sample takes 2" in done.stderr and "smaller --batch-size" in done.stderr


@pytest.mark.full
def test_waiting_for_a_busy_cpu_is_not_waiting_for_reads(runner):
    with busy_processes(3 * usable_cpus()):
        costs = stage_costs(runner, ObjectWorkload(f"{PLANTED}:Computes")).stages
    assert stages.slowest_loading_stage(costs) == "getitem"

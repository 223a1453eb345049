"""Real trial processes: what they measure, what the audit catches, and how they end."""

import multiprocessing
import statistics
from dataclasses import replace

import numpy as np
import psutil
import pytest

from suite.catalog.knobs import WORKERS
from suite.catalog.libraries import LIBRARIES
from suite.catalog.library import Library
from suite.runner import running
from suite.values.errors import UserCodeError
from suite.values.spec import ObjectWorkload, TrialSpec
from suite.values.stages import Cost

from helpers import EXAMPLES, PLUGINS, alive

TORCH = LIBRARIES["torch"]


@pytest.fixture
def run_faulty(runner, workload):
    def run(name, timeout=60):
        reference = f"{PLUGINS}/faulty.py:{name}"
        library = Library(reference, reference, (WORKERS,), converts=False)
        spec = TrialSpec(workload, library.candidate({"batch_size": 16}), min_seconds=0, audited=True)
        return runner.run(spec, library, timeout)

    return run


def run_object(runner, name, workers, population=None, **options):
    workload = ObjectWorkload(f"{PLUGINS}/planted.py:{name}", population=population)
    candidate = TORCH.without_image_knobs().candidate({"num_workers": workers, "batch_size": 50})
    return runner.run(TrialSpec(workload, candidate, min_seconds=0, audited=True), TORCH, 60, **options)


def test_a_sound_loader_passes(run_faulty):
    trial = run_faulty("Sound")
    assert (trial.status, trial.reason) == ("ok", None)
    assert trial.metrics["window_samples"] == 240
    assert trial.rate == pytest.approx(240 / trial.metrics["window_s"])
    assert trial.metrics["mixing"] > 0.9


@pytest.mark.parametrize(
    ("loader", "reason"),
    [
        ("Repeats", "repeated 1 of 240"),
        ("Drops", "dropped 1 of 240"),
        ("Mislabels", "mislabelled 1 of 240 samples: id 17"),
        ("Unshuffled", "does not shuffle"),
        ("ShuffledOnce", "same order"),
        ("SortedByClass", "does not shuffle"),
        ("SwapsChannels", "wrong pixels"),
        ("HalfPrecision", "float16"),
    ],
)
def test_the_audit_catches(run_faulty, loader, reason):
    trial = run_faulty(loader)
    assert (trial.status, trial.samples_per_s) == ("invalid", None)
    assert reason in trial.reason and trial.has_wrong_content == (loader == "SwapsChannels")


@pytest.mark.parametrize(
    ("loader", "status", "reason", "logged"),
    [
        ("Raises", "failed", "OSError: the disk is on fire", "about to fail"),
        ("Segfaults", "failed", "SIGSEGV", "in tamper"),
        ("LosesAWorker", "failed", "DataLoader worker", "Traceback"),
        ("Hangs", "timeout", "stuck in collate", "faulty.py"),
    ],
)
@pytest.mark.full
@pytest.mark.alone
def test_a_fault_ends_that_trial_alone(run_faulty, loader, status, reason, logged):
    assert run_faulty("Sound").status == "ok"
    before = set(psutil.Process().children(recursive=True))
    trial = run_faulty(loader, timeout=2 if loader == "Hangs" else 60)
    assert trial.status == status
    assert reason in trial.reason and trial.has_wrong_content == (loader == "SwapsChannels")
    assert logged in trial.log
    assert len(alive(set(psutil.Process().children(recursive=True)) - before)) <= 1  # a guardian, just exiting


def test_a_library_that_cannot_be_imported_says_how_to_repair_it(runner, workload):
    broken = replace(TORCH, name="broken", adapter="no_such_module:Loader")
    trial = runner.run(TrialSpec(workload, broken.candidate({})), broken, 60)
    assert (trial.status, "suite install --repair broken" in trial.reason) == ("unsupported", True)


def test_a_trial_is_ended_before_memory_runs_out(run_faulty, monkeypatch):
    monkeypatch.setattr(running, "free_memory", lambda: 1_000_000)
    trial = run_faulty("Hangs")
    assert (trial.status, "before the machine ran out" in trial.reason) == ("failed", True)


@pytest.mark.full
@pytest.mark.alone
def test_traces_cover_the_process_tree(runner, workload):
    inline, forked = (
        runner.run(TrialSpec(workload, TORCH.candidate({"num_workers": n, "batch_size": 16})), TORCH, 60)
        for n in (0, 3)
    )
    assert max(forked.traces["open_files"]) > 3 * max(inline.traces["open_files"])
    assert forked.metrics["peak_memory_mb"] > inline.metrics["peak_memory_mb"] > 10
    assert max(forked.traces["cpu_utilization_percentage"]) > 0
    assert len([second for second in forked.traces["seconds"] if second < 0.5]) >= 3  # a short trial has a curve


@pytest.mark.alone
def test_a_clear_loser_stops_early(runner):
    workload = ObjectWorkload(f"{PLUGINS}/planted.py:SlowReads", population=100_000)
    spec = TrialSpec(
        workload, TORCH.without_image_knobs().candidate({"num_workers": 0, "batch_size": 4}), give_up_below=1000
    )
    trial = runner.run(spec, TORCH, 30)
    assert trial.stopped_early and not trial.rankable
    assert 16 <= trial.metrics["window_samples"] < 500


@pytest.mark.full
@pytest.mark.alone
def test_a_cold_page_cache_reads_from_disk(runner, workload):
    cold, warm = (
        runner.run(TrialSpec(replace(workload, cold=cold), TORCH.candidate({"num_workers": 0})), TORCH, 60)
        for cold in (True, False)
    )
    if not any(cold.traces["disk_read_megabytes_per_s"]) and not psutil.Process().io_counters().read_bytes:
        pytest.skip("this file system reports no disk reads")
    # By volume, since a busy disk draws out the pauses for eviction, in which nothing is read.
    rates, seconds = cold.traces["disk_read_megabytes_per_s"], np.diff(cold.traces["seconds"], prepend=0)
    assert np.dot(rates, seconds) > 0.6 * cold.metrics["mb_per_s"] * cold.metrics["window_s"]
    assert statistics.median(warm.traces["disk_read_megabytes_per_s"]) == 0


@pytest.mark.full
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_other_start_methods(runner, workload, monkeypatch, method):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: method)
    spec = TrialSpec(workload, TORCH.candidate({"num_workers": 1, "storage": "decoded"}), min_seconds=0)
    trial = runner.run(spec, TORCH, 120)
    assert (trial.status, trial.reason) == ("ok", None)


@pytest.mark.parametrize(
    ("name", "population"),
    [
        ("Unsharded", 600),
        ("UnshardedAndRandom", 600),
        ("LongUnshardedAndRandom", 100_000),
        ("EndlessAndUnsharded", None),
    ],
)
def test_a_stream_that_repeats_in_each_worker_is_invalid(runner, name, population):
    assert run_object(runner, name, 1, population).status == "ok"
    trial = run_object(runner, name, 2, population)
    assert trial.status == "invalid"
    assert "get_worker_info" in trial.reason


@pytest.mark.full
def test_a_sharded_stream_passes(runner):
    workload = ObjectWorkload(f"{EXAMPLES}/audio.py:Clips", population=4000)
    trial = runner.run(
        TrialSpec(workload, TORCH.without_image_knobs().candidate({"num_workers": 2}), min_seconds=0, audited=True),
        TORCH,
        60,
    )
    assert (trial.status, trial.reason) == ("ok", None)


def test_an_endless_stream_is_measured(runner):
    trial = run_object(runner, "Endless", 2)
    assert trial.status == "ok" and trial.rate > 0


def test_an_error_in_a_worker_shows_only_the_users_frames(runner):
    with pytest.raises(UserCodeError) as raised:
        run_object(runner, "Raises", 1)
    assert str(raised.value).count("Traceback") == 1
    assert "planted.py" in str(raised.value) and "no column 'caption'" in str(raised.value)
    assert "dataloader.py" not in str(raised.value)


def test_code_that_has_worked_fails_only_the_setting_under_which_it_raises(runner):
    trial = run_object(runner, "Raises", 1, code_is_proven=True)
    assert (trial.status, "no column 'caption'" in trial.reason) == ("failed", True)


@pytest.mark.full
def test_a_trial_that_delivers_too_slowly_is_not_called_stuck(runner):
    workload = ObjectWorkload(f"{PLUGINS}/planted.py:SlowReads", population=100_000)
    candidate = TORCH.without_image_knobs().candidate({"num_workers": 0, "batch_size": 4})
    trial = runner.run(TrialSpec(workload, candidate, min_seconds=100), TORCH, 4)
    assert trial.status == "timeout"
    assert "slow, not stuck" in trial.reason and "--trial-timeout" in trial.reason


@pytest.mark.parametrize("library", ["torch", pytest.param("webdataset", marks=pytest.mark.full)])
def test_an_epoch_is_stretched_past_the_sample_and_then_ended(runner, workload, library):
    entry = LIBRARIES[library]
    candidate = entry.candidate({"num_workers": 4, "batch_size": 32})
    trial = runner.run(
        TrialSpec(replace(workload, population=5000), candidate, min_seconds=0, audited=True), entry, 120
    )
    assert (trial.status, trial.metrics["epoch_samples"]) == ("ok", 240)
    assert trial.metrics["window_samples"] % (4 * 32) == 0 and 240 < 32 * len(trial.timeline["seconds"]) < 4000
    steady, restart = trial.metrics["steady_samples_per_s"], trial.metrics["restart_s"]
    assert trial.rate == pytest.approx(5000 / (5000 / steady + restart))


def test_an_emulated_step_stands_in_for_the_real_one(runner, workload):
    emulated = TrialSpec(replace(workload, step="no_such:step"), TORCH.candidate({}), emulated_step=Cost(0.05, 0.01))
    trial = runner.run(replace(emulated, min_seconds=0), TORCH, 60)
    assert (trial.status, trial.metrics["emulated_step_s"]) == ("ok", 0.05)
    assert trial.metrics["computing_s"] >= 0.05 * trial.metrics["window_samples"] / 64

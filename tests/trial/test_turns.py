"""Trials that take turns: only one runs at a time, and its clock stands still in between."""

import time

import numpy as np
import psutil
import pytest

from suite.catalog.libraries import LIBRARIES
from suite.system.own_time import OwnTime
from suite.trial.rate import Mark, Timeline
from suite.values.spec import ObjectWorkload, TrialSpec

from helpers import alive

TORCH = LIBRARIES["torch"].without_image_knobs()
NOTES_ITS_TIMES = """
import os, time
from torch.utils.data import DataLoader, Dataset, get_worker_info

class Notes(Dataset):
    def __len__(self): return 100_000
    def __getitem__(self, index):
        workers = get_worker_info().num_workers
        if workers == 3 and time.process_time() > 0.05:
            raise ValueError("three are too many")
        until = time.process_time() + 0.001
        while time.process_time() < until:
            pass
        with open({notes!r}, "a") as notes:
            print(workers, os.getpid(), time.perf_counter(), file=notes)
        return index

loader = DataLoader(Notes(), 4, num_workers=1)
"""


def test_a_pause_is_left_out_of_the_clock_of_whoever_shares_the_file(tmp_path):
    ours, theirs = OwnTime(tmp_path / "time"), OwnTime(tmp_path / "time")
    ours.leave_out(100)
    before = time.perf_counter()
    assert before <= theirs.now() + 100 <= time.perf_counter()


def test_the_parts_of_a_window_have_its_rate_although_workers_deliver_in_bursts():
    line = Timeline(lead=4, round=4)
    for burst in range(1, 12):
        for _ in range(4):
            line.add(0, 10, 0.4 * burst, 0.4 * burst)
    line.marks = [Mark(4, 0.4, 0, 0), Mark(44, 4.4, 0, 0)]
    assert line.rates_of_parts(3.0, 6) == pytest.approx([100] * 6)


@pytest.mark.full
def test_trials_alternate_each_gets_its_rounds_and_one_that_fails_spoils_no_other(runner, tmp_path):
    notes = tmp_path / "notes"
    (tmp_path / "noting.py").write_text(NOTES_ITS_TIMES.format(notes=str(notes)))
    workload = ObjectWorkload(f"{tmp_path}/noting.py:loader", population=100_000)
    candidates = [TORCH.candidate({"num_workers": n, "batch_size": 4, "pin_memory": False}) for n in (1, 2, 3)]
    began = time.monotonic()
    one, two, three = runner.run_in_turns(
        [TrialSpec(workload, c, min_seconds=2, rounds=4) for c in candidates], TORCH, 60, lambda: None
    )
    assert one.seconds + two.seconds + three.seconds < time.monotonic() - began
    assert (three.status, three.reason) == ("failed", "ValueError: three are too many")
    for trial in (one, two):
        assert len(trial.round_rates) == 4 and trial.metrics["window_s"] > 1 and len(trial.traces["seconds"]) > 2
        assert min(trial.round_rates) / 2 < trial.rate < 2 * max(trial.round_rates)
    workers, pids, _ = np.loadtxt(notes).T
    runs = 1 + np.count_nonzero(np.diff(workers))
    assert 10 < runs < len(workers) / 3  # they alternate, in stretches and not sample by sample
    assert not alive(psutil.Process(int(pid)) for pid in set(pids) if psutil.pid_exists(int(pid)))


MAPS_A_FILE = """
import numpy as np
from torch.utils.data import DataLoader

class Rows:
    def __len__(self): return 200
    def __getitem__(self, index):
        if not hasattr(self, "rows"):
            self.rows = np.memmap({file!r}, "uint8", "r").reshape(200, -1)
            self.rows.max()
        return int(self.rows[index].max())

loader = DataLoader(Rows(), 4)
"""


@pytest.mark.full
def test_a_file_that_all_have_mapped_is_no_part_of_their_own_memory(runner, tmp_path):
    np.ones(200_000_000, "uint8").tofile(file := tmp_path / "rows")
    (tmp_path / "mapping.py").write_text(MAPS_A_FILE.format(file=str(file)))
    workload = ObjectWorkload(f"{tmp_path}/mapping.py:loader", population=200)
    spec = TrialSpec(workload, TORCH.candidate({"num_workers": 0, "batch_size": 4}), min_seconds=0.5, rounds=2)
    alone = runner.run(spec, TORCH, 60).metrics
    assert alone["peak_memory_mb"] > alone["own_memory_mb"] + 190
    first, second = (trial.metrics for trial in runner.run_in_turns([spec, spec], TORCH, 60, lambda: None))
    assert first["own_memory_mb"] == pytest.approx(second["own_memory_mb"], abs=30)

"""The search for the workers of a validation loader, in real trials."""

import math
from contextlib import closing

import pytest

from suite.commands.data import open_data
from suite.commands.options import parse
from suite.runner.runner import Runner
from suite.script import other_loaders
from suite.system.machine import detect_machine
from suite.values.script import LoaderKey, ScriptLoader

pytestmark = pytest.mark.full

SOURCE = """
import time
from torch.utils.data import DataLoader

class Waits:
    def __len__(self): return 2000
    def __getitem__(self, index):
        time.sleep(0.01)
        return index

class Counts(Waits):
    reads = 0
    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index) + self.reads

def plain(): return DataLoader(Waits(), 4)
def counting(): return DataLoader(Counts(), 4)
"""


@pytest.fixture(scope="module")
def runner():
    with closing(Runner(detect_machine())) as runner:
        yield runner


@pytest.fixture
def tune(tmp_path, runner, monkeypatch):
    """Gives the tuned loader, and the workers of each of its trials."""
    (tmp_path / "validation.py").write_text(SOURCE)
    workers, run = [], runner.run

    def counted(spec, *arguments, **keywords):
        workers.append(spec.candidate.workers)
        return run(spec, *arguments, **keywords)

    def tune(function, deadline=math.inf, **given):
        training = open_data(parse(data=f"{tmp_path}/validation.py:{function}", **given), detect_machine())
        loader = ScriptLoader(LoaderKey(), batches=500, batch_samples=4, passes=1)
        other_loaders.tune(loader, training.source.name, training, runner, deadline)
        return loader, workers

    monkeypatch.setattr(runner, "run", counted)
    return tune


def test_a_loader_that_waits_gets_workers_in_a_few_trials(tune):
    loader, workers = tune("plain", set={"num_workers": [2, 3, 4, 5, 6, 7]})
    assert loader.left_out is None and list(loader.changes) == ["num_workers"] and loader.gain > 1.5
    assert workers[0] == 0 and len(workers) <= 4


def test_one_that_workers_would_change_keeps_its_own_and_shows_the_gain(tune):
    loader, _ = tune("counting", set={"num_workers": 4})
    assert not loader.changes and loader.tuned_pace == loader.pace
    assert "reads" in loader.left_out and "With --accept workers" in loader.left_out


def test_accepting_workers_gives_them_to_it(tune):
    loader, _ = tune("counting", set={"num_workers": 4}, accept=["workers"])
    assert loader.changes == {"num_workers": 4}


def test_after_the_deadline_it_is_only_timed(tune):
    loader, workers = tune("plain", deadline=0)
    assert workers == [0] and loader.pace.batch >= 0.04 and not loader.changes

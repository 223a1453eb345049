"""Trials that other processes disturb."""

from types import SimpleNamespace

import pytest

from suite.catalog.libraries import LIBRARIES
from suite.commands.options import parse
from suite.study import policy
from suite.study.measurer import Measurer
from suite.system.machine import usable_cpus
from suite.values.metrics import Metric
from suite.values.spec import TrialSpec
from suite.values.trial import Trial

from helpers import busy_processes

TORCH = LIBRARIES["torch"]
CANDIDATE = TORCH.candidate({"num_workers": 0, "batch_size": 8})
QUIET, BUSY = 0.02, 0.6


class SimulatedMachine:
    """A runner whose trials meet these loads in turn. Each is twice as fast as the one before."""

    def __init__(self, loads):
        self.loads, self.rate = list(loads), 50

    def run(self, spec, *limits):
        self.rate *= 2
        metrics = {Metric.OTHER_LOAD: self.loads.pop(0)}
        return Trial(TORCH.name, spec.candidate.settings, samples_per_s=self.rate, seconds=1, metrics=metrics)


def measure(workload, loads, count=1, seconds_left=100, remote=False):
    """The trials that are recorded. They must use up the loads."""
    data = SimpleNamespace(
        options=parse(),
        workload=workload,
        source=SimpleNamespace(name="images"),
        remote_url=None,
        workload_for=lambda *chosen: workload,
        route=lambda *chosen: SimpleNamespace(dataset_copies=0),
        reads_remotely=lambda *chosen: remote,
    )
    trials, machine = [], SimulatedMachine(loads)
    clock = SimpleNamespace(window_seconds=1, remaining=lambda: seconds_left)
    log = SimpleNamespace(trials=trials, record=trials.append, clock=clock, live=SimpleNamespace(running=print))
    measurer = Measurer(data, machine, log)
    for _ in range(count):
        measurer.measure(TORCH, CANDIDATE, "bench", None)
    assert not machine.loads
    return trials


def test_a_disturbed_trial_is_set_aside_and_repeated(workload):
    assert [trial.disturbed for trial in measure(workload, [QUIET, BUSY, QUIET], count=2)] == [False, True, False]


def test_a_load_that_stays_is_taken_for_part_of_the_machine(workload):
    trials = measure(workload, [BUSY] * 6, count=4)
    assert [trial.disturbed for trial in trials] == [True, False, True, False, False, False]


def test_nothing_is_repeated_at_the_end_of_the_budget(workload):
    assert [trial.disturbed for trial in measure(workload, [BUSY], seconds_left=2)] == [False]


@pytest.mark.parametrize(("local_load", "slowdown"), [(QUIET, 2), (BUSY, None)])
def test_the_slowdown_from_s3_needs_an_undisturbed_local_trial(workload, local_load, slowdown):
    (trial,) = measure(workload, [QUIET, local_load], remote=True)
    assert trial.metrics.get(Metric.SLOWDOWN) == slowdown


@pytest.mark.full
@pytest.mark.alone
def test_busy_processes_disturb_a_real_trial(runner, workload):
    with busy_processes(usable_cpus()):
        trial = runner.run(TrialSpec(workload, CANDIDATE), TORCH, 60)
    assert policy.is_disturbed(trial)

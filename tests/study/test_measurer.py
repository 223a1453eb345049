"""What a group of trials that take turns is asked to do, and which of them count."""

from types import SimpleNamespace

import pytest

from suite.catalog.libraries import LIBRARIES
from suite.commands.options import parse
from suite.study.measurer import Measurer
from suite.values.errors import JobError
from suite.values.spec import ObjectWorkload
from suite.values.trial import Trial

TORCH = LIBRARIES["torch"].without_image_knobs()
GROUP = [TORCH.candidate({"num_workers": workers}) for workers in (3, 1, 2, 4)]


def in_turns(audit_status="ok", seconds_left=100):
    """Gives the workers of the audited and of the recorded trials. From two workers up, the route is the same."""
    audited, recorded, workload = [], [], ObjectWorkload("own.py:loader")

    def run_in_turns(specs, library, timeout, guard):
        guard()
        audited.extend(spec.candidate.workers for spec in specs if spec.audited)
        return [Trial("torch", spec.candidate.settings, audit_status if spec.audited else "ok") for spec in specs]

    data = SimpleNamespace(
        options=parse(),
        workload=workload,
        workload_for=lambda *chosen: workload,
        route=lambda library, candidate: SimpleNamespace(dataset_copies=0, audit_path=min(2, candidate.workers)),
        go_on_without_changed_files=lambda: False,
    )
    clock = SimpleNamespace(window_seconds=1, remaining=lambda: seconds_left)
    log = SimpleNamespace(trials=recorded, record=recorded.append, clock=clock, live=SimpleNamespace(running=print))
    Measurer(data, SimpleNamespace(run_in_turns=run_in_turns), log).measure_in_turns(TORCH, GROUP, 2, 4, group=1)
    return audited, [trial.candidate.workers for trial in recorded]


def test_a_group_audits_each_route_once():
    assert in_turns() == ([3, 1], [3, 1, 2, 4])


@pytest.mark.parametrize("status", ["invalid", "failed"])
def test_no_trial_counts_whose_route_has_not_passed_its_audit(status):
    assert in_turns(status) == ([3, 1], [3, 1])


def test_a_group_ends_with_the_budget():
    with pytest.raises(JobError, match="the budget ran out"):
        in_turns(seconds_left=-1)

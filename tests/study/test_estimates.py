"""How long a repeat is expected to take decides whether a budget leaves room for the finalists' second round."""

from types import SimpleNamespace

import pytest

from suite.catalog.libraries import LIBRARIES
from suite.images.study import ImageData
from suite.study.budget import Clock, Estimates
from suite.user_loader.study import ObjectData
from suite.values.trial import Trial

TORCH = LIBRARIES["torch"]


@pytest.mark.parametrize(("kind", "preparation"), [(ImageData, 0.5), (ObjectData, 3.5)])
def test_an_audit_is_taken_off_once(kind, preparation):
    candidate = TORCH.candidate({"num_workers": 2})
    metrics = {"preparation_s": preparation, "audit_s": 3.0, "window_s": 0.5}
    first = Trial("torch", candidate.settings, samples_per_s=100, seconds=5.5, metrics=metrics)
    data = SimpleNamespace(
        audits_while_preparing=kind.audits_while_preparing,
        workload=SimpleNamespace(ranks=1, population=10_000),
        ceiling_of=lambda candidate: 100,
        can_end_epochs=lambda library: True,
        route=lambda library, candidate: SimpleNamespace(spawning_seconds=0),
    )
    assert Estimates(data, Clock(60, 0), [first]).seconds(TORCH, candidate) == pytest.approx(2, abs=0.3)

"""Which settings a study tries with `cache=true`, and when one of those may win."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suite.catalog import knobs
from suite.commands.data import open_data
from suite.commands.options import parse
from suite.study import payback
from suite.study.spaces import Limits
from suite.system.machine import detect_machine
from suite.values import stages
from suite.values.caching import CacheOutlook, CacheSurvey, epochs_until_ahead
from suite.values.metrics import Metric
from suite.values.result import Row
from suite.values.stages import Cost

from helpers import PLUGINS


@pytest.mark.full
@pytest.mark.parametrize(("stated", "takes_fewer"), [({}, False), ({"num_workers": [1, 12]}, True)])
def test_it_is_tried_only_with_the_workers_that_the_first_epoch_needs(runner, stated, takes_fewer):
    data = open_data(parse(data=f"{PLUGINS}/slow_loaders.py:waits_in_twelve_workers", set=stated), detect_machine())
    data.look(runner)
    # Planted, so that this machine's speed has no say: of 26 ms a sample, 25 are a wait that the cache ends.
    data.machine = replace(data.machine, cpus=2, cpu_quota=2.0, free_memory=10**11, shared_memory=10**10)
    data.profile = replace(data.profile, stages={"read": Cost(0.025, 0), "getitem": Cost(0.001, 0.001)})
    data.survey = replace(data.survey, cache=CacheSurvey(100, 0.026, 0.0262, 0.0001))
    data.workload = replace(data.workload, population=10**6)
    space = Limits(data, lambda candidate: []).space(data.torch, "search")
    (start,) = space.starts()
    assert knobs.CACHE.of(start.settings) and (takes_fewer or start.workers >= 44)
    assert space.fits(space.candidate(start.settings | {"num_workers": 12})) == takes_fewer
    assert space.fits(space.candidate(start.settings | {"num_workers": 12, "cache": False}))


def study_of(epochs, *rows):
    """Storing doubles the 4 ms of a sample, on two CPUs."""
    costs = {"getitem": Cost(0.004, 0.004)}
    data = SimpleNamespace(profile=SimpleNamespace(stages=costs), epoch_samples=1000)
    data.ceiling = lambda workers, other=None: stages.ceiling(other or costs, 2, workers)
    data.cache_outlook = lambda candidate: CacheOutlook(share=1.0, first_epoch_slowdown=2.0)
    journal = SimpleNamespace(header={"script": {"epochs": epochs}})
    return SimpleNamespace(data=data, trials=list(rows), log=SimpleNamespace(journal=journal))


def row(rate, metrics=None, **settings):
    return Row("torch", {"num_workers": 2} | settings, samples_per_s=rate, metrics=metrics or {}, allowed=True)


@pytest.mark.parametrize(("epochs", "are_late"), [(None, [0, 0]), (3, [1, 1]), (5, [0, 1]), (20, [0, 0])])
def test_what_pays_first_may_not_win_a_job_that_ends_before_it_is_ahead(epochs, are_late):
    plain, cached = row(500), row(700, cache=True)  # 2 ms a sample, against 4 and then 1.43
    converted = row(1000, {Metric.CONVERSION: 10.0}, storage="decoded")
    study = study_of(epochs, plain, cached, converted)
    late = payback.too_late(study, study.trials)
    assert [cached.candidate in late, converted.candidate in late] == are_late and plain.candidate not in late
    outlook = payback.cache_outlook(study, cached, study.trials)
    assert (outlook.first_epoch_rate, outlook.ahead_after_epochs) == (pytest.approx(250), 5)


@given(*[st.integers(1, 50)] * 3)
def test_the_stated_epoch_is_the_first_after_which_it_is_ahead(extra, later, rival):
    ahead = [count for count in range(1, 60) if extra + count * later < count * rival]
    assert epochs_until_ahead(extra + later, later, rival) == min(ahead, default=None)

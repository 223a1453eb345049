"""Which settings a study tries with `cache=true`."""

from dataclasses import replace

import pytest

from suite.loading import knobs
from suite.search.space import Space
from suite.study.measuring.spaces import Limits
from suite.study.options import parse
from suite.study.plans.commands import leaner_starts
from suite.study.run import open_data
from suite.system.machine import detect_machine
from suite.values.caching import CacheSurvey
from suite.values.stages import Cost

from helpers import PLUGINS


def profiled(runner, loader, **options):
    data = open_data(parse(data=f"{PLUGINS}/slow_loaders.py:{loader}", **options), detect_machine())
    data.look(runner)
    data.measure_profile(runner)
    return data, Limits(data).space(data.torch, searched=True)


@pytest.mark.parametrize(("stated", "takes_fewer"), [({}, False), ({"num_workers": [1, 12]}, True)])
def test_it_is_tried_unasked_with_enough_workers_for_the_first_epoch(runner, stated, takes_fewer):
    _, space = profiled(runner, "waits_in_twelve_workers", set=stated)
    (start,) = space.starts()
    assert knobs.CACHE.of(start.settings) and (takes_fewer or start.workers >= 10)
    assert space.fits(space.candidate(start.settings | {"num_workers": 1})) == takes_fewer


def test_where_it_ends_the_waiting_it_is_tried_with_fewer_workers_too(runner):
    data, _ = profiled(runner, "waits_in_twelve_workers")
    # Planted, so that this machine's speed has no say: of 10 ms a sample, 0.1 ms remain.
    data.profile = replace(data.profile, stages={"read": Cost(0.01, 0), "getitem": Cost(0.0001, 0.0001)})
    data.machine = replace(data.machine, cpus=2, cpu_quota=2.0)

    def leaner_workers(kept_s):
        data.survey = replace(data.survey, cache=CacheSurvey(100, 0.0101, 0.0102, kept_s))
        space = Space(data.torch, {"num_workers": (48, 1, 12), "cache": (True, False)})
        return [start.workers for start in leaner_starts(data, [space])]

    assert leaner_workers(kept_s=0.0001) == [12]
    assert leaner_workers(kept_s=0.005) == []  # half of the waiting remains

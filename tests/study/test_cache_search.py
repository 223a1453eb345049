"""Which settings a study tries with `cache=true`."""

import pytest

from suite.loading import knobs
from suite.study.measuring.spaces import Limits
from suite.study.options import parse
from suite.study.run import open_data
from suite.system.machine import detect_machine

from helpers import PLUGINS


@pytest.mark.parametrize(("stated", "takes_fewer"), [({}, False), ({"num_workers": [1, 12]}, True)])
def test_it_is_tried_unasked_with_enough_workers_for_the_first_epoch(runner, stated, takes_fewer):
    data = open_data(parse(data=f"{PLUGINS}/slow_loaders.py:waits_in_twelve_workers", set=stated), detect_machine())
    data.look(runner)
    data.measure_profile(runner)
    space = Limits(data).space(data.torch, searched=True)
    (start,) = space.starts()
    assert knobs.CACHE.of(start.settings) and (takes_fewer or start.workers >= 10)
    assert space.fits(space.candidate(start.settings | {"num_workers": 1})) == takes_fewer

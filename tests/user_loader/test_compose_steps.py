"""Each step of a Compose gets its share of the time, on a simulated clock."""

from types import SimpleNamespace

import pytest

from suite.user_loader.profiling import compose_steps
from suite.user_loader.profiling.lines import LineCosts

clock = SimpleNamespace(now=0.0)


class Chain:
    def __init__(self, *transforms):
        self.transforms = list(transforms)

    def __call__(self, value):
        for step in self.transforms:
            value = step(value)
        return value


class Blur:
    def __call__(self, value):
        clock.now += 0.01
        return value


class Mix(Blur):
    def __init__(self, other):
        self.other = other

    def __call__(self, value):
        clock.now += 0.02
        return self.other(value)


def crop(value):
    clock.now += 0.04
    return value


def test_a_steps_share_leaves_out_the_steps_that_it_calls(monkeypatch):
    monkeypatch.setattr(compose_steps, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    dataset = SimpleNamespace(transform=Chain(Chain(crop, Blur()), Mix(Chain(Blur()))))
    before = vars(Blur)["__call__"]

    def work():
        clock.now += 0.02
        dataset.transform(0)

    (shares,) = compose_steps.shares(dataset, work, LineCosts(())).values()
    assert shares == pytest.approx({"crop": 0.4, "Blur": 0.2, "Mix": 0.2})
    assert vars(Blur)["__call__"] is before and dataset.transform.transforms[0].transforms[0] is crop

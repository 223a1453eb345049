"""Sweeps, on simulated timings with a known answer."""

import math
from itertools import groupby

import pytest

from suite.catalog.libraries import LIBRARIES
from suite.search.space import Space
from suite.search.sweeper import Pipeline, Sweeper
from suite.values import rounds

from simulation import SimulatedBench

TORCH = LIBRARIES["torch"].without_image_knobs()
AXES = {"num_workers": (4, 0, 1, 2, 3, 6, 8), "batch_size": (64, 16, 32, 128, 256), "prefetch": (2, 1, 4, 8)}


def swept(rate, seed=0, noise=0.02, drift=0.0, outliers=0.0, budget=100, axes=AXES, start=None, **space):
    """A trial takes a second. The machine's speed swings by `drift` in 70, and an outlier loses up to half."""

    def observe(candidate, rng):
        speed = 1 + drift * math.sin(seed + len(bench.trials) * 2 * math.pi / 70)
        luck = rng.lognormvariate(0, noise) * (rng.uniform(0.5, 0.8) if rng.random() < outliers else 1)
        return rate(candidate) * speed * luck, 1.0

    bench, searched = SimulatedBench(observe, budget, 1.0, seed), Space(TORCH, axes, **space)
    pipeline = Pipeline(searched, searched.candidate(start or {}), comes_first=True)
    sweeper = Sweeper(bench, [pipeline], seed)
    sweeper.begin(lambda essential: 0)
    sweeper.settle(0)
    return bench, {effect.knob: effect for effect in sweeper.effects(None)}, sweeper.recommended(pipeline)


def up_to_four_workers(candidate):
    return 100.0 * min(max(1, candidate.workers), 4)


@pytest.mark.parametrize("noise", [0.02, 0.1])
@pytest.mark.parametrize("truth", [(1, 1, 1), (0.97, 1, 0.98), (0.5, 0.85, 1)])
def test_under_drift_and_outliers_intervals_hold_and_a_flat_knob_is_seldom_said_to_matter(truth, noise):
    rates, axes = (
        dict(zip((1, 2, 4), truth, strict=True)),
        {"num_workers": (2,), "batch_size": (64,), "prefetch": (2, 1, 4)},
    )
    held, findings = [], []
    for seed in range(100):
        _, effects, _ = swept(lambda c: rates[c.prefetch], seed, noise, 0.25, 0.05, 30, axes)
        effect = effects["prefetch"]
        best = truth[effect.rates.index(max(effect.rates))]
        held += [low <= rate / best <= high for rate, (low, high) in zip(truth, effect.ci95, strict=True) if low < high]
        findings.append(effect.finding)
    assert sum(held) >= 0.9 * len(held)
    if min(truth) > rounds.FLAT:
        assert findings.count("matters") <= 5 and (noise > 0.05 or findings.count("flat") >= 80)
    else:
        assert findings.count("matters") >= 90 and "flat" not in findings


def test_each_knob_gets_its_finding_and_the_sweeps_stop_when_they_are_known():
    bench, effects, recommended = swept(up_to_four_workers, noise=0.01, drift=0.1, budget=1000)
    assert {knob: effect.finding for knob, effect in effects.items()} == {
        "num_workers": "matters",
        "batch_size": "flat",
        "prefetch": "flat",
    }
    assert [effect.values for effect in effects.values()] == [[2, 4, 6], [32, 64, 128], [1, 2, 4]]
    assert effects["num_workers"].importance > 0.99 and effects["num_workers"].near_best == [4, 6]
    assert len(bench.trials) == 27 and recommended == TORCH.candidate({"num_workers": 4})


def test_a_round_has_all_of_one_knobs_values_back_to_back_in_a_changing_order():
    bench, _, _ = swept(lambda candidate: 100.0, noise=0.2)
    groups = [list(group) for _, group in groupby(bench.trials, lambda trial: trial.group)]
    assert len(groups) == len({trial.group for trial in bench.trials})
    orders = [[trial.candidate.prefetch for trial in group] for group in groups]
    orders = [tuple(order) for order in orders if len(set(order)) > 1]
    assert {tuple(sorted(order)) for order in orders} == {(1, 2, 4)} and len(set(orders)) > 2


def test_each_listed_value_is_swept():
    assert swept(up_to_four_workers, listed=["num_workers"])[1]["num_workers"].values == sorted(AXES["num_workers"])


def test_a_value_that_fails_is_replaced_by_another():
    _, effects, _ = swept(lambda candidate: 0 if candidate.workers > 4 else 100.0)
    assert effects["num_workers"].values == [2, 3, 4]


@pytest.mark.parametrize(
    ("rate", "changes"),
    [
        (lambda c: 100.0 * min(c.workers + 0.5, 2), {"num_workers": 2}),  # the fewest that are as fast
        (lambda c: 100.0 * c.workers, {"num_workers": 8}),
        (lambda c: up_to_four_workers(c) * (1.3 if c.batch_size == 128 else 1), {"batch_size": 128}),
        (lambda c: up_to_four_workers(c) * (1.03 if c.batch_size == 128 else 1), {}),
    ],
)
def test_a_knob_moves_only_for_a_reason(rate, changes):
    assert swept(rate, noise=0.005)[2] == TORCH.candidate({"num_workers": 4} | changes)


@pytest.mark.parametrize(("gain", "prefetch"), [(1.01, 2), (1.15, 8)])
def test_a_deep_queue_from_the_search_stays_only_if_it_gains(gain, prefetch):
    def rate(candidate):
        return up_to_four_workers(candidate) * (gain if candidate.prefetch == 8 else 1)

    assert swept(rate, noise=0.01, start={"prefetch": 8})[2].prefetch == prefetch


def test_noise_seldom_moves_the_batch_size():
    sizes = [swept(up_to_four_workers, seed, 0.1, 0.25, 0.05, 45)[2].batch_size for seed in range(40)]
    assert sizes.count(64) >= 38


def test_a_value_that_may_not_win_is_swept_but_not_chosen():
    def observe(candidate, rng):
        return 100.0 * candidate.batch_size * rng.lognormvariate(0, 0.01), 1.0

    bench, space = SimulatedBench(observe, 100, 1.0, 0), Space(TORCH, AXES)
    bench.allows = lambda trial: trial.candidate.batch_size == 64
    pipeline = Pipeline(space, space.candidate({}))
    sweeper = Sweeper(bench, [pipeline], 0)
    sweeper.begin(lambda essential: 0)
    own, (larger,) = sweeper.recommended(pipeline), sweeper.promising(pipeline)
    low, high = sweeper.ratio(larger, own)
    assert (own.batch_size, larger.batch_size) == (64, 128) and low < 2 < high < 2.5


def test_a_resumed_study_keeps_its_rounds():
    bench, effects, _ = swept(up_to_four_workers, noise=0.01)
    count, space = len(bench.trials), Space(TORCH, AXES)
    again = Sweeper(bench, [Pipeline(space, space.candidate({}))], 1)
    again.begin(lambda essential: 0)
    again.settle(0)
    assert len(bench.trials) == count and again.effects(None) == list(effects.values())


def test_one_struck_round_does_not_keep_the_answer_open():
    found = rounds.compare([[100, 101], [99, 100], [55, 99], [101, 100], [100, 100]])
    assert (found.finding, found.rounds) == ("flat", 4)

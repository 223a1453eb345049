"""Intervals and ties, on simulated rates whose truth is known."""

import numpy as np
import pytest

from suite.values import stats


@pytest.mark.parametrize("peers", [0, 4])
def test_intervals_cover_the_truth_95_times_in_100(peers):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        own, *others = (100 * np.exp(rng.normal(0, 0.1, (1 + peers, 3)))).tolist()
        low, high = stats.interval(own, others)
        covered += low <= 100 <= high
    assert 0.935 < covered / 2000 < 0.975  # borrowing errs on the safe side


def test_the_interval_of_a_ratio_covers_the_truth_although_the_noise_differs():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        low, high = stats.ratio_interval(300 * np.exp(rng.normal(0, 0.2, 5)), 100 * np.exp(rng.normal(0, 0.05, 3)))
        covered += low <= 3 <= high
    assert 0.935 < covered / 2000 < 0.975


def test_a_drift_that_all_candidates_share_is_not_taken_for_noise():
    rounds = 100 * np.exp(np.random.default_rng(0).normal(0, 0.05, (4, 3)))
    drifting = rounds * np.array([[1.0], [0.5], [2.0], [0.8]])
    assert stats.least_difference(rounds) > 1 + stats.NEGLIGIBLE
    assert stats.least_difference(drifting) == pytest.approx(stats.least_difference(rounds))

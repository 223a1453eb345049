"""The estimator, on timelines whose true rate is known."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suite.trial import audit, rate
from suite.trial.rate import Mark, Timeline

BATCH, PER_SAMPLE = 16, 0.001


def bursts(workers, rounds, restart, warm_up):
    """Two epochs in which all workers deliver at the same instant."""
    line, now = Timeline(lead=workers, round=workers), warm_up
    for epoch in range(2):
        now += restart
        for index in range(rounds * workers):
            now += workers * BATCH * PER_SAMPLE if index % workers == 0 else 0
            line.epochs.append(epoch), line.sizes.append(BATCH), line.times.append(now)
            if index + 1 == workers:
                line.marks.append(Mark(len(line.times), now, 0, 0))
    return line


@given(st.integers(1, 64), st.integers(6, 20), st.floats(0, 0.01), st.floats(0, 20), st.integers(1, 1000))
def test_the_prediction_is_a_later_epoch_of_the_whole_dataset(workers, rounds, restart, warm_up, scale):
    population = scale * rounds * workers * BATCH
    predicted = bursts(workers, rounds, restart, warm_up).estimate().rate(population)
    assert predicted == pytest.approx(population / (restart + population * PER_SAMPLE), rel=1e-6)


def test_work_done_while_the_consumer_warmed_up_is_not_credited():
    """Each epoch takes 1.6 s, but the first mark came late, when half of its batches were already waiting."""
    line = Timeline(lead=2, round=2, buffered=8)
    for epoch in range(3):
        for index in range(1, 17):
            now = max(1.6 * epoch + 0.1 * index, 0.8)
            line.waits.append(now - (line.times or [0])[-1])
            line.epochs.append(epoch), line.sizes.append(BATCH), line.times.append(now)
            if index == 2:
                line.marks.append(Mark(len(line.times), now, 0, 0))
                assert line.is_complete(0) == (epoch == 2)
    assert line.estimate().rate(16 * BATCH) == pytest.approx(16 * BATCH / 1.6)


def test_workers_that_run_ahead_of_a_slow_first_round_do_not_flatter():
    """64 workers each make a batch in 80 ms. The consumer needs 2.5 ms for each of the first, and 0.8 ms later."""
    line, now = Timeline(lead=64, round=64), 0.0
    for epoch in range(2):
        began = now + 1.5
        for index in range(7 * 64):
            before, now = now, max(began + 0.08 * (1 + index // 64), now + (0.0025 if index < 64 else 0.0008))
            line.epochs.append(epoch), line.sizes.append(8), line.times.append(now), line.waits.append(now - before)
            if index == 63:
                line.marks.append(Mark(len(line.times), now, 0, 0))
    assert 0.85 * 6400 < line.estimate().rate(math.inf) <= 6400


def test_an_endless_stream_never_restarts():
    assert bursts(4, 10, restart=2.0, warm_up=0).estimate().rate(math.inf) == pytest.approx(1 / PER_SAMPLE)


def test_too_few_rounds_are_not_extrapolated():
    assert bursts(4, 3, restart=0.192, warm_up=0).estimate().rate(10**6) == pytest.approx(500)


def deliver(line, epoch, batches, began, workers, first_round_lag=0.0):
    """Each worker makes a batch in the same time. The consumer may be slow to take the first ones."""
    for index in range(batches):
        made = began + workers * BATCH * PER_SAMPLE * (1 + index // workers)
        taken = max(made, line.times[-1] + (first_round_lag if index < workers else 0) if line.times else 0)
        line.add(epoch, BATCH, taken, taken)


@given(st.integers(1, 64), st.floats(0, 3), st.floats(0, 2), st.floats(0, 1.5), st.integers(40, 4000))
def test_the_steady_rate_and_the_restart_are_measured_apart(workers, first_start, restart, lag, real_rounds):
    line = Timeline(lead=max(2, workers), round=workers)
    deliver(line, 0, 12 * workers, first_start, workers, lag * BATCH * PER_SAMPLE)
    window = rate.Window.ending_now(line)
    deliver(line, 0, 2 * workers, line.times[-1], workers)
    deliver(line, 1, window.start, line.times[-1] + restart, workers)
    population = real_rounds * workers * BATCH
    real = population / (restart + population * PER_SAMPLE)
    assert window.with_restart().rate(population) == pytest.approx(real, rel=0.02)


def test_a_restart_is_timed_only_where_it_could_show():
    line = Timeline(lead=4, round=4)
    deliver(line, 0, 40, 0.5, 4)
    window = rate.Window.ending_now(line)
    assert window.restart_matters(10_000, 0.01) and not window.restart_matters(1_000_000, 0.01)
    assert window.with_first_start().restart == pytest.approx(0.5)


def test_a_gpus_own_times_replace_the_hosts():
    """The host queued three steps in no time, and the device took a second for each."""
    line = Timeline(lead=1, round=1, marks=[Mark(1, 0.002, 0, 0), Mark(3, 0.006, 0, 0)])
    for step in range(3):
        line.add(0, BATCH, 0.002 * step, 0.002 * (step + 1))
    line.retime([0.0, 1.0, 1.0, 2.0, 2.5, 3.5])
    assert (line.steps, line.waits) == ([1, 1, 1], [0, 0, 0.5])
    assert line.estimate().rate(math.inf) == pytest.approx(2 * BATCH / 2.5)


def test_mixing_falls_with_the_shuffle_buffer():
    def buffered(size):
        return np.argsort(np.arange(4000) + np.random.default_rng(0).exponential(size, 4000))

    scores = [audit.mixing(buffered(size), np.arange(4000), None) for size in (0, 20, 200, 10**6)]
    assert scores == sorted(scores)
    assert scores[0] == 0 and scores[1] < 0.7 < scores[2] and scores[3] > 0.98
    class_sorted = np.arange(4000) // 1000
    assert audit.mixing(buffered(200), np.arange(4000), class_sorted) < 0.5

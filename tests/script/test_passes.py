"""The pace of a script's pass, on simulated timings with a known answer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suite.script.inside.passes import TimedPass


def simulated(workers, batches, start, load, step, seen, draws=1):
    """Each worker makes a batch in `load` seconds. Without workers, the script makes it when it asks."""
    now = 0.0
    timed = TimedPass(workers, draws, batches, seconds=1, clock=lambda: now)
    for index in range(seen):
        now = max(now, start + load * (1 + index // workers)) if workers else now + load
        timed.note_arrival()
        now += draws * step if (index + 1) % draws == 0 else 0
        timed.note_asking()
    return timed, now


@given(st.integers(0, 32), st.integers(200, 900), st.floats(0, 3), st.floats(0.01, 1), st.sampled_from([0, 0.02, 2]))
def test_four_rounds_predict_the_whole_pass(workers, batches, start, load, step):
    timed, _ = simulated(workers, batches, start, load, step, seen=4 * max(1, workers))
    _, whole = simulated(workers, batches, start, load, step, seen=batches)
    assert timed.pace().seconds(batches) == pytest.approx(whole, rel=0.03)


def test_the_start_is_told_from_the_pace():
    pace = simulated(4, 400, start=2, load=0.2, step=0, seen=16)[0].pace()
    assert (pace.start, pace.batch) == pytest.approx((2, 0.05))


def test_batches_drawn_together_are_timed_in_whole_updates():
    timed, _ = simulated(0, 160, start=0, load=0.01, step=0.1, seen=40, draws=16)
    assert not timed.is_long_enough and timed.pace().batch == pytest.approx(0.11)


def test_a_short_pass_has_a_pace_only_if_a_third_of_it_was_seen():
    assert simulated(8, 12, start=1, load=0.1, step=0.2, seen=3)[0].pace() is None
    assert simulated(8, 12, start=1, load=0.1, step=0.2, seen=6)[0].pace().seconds(12) == pytest.approx(3.5)

"""How ranks agree that a window is long enough."""

import math
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from suite.trial.ranks import Poll


@given(st.floats(1e-4, 2), st.floats(0.2, 1))
def test_ranks_ask_seldom_and_stop_soon_after_the_fastest_has_its_window(pace, fastest):
    """The other rank's rounds take `fastest` of the time of ours."""
    asked, rounds = [], 1

    def gather(answer):
        asked.append(rounds)
        return [answer, (rounds * pace * fastest >= 1, rounds * pace * fastest)]

    poll = Poll(SimpleNamespace(control="gloo", gather=gather), min_seconds=1)
    while not poll.all_are_done(rounds * pace >= 1, rounds * pace):
        rounds += 1
    needed = 1 / (pace * fastest)
    assert needed - 1e-6 <= rounds <= 1.1 * needed + 2
    assert len(asked) <= max(0, math.log(needed, 4)) + 3

"""The search and the choice of a winner, on simulated timings with a known answer."""

import math
from collections import Counter

import optuna
import pytest

from suite.catalog import knobs
from suite.catalog.libraries import LIBRARIES
from suite.search import confirm
from suite.search.explore import Explorer
from suite.search.space import Space
from suite.study.procedures import baseline_feeds_the_step
from suite.values.spec import Candidate
from suite.values.trial import Trial

from bench_search import share_of_ties
from simulation import SimulatedBench, Surface, recommend

AXES = {"num_workers": (4, 0, 1, 2, 8, 16, 32), "batch_size": (64, 32, 128), "prefetch": (2, 4, 1)}


def explore(rate, budget, libraries=("torch",), hints=()):
    bench = SimulatedBench(lambda candidate, rng: (rate(candidate), 1.0), budget, 1.0, seed=0)
    explorer = Explorer(bench, [Space(LIBRARIES[name], AXES) for name in libraries], lambda candidate: 1.0, seed=0)
    explorer.run(lambda essential: 0, hints)
    return bench, explorer


@pytest.mark.parametrize("seed", range(3))
def test_finds_a_near_best_setting_of_a_64_core_machine(seed):
    surface = Surface(seed, noise=0.03)
    bench = SimulatedBench(surface.observe, 80, 1.0, seed)
    assert surface.rate(recommend(bench, surface.spaces, surface.prior, seed)) > 0.93 * surface.best
    searched = [trial.candidate for trial in bench.trials if trial.phase == "search"]
    assert len(set(searched)) == len(searched)
    assert bench.remaining() >= -3


def test_the_changes_of_a_first_guess_that_fails_are_tried_one_by_one():
    """One thread changes the last bit of a BLAS product, and so fails the audit. That is no fault of the cache."""
    library = LIBRARIES["torch"].without_image_knobs()
    library = library.with_knobs([*library.own_knobs, knobs.CACHE, knobs.WORKER_THREADS])
    space = Space(library, AXES | {"cache": (True, False), "worker_threads": (1, 0)})

    def observe(candidate, rng):
        return (0 if candidate.settings["worker_threads"] else 900 if candidate.settings["cache"] else 100), 1.0

    bench = SimulatedBench(observe, 100, 1.0, seed=0)
    bench.measure(space.candidate({"cache": False, "worker_threads": 0}), "baseline")
    explorer = Explorer(bench, [space], lambda candidate: 1.0, seed=0)
    explorer.cover(lambda essential: 0)
    assert [trial.rate for trial in bench.trials[:3]] == [100, 0, 900] and len(bench.trials) <= 4
    assert explorer.ranking()[0].settings["cache"] and not explorer.untried_values()


def test_the_budget_goes_to_the_library_that_can_win():
    bench, _ = explore(
        lambda c: (1000 if c.library == "webdataset" else 200) * (1 + c.workers) ** 0.1,
        45,
        LIBRARIES.keys() & {"torch", "deeplake", "webdataset"},
    )
    tries = Counter(trial.library for trial in bench.trials)
    assert tries["webdataset"] > 2 * max(tries["torch"], tries["deeplake"])


def test_each_librarys_trials_are_stored_for_optuna_with_those_of_its_sweeps(tmp_path):
    libraries = ("torch", "deeplake", "webdataset")
    bench, explorer = explore(lambda c: 1000.0 if c.library == "torch" else 100.0, 24, libraries)
    bench.measure_group([LIBRARIES["deeplake"].candidate({"num_workers": 32, "prefetch": 1})], 1)
    explorer.save(tmp_path / "optuna.db")
    for library in libraries:
        stored = optuna.load_study(study_name=library, storage=f"sqlite:///{tmp_path}/optuna.db")
        assert [trial.value for trial in stored.trials] == [own.rate for own in bench.trials if own.library == library]
        assert all(
            isinstance(stored.trials[0].distributions[knob], optuna.distributions.IntDistribution) for knob in AXES
        )


@pytest.mark.parametrize(("budget", "untried"), [(30, 0), (4.5, 3)])
def test_each_listed_value_is_tried_or_named(budget, untried):
    bench = SimulatedBench(lambda c, rng: (100.0, 1.0), budget, 1.0, seed=0)
    explorer = Explorer(bench, [Space(LIBRARIES["torch"], AXES, listed=["num_workers"])], lambda c: 1.0, seed=0)
    explorer.cover(lambda essential: 0)
    named = {int(text.removeprefix("num_workers=")) for text in explorer.untried_values()}
    assert len(named) == untried and named | {t.candidate.workers for t in bench.trials} == set(AXES["num_workers"])


def test_changes_of_kind_come_before_fine_steps():
    axes = AXES | {"decoder": ("turbojpeg", "nvjpeg"), "storage": ("encoded", "decoded")}
    bench = SimulatedBench(lambda c, rng: (300.0 if c.storage == "decoded" else 100.0, 1.0), 10, 1.0, seed=0)
    Explorer(bench, [Space(LIBRARIES["torch"], axes)], lambda candidate: 1.0, seed=0).run(lambda essential: 0)
    assert [trial.settings.get("decoder") for trial in bench.trials[:3]] == ["turbojpeg", None, "nvjpeg"]


@pytest.mark.parametrize("first_fetch", ["batch", "row"])
def test_each_change_of_kind_is_made_before_another_library_and_even_in_the_confirmations_time(first_fetch):
    library = LIBRARIES["torch"].without_image_knobs()
    library = library.with_knobs([*library.own_knobs, knobs.FETCH, knobs.CACHE])
    axes = AXES | {"fetch": tuple(dict.fromkeys([first_fetch, "row", "batch"])), "cache": (False, True)}
    bench = SimulatedBench(lambda c, rng: (100.0, 1.0), 3.5, 1.0, seed=0)
    explorer = Explorer(bench, [Space(library, axes), Space(LIBRARIES["spdl"], AXES)], lambda c: 1.0, seed=0)
    explorer.run(lambda essential: 3)
    assert {trial.settings["fetch"] for trial in bench.trials} == {"row", "batch"}
    assert bench.trials[-1].settings["cache"] and explorer.untried_values() == []


def test_a_change_of_kind_without_room_is_named():
    bench = SimulatedBench(lambda c, rng: (100.0, 1.0), 1.5, 1.0, seed=0)
    explorer = Explorer(bench, [Space(LIBRARIES["torch"], AXES | {"storage": ("encoded", "decoded")})], lambda c: 1, 0)
    explorer.run(lambda essential: 0)
    assert explorer.untried_values() == ["storage=decoded"]


@pytest.mark.parametrize(
    ("failures", "stays"),
    [(["failed"], True), (["timeout"], True), (["failed", "timeout"], False), (["invalid"], False)],
)
def test_a_finalist_is_dropped_when_it_fails_twice_or_fails_an_audit(failures, stays):
    slow, fast = (Candidate("torch", {"batch_size": 64, "num_workers": workers}) for workers in (0, 2))
    statuses = iter(["ok", *failures])

    class Flaky(SimulatedBench):
        def measure(self, candidate, phase, give_up_below=None):
            trial = super().measure(candidate, phase)
            trial.status = next(statuses, "ok") if candidate == fast else "ok"
            return trial

    bench = Flaky(lambda c, rng: (100.0 + 100 * c.workers, 1.0), 30, 1.0, seed=0)
    confirm.confirm(bench, [slow, fast])
    assert (fast not in confirm.disqualified(bench.trials)) == stays
    assert len(confirm.repeats(bench.trials)[fast]) == (confirm.ROUNDS + 1 if stays else 1)


def test_leftover_time_goes_to_a_library_that_was_left_out():
    bench = SimulatedBench(lambda c, rng: (100.0 if c.library == "torch" else 500.0, 1.0), 5, 1.0, seed=0)
    explorer = Explorer(bench, [Space(LIBRARIES[name], AXES) for name in ("torch", "deeplake")], lambda c: 1.0, seed=0)
    explorer.run(lambda essential: 4)
    assert explorer.left_out and explorer.use_leftover_time() and not explorer.left_out


def test_does_not_return_to_the_region_that_crashes():
    bench, explorer = explore(lambda c: 0 if c.workers > 8 else 100.0 * (1 + c.workers), 30)
    assert sum(trial.status == "failed" for trial in bench.trials) <= 4
    assert explorer.ranking()[0].workers == 8


def test_ends_early_once_settled():
    bench, _ = explore(lambda c: 100.0 / (1 + abs(c.workers - 4)), 1000)
    assert len(bench.trials) < len(Space(LIBRARIES["torch"], AXES).grid())


def test_a_short_budget_names_what_it_left_out():
    _, explorer = explore(lambda c: 100.0, 2.5, ("torch", "deeplake", "webdataset"))
    assert [candidate.library for candidate in explorer.left_out] == ["webdataset"]


def test_an_earlier_winner_is_tried_at_once():
    earlier = LIBRARIES["torch"].candidate({"num_workers": 32, "batch_size": 128})
    bench, _ = explore(lambda c: 100.0, 10, hints=[earlier])
    assert bench.trials[1].candidate == earlier


def test_a_resumed_search_repeats_nothing():
    bench, _ = explore(lambda c: 100.0 + c.workers, 6)
    resumed = SimulatedBench(lambda candidate, rng: (100.0 + candidate.workers, 1.0), 6, 1.0, seed=0)
    resumed.trials += bench.trials
    Explorer(resumed, [Space(LIBRARIES["torch"], AXES)], lambda candidate: 1.0, seed=0).run(lambda essential: 0)
    assert len({trial.candidate for trial in resumed.trials}) == len(resumed.trials) > len(bench.trials)


def test_identical_candidates_are_called_a_tie():
    assert share_of_ties(300) >= 0.9


def test_finalists_are_taken_by_priority_for_as_long_as_there_is_time():
    wanted = [Candidate("torch", {"batch_size": 64, "num_workers": workers}) for workers in range(5)]
    counts = [len(confirm.affordable(SimulatedBench(None, time, 1.0, 0), wanted)) for time in (1, 10, 100)]
    assert counts == [2, 4, 5]
    bench = SimulatedBench(None, 10, 1.0, 0)
    bench.trials.append(Trial("torch", {}, metrics={"audit_s": 0.5}))
    assert len(confirm.affordable(bench, wanted)) == 3  # as the first repeat of each is audited


def test_two_repeats_far_apart_are_no_tie():
    fast, slow = (Candidate("torch", {"batch_size": 64, "num_workers": workers}) for workers in (2, 0))
    assert confirm.tied_with_fastest({fast: [419, 428], slow: [337, 318]}) == [fast]
    assert confirm.tied_with_fastest({fast: [419, 358], slow: [337, 378]}) == [fast, slow]
    assert confirm.tied_with_fastest({fast: [180, 143], slow: [88, 92]}) == [fast]  # as either round alone would say
    close = {fast: [118, 112], slow: [100, 102]}
    assert confirm.tied_with_fastest(close) == [fast, slow]
    assert confirm.tied_with_fastest(close, peers=[[300, 303, 298, 301]]) == [fast]


@pytest.mark.parametrize(("advantage", "winner_workers"), [(1.0, 2), (1.01, 2), (1.3, 8)])
def test_a_tie_goes_to_the_cheaper_and_a_real_lead_does_not(advantage, winner_workers):
    rivals = [Candidate("torch", {"batch_size": 64, "num_workers": workers}) for workers in (8, 2)]
    clock = iter(range(1000))

    def observe(candidate, rng):
        drift = 1 + 0.02 * next(clock)
        return 100 * drift * (advantage if candidate.workers == 8 else 1) * math.exp(rng.gauss(0, 0.02)), 1.0

    bench = SimulatedBench(observe, 12, 1.0, seed=0)
    confirm.confirm(bench, rivals)
    assert confirm.choose(confirm.repeats(bench.trials), bench.cost)[0].workers == winner_workers


def test_with_a_step_the_fewest_workers_that_feed_it_win():
    class Stepped(SimulatedBench):
        def measure(self, candidate, phase, give_up_below=None) -> Trial:
            trial = super().measure(candidate, phase)
            trial.metrics["utilisation"] = trial.rate / 200
            return trial

    bench = Stepped(lambda c, rng: (min(200.0, 110.0 * max(c.workers, 0.5)), 1.0), 30, 1.0, seed=0)
    explorer = Explorer(
        bench, [Space(LIBRARIES[name], AXES) for name in ("torch", "webdataset")], lambda c: 1.0, seed=0
    )
    explorer.run(lambda essential: 0)
    measured = {trial.candidate: [trial] for trial in bench.trials}
    assert confirm.choose(measured, bench.cost)[0].workers == 2
    assert {trial.library for trial in bench.trials} == {"torch"}  # nothing was converted


@pytest.mark.parametrize(
    ("utilisations", "fed"), [([0.951] * 4, True), ([0.949], False), ([0.96, 0.9, 0.96, 0.9], False)]
)
def test_the_study_ends_with_the_baseline_only_if_its_repeats_feed_the_step_too(utilisations, fed):
    class Recorded(SimulatedBench):
        def measure(self, candidate, phase, give_up_below=None):
            trial = super().measure(candidate, phase)
            trial.metrics["utilisation"] = utilisations[len(self.trials) - 1]
            return trial

    bench = Recorded(lambda candidate, rng: (20.0, 1.0), 30, 1.0, seed=0)
    assert baseline_feeds_the_step(bench, bench.measure(LIBRARIES["torch"].candidate({}), "baseline")) == fed
    assert len(bench.trials) == len(utilisations)

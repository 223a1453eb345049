"""`tune` from start to end, with simulated trials on a simulated clock."""

import re
from types import SimpleNamespace

import pytest

from suite.catalog.knobs import MAIN, STOCK_PIPELINE
from suite.catalog.libraries import LIBRARIES
from suite.search import confirm
from suite.search.space import Space
from suite.study import procedures
from suite.study.budget import Clock
from suite.values.options import Options

from simulation import SimulatedBench

AXES = {"num_workers": (2, 0, 1, 3, 4), "batch_size": (64, 16, 32, 128, 256), "prefetch": (2, 1, 4, 8)}
AXES |= {"persistent_workers": (True,), "pin_memory": (False,)}
RATES = {"torch": 600, "spdl": 900, "deeplake": 800, "webdataset": 500, "litdata": 400, "huggingface": 300}


class SimulatedStudy(SimulatedBench):
    fleet = None

    def __init__(self, libraries, budget, trial_seconds):
        def observe(candidate, rng):
            return RATES[candidate.library] * min(2, candidate.workers + 0.5) * rng.lognormvariate(
                0, 0.05
            ), trial_seconds

        super().__init__(observe, 0, trial_seconds, seed=0)
        self.options, self.libraries, self.said = Options(budget=budget), libraries, []
        self.library = LIBRARIES.get
        clock = Clock(budget, 0)
        clock.elapsed = lambda: len(self.trials) * trial_seconds
        self.remaining = clock.remaining
        self.log = SimpleNamespace(clock=clock, live=SimpleNamespace(say=self.said.append))
        self.estimates = SimpleNamespace(reading_seconds=lambda *_: trial_seconds)
        baseline = LIBRARIES["torch"].candidate({"num_workers": 1} | STOCK_PIPELINE)
        self.data = SimpleNamespace(baseline=baseline, baseline_is_users=True, ceiling_of=lambda candidate: 1.0)
        self.data.workload = SimpleNamespace(population=None)
        self.conditions, self.is_sound = lambda candidate: [], lambda trial: True

    def open_spaces(self, phase):
        libraries = [LIBRARIES[name] for name in self.libraries]
        return [Space(one, {knob: AXES[knob] for knob in AXES if knob in one.knobs}) for one in libraries]


@pytest.fixture
def tuned(monkeypatch):
    for touches_the_data in ("_say_if_too_slow", "_take_sample", "_earlier_winners"):
        monkeypatch.setattr(procedures, touches_the_data, lambda *_: [])

    def tune(libraries, budget, trial_seconds=2.5):
        study = SimulatedStudy(list(RATES)[:libraries], budget, trial_seconds)
        procedures.tune(study)
        return study

    return tune


def searched_in_full(study):
    def values(library, knob):
        return {trial.settings.get(knob.name) for trial in study.trials if trial.library == library} - {None}

    return {library for library in study.libraries if all(len(values(library, knob)) >= 3 for knob in MAIN)}


@pytest.mark.parametrize(("libraries", "trial_seconds"), [(1, 2.5), (6, 2.5), (3, 30)])
def test_without_a_budget_every_library_is_searched_in_about_the_time_that_was_said(tuned, libraries, trial_seconds):
    study = tuned(libraries, None, trial_seconds)
    assert searched_in_full(study) == set(study.libraries) and study.shortfall.with_one_budget(None) == (None, [])
    assert min(sorted(map(len, confirm.repeats(study.trials).values()))[-2:]) >= confirm.ROUNDS
    minutes = int(re.search(r"about (\d+) min", study.said[0])[1])
    assert 0.5 < study.log.clock.elapsed() / (60 * minutes) < 1.2  # it ends early once every sweep has its answer


def test_a_short_budget_screens_all_sweeps_the_plain_loader_and_the_leader_and_names_a_budget_for_the_rest(tuned):
    study = tuned(6, 200)
    assert {trial.library for trial in study.trials} == set(RATES) and study.log.clock.elapsed() <= 200
    plain, leader = study.sweeper.pipelines[:2]
    assert plain.is_plain and leader.start.library == "spdl"
    assert all(pipeline.sweeps[0].comparison() for pipeline in (plain, leader))
    assert set(study.shortfall.only_screened) >= set(RATES) - {"spdl", "torch"}
    assert searched_in_full(tuned(6, study.shortfall.enough_seconds)) == set(RATES)


def test_without_a_budget_each_librarys_best_and_the_plain_loaders_are_repeated(tuned):
    study = tuned(6, None)
    repeated = {candidate for candidate, trials in confirm.repeats(study.trials).items() if len(trials) > 1}
    assert repeated >= {study.data.baseline, *map(study.sweeper.recommended, study.sweeper.pipelines)}
    assert len(study.sweeper.pipelines) == 1 + len(RATES)

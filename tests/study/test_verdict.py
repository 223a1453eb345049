"""What a study concludes from recorded trials, with causes and noise that were planted."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from suite.catalog.libraries import LIBRARIES
from suite.report import pasting, tables, verdict
from suite.study import conclusion, diagnosis, ranking
from suite.study.budget import Shortfall
from suite.study.data import Route
from suite.study.study import Study
from suite.values import evidence, units
from suite.values.conditions import PERSISTENT, Hazard, Reliance
from suite.values.machine import Machine
from suite.values.options import TUNE, Options
from suite.values.result import Conversion, DatasetFacts, StudyResult
from suite.values.spec import Level
from suite.values.stages import Cost, Profile
from suite.values.trial import Trial

TORCH = LIBRARIES["torch"].without_image_knobs()
MACHINE = Machine(16, 16.0, "cpu", 2**36, 2**35, 2**34, 2**20, (), "Linux", "host")
COSTS = {"read": Cost(0.0001, 0), "getitem": Cost(0.004, 0.004)}


def setting(**knobs):
    return TORCH.candidate({"num_workers": 1, "persistent_workers": False, "pin_memory": False} | knobs)


BASELINE, MORE = setting(), setting(num_workers=3)


def trials(candidate, rates, phase="confirm", **metrics):
    metrics = {"cpu_s_per_1000": 4, "peak_memory_mb": 1} | metrics
    return [Trial("torch", candidate.settings, phase=phase, samples_per_s=rate, metrics=metrics) for rate in rates]


def route(_, candidate):
    conditions = [Reliance(PERSISTENT)] if candidate.settings.get("persistent_workers") else []
    return Route(min(2, candidate.workers), 0, conditions, Level.ARGUMENTS if pasting.is_plain(candidate) else None)


def conclude(recorded, samples=16_000, costs=COSTS, ceiling=math.inf, max_memory=None, library=TORCH, **options):
    workload = SimpleNamespace(population=samples, local_ranks=1, nodes=1)
    data = SimpleNamespace(baseline=BASELINE, torch=TORCH, share=MACHINE, workload=workload, profile=Profile(costs, 1))
    data.stages_of, data.ceiling = lambda *_: costs, lambda *_: ceiling
    data.options, data.machine, data.route = Options(json="r.json", max_memory=max_memory, **options), MACHINE, route
    data.learn_from, data.holds_for_all_data = lambda trials: None, lambda trial: True
    log, measurer = SimpleNamespace(trials=recorded, clock=None), SimpleNamespace(runner=None)
    log.journal = SimpleNamespace(header={})
    study = Study(TUNE, data, {"torch": library}, log, measurer)
    ranked = ranking.rank(study)
    result = StudyResult(
        **vars(ranked),
        **dict.fromkeys(["run_id", "created", "report"], ""),
        command="tune",
        interrupted=False,
        succeeded=True,
        machine=MACHINE,
        dataset=DatasetFacts("own.py:loader", samples=samples, own_settings=BASELINE.settings, built_at="own.py:7"),
        trials=recorded,
        options=study.options,
        versions={},
        diagnosis=diagnosis.diagnose(study, ranked.best, ranked.baseline, measure=True),
        settling_budget=evidence.settling_budget(ranked.best, ranked.leaderboard, 60),
    )
    result.verdict = verdict.of(result)
    return result, " ".join([result.verdict, *verdict.explanation(result)])


WITH_STEP = COSTS | {"step": Cost(0.005, 0)}


def test_a_clear_gain_is_claimed_with_the_change_to_paste():
    result, text = conclude(trials(BASELINE, [100, 102, 99]) + trials(MORE, [300, 296, 305]))
    assert text.startswith("Use torch (workers 3") and "3.0× the baseline" in text and result.settling_budget is None
    pasted = pasting.code(result)
    assert "At own.py:7" in pasted and "num_workers=3, prefetch_factor=2, persistent_workers=False, pin_" in pasted
    assert "loader = suite.load('r.json', loader).train_dataloader()" in pasted and "trainer" not in pasted


@pytest.mark.parametrize("pays_after", [None, 4])
def test_converting_is_advised_against_only_if_no_row_says_that_it_pays(pays_after):
    result, _ = conclude(trials(BASELINE, [100, 102, 99]) + trials(MORE, [300, 296, 305]))
    result.baseline.conversion = Conversion(10, 1e9, True, pays_after)
    assert ("Do not convert" in " ".join(verdict.explanation(result))) == (pays_after is None)


def test_a_restart_is_not_blamed_on_the_step():
    recorded = trials(BASELINE, [140, 141, 139], utilisation=0.7, steady_utilisation=0.99, restart_s=0.9)
    _, text = conclude(recorded, samples=420, costs=WITH_STEP)
    assert "restarting the workers" in text and "faster step" not in text and "not the problem" not in text


def test_a_step_that_waits_is_not_called_fed():
    _, text = conclude(trials(BASELINE, [118, 119, 117], utilisation=0.59, steady_utilisation=0.6), costs=WITH_STEP)
    assert "not the problem" not in text and "your Dataset's own code" in text and "waits for data 41%" in text


def test_single_search_trials_do_not_outvote_the_interleaved_pair():
    searched = trials(BASELINE, [150], "baseline") + trials(MORE, [255], "search")
    result, text = conclude(searched + trials(BASELINE, [258]) + trials(MORE, [227]))
    assert result.best.is_baseline and text.startswith("Too little evidence") and "×" not in text


@pytest.mark.parametrize(
    "recorded",
    [
        trials(BASELINE, [150, 330, 180, 310]) + trials(MORE, [330, 340, 400, 315]),
        trials(BASELINE, [19_000, 54_000]),
    ],
)
def test_too_little_evidence_is_called_that_with_the_budget_to_settle_it(recorded):
    _, text = conclude(recorded)
    assert text.startswith("Too little evidence") and "--budget" in text and "Keep the baseline" not in text


def test_wide_intervals_that_lie_far_apart_are_evidence_enough():
    result, text = conclude(trials(BASELINE, [100, 130]) + trials(MORE, [800, 1100]))
    assert result.best.ci95[1] > 2 * result.best.ci95[0] > 4 * result.baseline.ci95[1]
    assert text.startswith("Use torch (workers 3") and "× the baseline" in text and "evidence" not in text
    _, text = conclude(trials(BASELINE, [800, 1100]) + trials(MORE, [100, 130]))
    assert text.startswith("Keep the baseline") and "evidence" not in text


@pytest.mark.parametrize(("settling", "named"), [(None, "5m"), (120, "5m"), (600, "10m")])
def test_an_answer_names_one_budget(settling, named):
    settled, warnings = Shortfall(["ffcv"], ["webdataset"], 300).with_one_budget(settling)
    assert [f"--budget {named} " in warning.message for warning in warnings] == [True, True]
    assert (settled and units.whole_minutes(settled)) == (settling and named)


@pytest.mark.parametrize("storage", ["encoded", "decoded"])
def test_no_verdict_is_given_on_a_storage_that_was_not_tried(storage):
    result, _ = conclude(trials(BASELINE, [100, 102, 99]) + trials(MORE, [300, 296, 305]))
    result.dataset = replace(result.dataset, task="classification")
    result.baseline.settings = BASELINE.settings | {"storage": storage}
    result.baseline.conversion = Conversion(10, 1e9, True, None)
    text = " ".join(verdict.explanation(result))
    assert ("Do not convert" in text) == (storage == "decoded") != ("storage=decoded has no figure" in text)


def test_a_ceiling_that_the_winner_exceeds_is_not_printed():
    recorded = trials(BASELINE, [100, 102, 99]) + trials(MORE, [223, 225, 221])
    assert (
        "ceiling" not in conclude(recorded, ceiling=166)[1]
        and "89% of its ceiling" in conclude(recorded, ceiling=250)[1]
    )


def test_a_change_needs_a_gain_beyond_the_noise():
    recorded = trials(BASELINE, [189, 190, 190], utilisation=0.948) + trials(MORE, [192, 191, 193], utilisation=0.96)
    assert conclude(recorded, costs=WITH_STEP)[1].startswith("Keep the baseline")


def test_a_gain_that_rests_on_a_condition_is_shown_but_not_recommended():
    persistent = setting(num_workers=3, persistent_workers=True)
    result, text = conclude(trials(BASELINE, [100, 101]) + trials(MORE, [300, 302]) + trials(persistent, [450, 453]))
    assert result.best.candidate == MORE
    assert "1.50× the winner" in text and "does not change between epochs" in text and "--accept persistent" in text


@pytest.mark.parametrize(
    ("finding", "flag"),
    [({"pixel_change": 1.3}, "pixels"), ({"pixel_change": 0.9}, None)],
)
def test_what_only_an_audit_shows_is_a_condition_too(finding, flag):
    more = LIBRARIES["torch"].candidate(MORE.settings)
    recorded = trials(BASELINE, [100, 101]) + trials(more, [300, 302], **finding)
    result, text = conclude(recorded, library=LIBRARIES["torch"])
    assert result.best.is_baseline == bool(flag) == (f"--accept {flag}: torch (workers 3" in text)
    assert conclude(recorded, library=LIBRARIES["torch"], accept=[flag])[0].best.candidate == more


@pytest.mark.parametrize(
    ("larger", "size"),
    [
        (trials(setting(num_workers=3, batch_size=128), [400, 404, 398]), 128),
        (trials(setting(num_workers=3, batch_size=128), [330, 280, 320]), 64),
        (trials(setting(num_workers=3, batch_size=128), [900], "search"), 64),
        (
            trials(setting(num_workers=2, batch_size=128), [301, 303, 300]),
            64,
        ),  # it would win the tie, with fewer workers
    ],
)
def test_the_batch_size_changes_only_for_a_gain_over_the_same_settings_in_the_repeats(larger, size):
    result, _ = conclude(trials(BASELINE, [100, 101, 99]) + trials(MORE, [300, 302, 297]) + larger)
    assert result.best.candidate.batch_size == size and result.best.candidate.workers == 3


def test_kept_workers_are_explained_and_a_condition_without_a_gain_is_named():
    result, _ = conclude(trials(BASELINE, [100, 101]) + trials(setting(persistent_workers=True), [99], "search"))
    result.worker_hazards = [Hazard("position", "the sampler has a position")]
    text = " ".join(verdict.explanation(result))
    assert "keeps its workers, because the sampler has a position" in text
    assert "No gain was seen from --accept persistent_workers" in text


@pytest.mark.parametrize("has_wrong_content", [True, False])
def test_wrong_content_rules_out_each_setting_under_which_samples_take_that_way(has_wrong_content):
    invalid = Trial("torch", setting(num_workers=8).settings, "invalid", has_wrong_content=has_wrong_content)
    result, _ = conclude([invalid, *trials(BASELINE, [100, 101]), *trials(MORE, [300, 302])])
    assert result.best.candidate == (BASELINE if has_wrong_content else MORE)


@pytest.mark.parametrize("beyond", [{"peak_memory_mb": 9}, {"epoch_growth_mb": 9}, {"mixing": 0.5}])
def test_a_setting_beyond_a_limit_is_not_recommended(beyond):
    result, _ = conclude(trials(BASELINE, [100, 101]) + trials(MORE, [300, 302], **beyond), max_memory=5_000_000)
    assert result.best.is_baseline


def test_sixteen_thousand_photographs_are_no_small_dataset():
    recorded = trials(BASELINE, [100, 101]) + trials(setting(batch_size=256), [300, 302])
    codes = [
        [warning.code for warning in conclusion.warnings_about(conclude(recorded, samples)[0])]
        for samples in (16_000, 500)
    ]
    assert ["small-dataset" in own for own in codes] == [False, True]


def test_the_best_for_a_batch_size_is_the_fastest_that_was_measured():
    slow, fast, winner = (setting(batch_size=size, num_workers=n) for size, n in ((32, 1), (32, 4), (64, 4)))
    recorded = trials(slow, [830, 832]) + trials(fast, [1900], "search") + trials(winner, [2000, 2010])
    result, _ = conclude(trials(BASELINE, [800, 801]) + recorded)
    assert [row.candidate for row in result.by_batch_size] == [fast, winner]
    assert tables.of_result(result)[0].rows[0][0] == "winner"

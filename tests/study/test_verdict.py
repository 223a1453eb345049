"""What a study concludes from recorded trials, with causes and noise that were planted."""

import math
import random
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from suite.catalog import knobs
from suite.catalog.libraries import LIBRARIES
from suite.report import html, pasting, plain, tables, verdict
from suite.search.space import Space
from suite.search.sweep import Sweep
from suite.search.sweeper import Pipeline, Sweeper
from suite.study import conclusion, diagnosis, ranking
from suite.study.budget import Shortfall
from suite.study.data import Route
from suite.study.study import Study
from suite.values import evidence, units
from suite.values.conditions import PERSISTENT, Hazard, Reliance
from suite.values.machine import Machine
from suite.values.options import TUNE, Options
from suite.values.result import Conversion, DatasetFacts, KnobEffect, StudyResult
from suite.values.script import LoaderKey, Pace, ScriptLoader, ScriptResult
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
    return Route(min(2, candidate.workers), 0, conditions, Level.ARGUMENTS if plain.is_plain(candidate) else None)


def conclude(recorded, samples=16_000, costs=COSTS, ceiling=math.inf, max_memory=None, library=TORCH, **options):
    workload = SimpleNamespace(population=samples, local_ranks=1, nodes=1)
    data = SimpleNamespace(baseline=BASELINE, torch=TORCH, share=MACHINE, workload=workload, profile=Profile(costs, 1))
    data.stages_of, data.ceiling = lambda *_: costs, lambda *_: ceiling
    data.options, data.machine, data.route = Options(json="r.json", max_memory=max_memory, **options), MACHINE, route
    data.learn_from, data.holds_for_all_data = lambda trials: None, lambda trial: True
    log, measurer = SimpleNamespace(trials=recorded, clock=None), SimpleNamespace(runner=None)
    log.journal = SimpleNamespace(header={})
    study = Study(TUNE, data, {"torch": library}, log, measurer)
    if any(trial.phase == "sweep" for trial in recorded):
        space = Space(TORCH, {name: (value,) for name, value in MORE.settings.items()} | {"num_workers": (3, 1)})
        sweeps = [Sweep(space, MORE, "num_workers", recorded)]
        study.sweeper = Sweeper(study, [Pipeline(space, MORE, is_plain=True, sweeps=sweeps)], 0)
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
        settling_budget=evidence.settling_rounds(ranked.best, ranked.leaderboard, 15) and 90,
    )
    result.verdict = verdict.of(result)
    return result, " ".join([result.verdict.splitlines()[1], *verdict.explanation(result)])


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
    result, text = conclude(recorded)
    assert text.startswith("Too little evidence") and "--budget" in text and "Keep the baseline" not in text
    assert 'class="verdict unsure"' in html.study_page(result)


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
    assert "made 1.50× (1.4" in text and "does not change between epochs" in text and "--accept persistent" in text


@pytest.mark.parametrize(
    ("finding", "flag"),
    [({"pixel_change": 1.3}, "pixels"), ({"pixel_change": 0.9}, None)],
)
def test_what_only_an_audit_shows_is_a_condition_too(finding, flag):
    more = LIBRARIES["torch"].candidate(MORE.settings)
    recorded = trials(BASELINE, [100, 101]) + trials(more, [300, 302], **finding)
    result, text = conclude(recorded, library=LIBRARIES["torch"])
    assert result.best.is_baseline == bool(flag) == (f"--accept {flag}: num_workers=3" in text)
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


def test_a_lucky_single_trial_is_ranked_nowhere():
    slow, lucky, winner = (setting(batch_size=size, num_workers=n) for size, n in ((32, 1), (32, 4), (64, 4)))
    recorded = trials(slow, [830, 832]) + trials(lucky, [4980], "search") + trials(winner, [1960, 1950])
    recorded += trials(setting(persistent_workers=True), [3000], "search")
    result, _ = conclude(trials(BASELINE, [800, 801]) + recorded)
    assert [row.candidate for row in result.by_batch_size] == [slow, winner]
    leaderboard, unranked, *_ = tables.of_result(result)
    assert leaderboard.rows[0][0] == "winner" and [row.repeats for row in leaderboard.subjects] == [2, 2, 2]
    assert unranked.title.startswith("Not ranked") and result.leaderboard[3:] == unranked.subjects
    assert all(row.speedup is None for row in unranked.subjects)


def test_drift_that_the_repeats_share_does_not_hide_a_gain():
    result, _ = conclude(trials(BASELINE, [100, 200, 140]) + trials(MORE, [130, 262, 181]))
    assert 1.25 < result.best.speedup_ci95[0] < 1.3 < result.best.speedup_ci95[1] < 1.35


def effect(knob, finding, **whose):
    return KnobEffect("torch", knob, [1, 2], [1.0, 1.0], [1, 2], 1.0, finding == "matters", finding=finding, **whose)


def test_the_verdict_is_three_lines_a_plain_loader_the_winner_and_the_knobs():
    cached = TORCH.candidate(MORE.settings)
    cached = replace(cached, settings=cached.settings | {"fetch": "batch"})
    recorded = trials(BASELINE, [100, 102, 99]) + trials(MORE, [300, 306, 297]) + trials(cached, [900, 910, 890])
    result, _ = conclude(recorded, library=TORCH.with_knobs([*TORCH.own_knobs, knobs.FETCH]))
    findings = {"num_workers": ("matters", "matters"), "batch_size": ("flat", "unsure"), "prefetch": ("flat", "flat")}
    for knob, (of_plain, of_winner) in findings.items():
        result.knobs += [effect(knob, of_plain, plain=True), effect(knob, of_winner, winner=True)]
    first, second, third = verdict.of(result).splitlines()
    assert "use num_workers=3, prefetch_factor=2, persistent_workers=False" in first and "3.0× (" in first
    assert second.startswith("Use torch (workers 3") and "9.0× the baseline" in second
    assert third == (
        "Knobs that do not matter here (within 10%): batch size (plain loader only), prefetch. "
        "Knobs that do: workers. Unsure: batch size (winner only)."
    )


@pytest.mark.parametrize(("rate", "opening"), [(200, "use num_workers=3"), (100, "keep num_workers=1")])
def test_workers_that_only_the_sweep_had_time_for_are_still_the_plain_answer(rate, opening):
    whole = replace(MORE, settings=MORE.settings | {"fetch": "batch"})
    recorded = trials(BASELINE, [100, 102, 99]) + trials(whole, [900, 910, 890])
    for candidate, rates in {BASELINE: [100, 103, 98], MORE: [rate, rate + 1, rate - 1]}.items():
        recorded += [replace(t, group=n) for n, t in enumerate(trials(candidate, rates, "sweep"), 1)]
    result, _ = conclude(recorded, library=TORCH.with_knobs([*TORCH.own_knobs, knobs.FETCH]))
    first = result.verdict.splitlines()[0]
    assert opening in first and ("1.99× (" in first) == ("num_workers=3" in pasting.code(result)) == (rate == 200)


def test_workers_that_gain_in_the_sweep_but_are_kept_are_said_to_need_a_flag():
    result, _ = conclude(trials(BASELINE, [100, 102, 99]) + trials(MORE, [90], "search"))
    result.worker_hazards = [Hazard("position", "the sampler has a position")]
    result.knobs = [replace(effect("num_workers", "matters", plain=True), near_best=[2])]
    assert verdict.of(result).splitlines()[0].endswith("were shown to gain without --accept.")


def test_the_plain_answer_is_one_that_the_framework_can_pass_on():
    deeper = setting(num_workers=3, prefetch=8)
    recorded = trials(BASELINE, [100, 102, 99]) + trials(MORE, [200, 204, 197]) + trials(deeper, [300, 306, 297])
    result, _ = conclude(recorded, script=["yolo", "train"])
    training = ScriptLoader(LoaderKey("own.py:7"), built_by="ultralytics", flags={"num_workers": "workers="})
    result.script = ScriptResult(training, not_measured="there was no time")
    assert "num_workers=3, prefetch_factor=2" in verdict.of(result).splitlines()[0]
    assert "# With plain PyTorch, 200" in pasting.code(result) and "\nworkers=3" in pasting.code(result)


@pytest.mark.parametrize(
    ("before", "after", "remark"),
    [(104, 290, None), (70, 205, "show a like gain"), (100, 150, "contradicts the trials")],
)
def test_a_script_contradicts_the_trials_only_by_another_gain(before, after, remark):
    result, _ = conclude(trials(BASELINE, [100, 102, 99]) + trials(MORE, [300, 306, 297]), script=["train.py"])
    training = ScriptLoader(LoaderKey(), 250, 64, pace=Pace(0, 64 / before), tuned_pace=Pace(0, 64 / after))
    result.script = ScriptResult(training, samples_per_s=before, tuned_samples_per_s=after)
    line = verdict.of(result).splitlines()[1]
    assert f"{after / before:.2f}×" in line and (remark in line if remark else "trials" not in line)


def drawn_result(rng):
    """A study with a step, and perhaps a script whose own timings have little to do with its trials'."""
    step, recorded = rng.uniform(0.001, 0.01), []
    others = rng.sample([MORE, setting(num_workers=6), setting(persistent_workers=True)], rng.randint(0, 3))
    for candidate in [BASELINE, *others]:
        repeats, share = rng.choice([1, 3, 3]), rng.choice([rng.uniform(0.2, 1), rng.uniform(0.85, 1)])
        rates = [share / step * rng.uniform(0.97, 1) for _ in range(repeats)]
        busy = rng.choice([share, rng.uniform(share, 1)])  # a step that competes with the workers takes longer
        recorded += trials(candidate, rates, "confirm" if repeats > 1 else "search", utilisation=busy)
    result, _ = conclude(recorded, costs=COSTS | {"step": Cost(step, 0)})
    if rng.random() < 0.5:
        before, after = (Pace(0, 64 * step / rng.uniform(0.3, 1)) for _ in range(2))
        after = before if result.best.is_baseline else min(before, after, key=lambda pace: pace.batch)
        training = ScriptLoader(LoaderKey(), 250, 64, step=f"{64e3 * step}ms", pace=before, tuned_pace=after)
        rates = {"samples_per_s": training.rate(False), "tuned_samples_per_s": training.rate(True)}
        result.script = ScriptResult(training, **rates)
    return result


@pytest.mark.parametrize("seed", range(4))
def test_no_drawn_result_gives_a_long_verdict_or_one_that_contradicts_itself(seed):
    rng = random.Random(seed)
    for _ in range(100):
        result = drawn_result(rng)
        lines = [*verdict.of(result).splitlines(), *verdict.explanation(result)]
        text, best = " ".join(lines), result.best
        assert len(verdict.of(result).splitlines()) == 3 and len(lines) <= 12, text

        def shares(pattern, text=text):
            return [int(number) / 100 for number in re.findall(pattern, text)]

        waits, bounds = shares(r"waits for data (\d+)%"), shares(r"gain more than (\d+)%")
        busy = shares(r"keeps the step (\d+)% busy") + shares(r"step is (?:then )?busy (\d+)%")
        assert len(set(busy)) <= 1, text
        if best.is_baseline:
            assert all(abs(1 - share - waits[0]) < 0.015 for share in busy), text
            assert all(bound > waits[0] - 0.015 for bound in bounds), text
        for bound in bounds:
            assert all(row.rate / best.rate < 1.006 + bound for row in result.leaderboard), text
        if "bottleneck is the training step" in text or "not the problem" in text:
            assert waits[0] <= 0.2, text
        if len(result.trials) == len(best.rates):
            assert "faster" not in " ".join(lines[:3]) and "no other arguments were tried" in text, text
        if re.search(r"--accept \w+:", text):
            assert "nothing was measurably faster." not in text and "shown to gain." not in text, text

"""What the plots, the tables and a comparison show of a result."""

from dataclasses import replace

import pytest
from PIL import Image

from suite.report import charts, comparison, pictures, tables
from suite.values.result import KnobEffect
from suite.values.script import LoaderKey, ScriptLoader, ScriptResult

from script_results import result_of


def effect(values, rates, **whose):
    intervals = [[1, 1] if rate == max(rates) else [0.9 * rate / max(rates), 1.1 * rate / max(rates)] for rate in rates]
    costs = {"own_memory_mb": [100.0 * value for value in values], "cpu_s_per_1000": [2.0] * len(values)}
    return KnobEffect("torch", "num_workers", values, rates, [], 2, True, 1, "matters", intervals, **costs, **whose)


@pytest.fixture
def result():
    found = replace(result_of(ScriptResult(ScriptLoader(LoaderKey(samples=100))), num_workers=4), script=None)
    found.trials = found.leaderboard
    found.knobs = [effect([0, 1, 2], [300, 351, 700], plain=True), effect([1, 2, 4], [1300, 2630, 2500], winner=True)]
    return found


def test_a_knobs_plot_has_each_loaders_measured_rates_at_their_values(result):
    (figure,) = charts.StudyCharts(result).knobs()
    labels = figure["layout"]["xaxis"]["ticktext"]
    lines = [dict(zip((labels[x] for x in line["x"]), line["y"], strict=True)) for line in figure["data"]]
    assert lines == [{"0": 300, "1": 351, "2": 700}, {"1": 1300, "2": 2630, "4": 2500}]
    assert figure["data"][0]["error_y"]["array"] == pytest.approx([30, 35.1, 0])


def test_the_table_gives_memory_and_cores_beside_each_rate(result):
    table = next(table for table in tables.of_result(result) if table.title == "What each knob does")
    assert table.rows[3] == [
        "torch, the winner",
        "num_workers",
        "matters",
        "1",
        "1,300",
        "49% (44% to 54%)",
        "2.6",
        "100 MB",
    ]


def test_each_plot_is_saved_as_a_picture(result, tmp_path):
    pictures.save(result, tmp_path)
    assert {file.stem: Image.open(file).width for file in tmp_path.iterdir()} == {"num_workers": 650, "ranking": 650}


@pytest.mark.parametrize(
    ("rates", "claim"),
    [
        ([600, 610, 590], "b.json is faster than a.json"),
        ([100, 101, 99], "a.json is faster than b.json"),
        ([280, 330, 300], "Neither b.json nor a.json was shown to be faster"),
    ],
)
def test_a_comparison_names_the_files_the_faster_one_and_the_options_that_differ(result, rates, claim):
    first = replace(result.best, rates=[300, 303, 297])
    second = replace(first, rates=rates, samples_per_s=rates[0])
    narrowed = replace(result, options=replace(result.options, set={"storage": ["encoded"]}))
    said = comparison.sentences(comparison.entries([("a.json", result, first), ("b.json", narrowed, second)]))
    assert said[0].startswith(claim) and said[1:] == ["Only b.json had --set storage=encoded."]

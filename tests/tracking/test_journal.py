"""A study on disk. Its copy in MLflow is tested with real studies, in `study/`."""

import pytest

from suite.tracking.journal import Journal
from suite.values.trial import Trial


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUITE_CACHE_DIR", str(tmp_path))


def test_a_study_is_found_by_each_of_its_ids_but_not_by_a_few_characters():
    journal = Journal.create(launcher_run_id="x" * 32)
    journal.update(run_id="y" * 32)
    for run_id in (journal.folder.name, "x" * 32, "y" * 8):
        assert Journal.find(run_id).folder == journal.folder
    assert Journal.find("y" * 7) is None


def test_trials_come_back_in_order_and_one_saved_twice_comes_once():
    journal = Journal.create()
    for number, rate in [(10, 1.0), (2, 2.0), (10, 3.0)]:
        journal.save(Trial("torch", {}, number=number, samples_per_s=rate))
    assert [(trial.number, trial.rate) for trial in Journal(journal.folder).trials()] == [(2, 2.0), (10, 3.0)]


@pytest.mark.parametrize("header", ['{"format": 1, "run_', '{"format": 99}'])
def test_a_damaged_or_newer_study_does_not_hide_the_others(header):
    sound, other = Journal.create(), Journal.create()
    (other.folder / "study.json").write_text(header)
    assert [journal.folder for journal in Journal.all()] == [sound.folder]

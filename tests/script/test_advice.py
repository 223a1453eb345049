"""The answer for a script, in its own terms and in those of the library that builds its loader."""

import runpy
import sys
from dataclasses import replace

import pytest

from suite.report import pasting, script_verdict
from suite.script import run
from suite.script.inside import flags, hooks, terms
from suite.system import source
from suite.user_loader import origins
from suite.values.script import FewerThreads, LoaderKey, Pace, ScriptLoader, ScriptResult

from script_results import result_of

LIBRARY = """
import sys
from types import SimpleNamespace
from torch.utils.data import DataLoader

def make(size, jobs=1):
    count = min(jobs, 64)
    return DataLoader(range(size), 4, num_workers=count, prefetch_factor=4 if count else None)

class Trainer:
    def __init__(self, **given):
        self.args = SimpleNamespace(**{"size": 8, "workers": 1, "device": "gpu"} | given)
        if self.args.device == "cpu":
            self.args.workers = 0
        self.loader = make(int(self.args.size), jobs=self.args.workers)

def main():
    given = dict(word.split("=") for word in sys.argv[1:])
    return Trainer(**{name: int(value) if value.isdigit() else value for name, value in given.items()}).loader
"""


class Notes(hooks.Listener):
    def made(self, loader):
        terms.note(loader)


@pytest.fixture
def built(tmp_path, monkeypatch):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "a_framework.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(packages)
    monkeypatch.setattr(terms, "_libraries", {})
    monkeypatch.setattr(flags, "_options", [])
    monkeypatch.setattr(source.sysconfig, "get_path", lambda name: str(tmp_path / "bin"))
    hooks.listen(Notes())

    def build(file, call, *arguments):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(f"import a_framework\nloader = a_framework.{call}\n")
        monkeypatch.setattr(sys, "argv", [file, *arguments])
        return runpy.run_path(str(tmp_path / file))["loader"]

    yield build
    hooks.remove_all()
    del sys.modules["a_framework"]


@pytest.mark.parametrize(
    ("call", "keywords", "built_by"),
    [("make(8)", {"num_workers": "jobs"}, "make"), ("Trainer(size=12).loader", {"num_workers": "workers"}, "Trainer")],
)
def test_a_librarys_keyword_is_found(built, call, keywords, built_by):
    assert terms.of(built("train.py", call)) == ({}, keywords, built_by)


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        (["size=12", "workers=2"], {"num_workers": "workers="}),
        (["size=12"], {"num_workers": "workers="}),
        (["device=cpu", "workers=0"], {}),  # it would ignore any other number
    ],
)
def test_the_option_of_a_librarys_own_command_is_found(built, arguments, found):
    loader = built("bin/trainer", "main()", *arguments)
    assert terms.of(loader) == (found, {}, "a_framework") and origins.of(loader) == "a_framework.py:8"


def training(**facts):
    return ScriptLoader(LoaderKey("train.py:9", samples=800), 100, 8, 1, "10ms", **facts)


def test_the_answer_has_only_what_the_library_takes():
    script = ScriptResult(training(built_by="make", keywords={"num_workers": "jobs"}))
    assert "At train.py:9, give make:\njobs=4\n" in pasting.code(result_of(script, num_workers=4))
    assert "plain PyTorch" not in pasting.code(result_of(script, num_workers=4, prefetch=8))
    command = ScriptResult(training(built_by="a_framework", flags={"num_workers": "workers="}))
    assert pasting.code(result_of(command, num_workers=4)).endswith("Give the script:\nworkers=4")


@pytest.mark.parametrize("has_suite", [False, True])
def test_the_suite_is_imported_only_where_it_is_installed(has_suite):
    result = result_of(ScriptResult(training(), has_suite=has_suite), num_workers=4)
    assert ("import suite" in pasting.code(result)) == has_suite


def with_validation(**facts):
    validation = ScriptLoader(LoaderKey("train.py:10"), 2, 8, 1, pace=Pace(0.8, 0.1), tuned_pace=Pace(0.8, 0.1))
    return ScriptResult(training(pace=Pace(0, 0.4), tuned_pace=Pace(0, 0.1)), [replace(validation, **facts)])


@pytest.mark.parametrize("restarts", [False, True])
def test_a_validation_that_restarts_its_workers_is_named(restarts):
    said = script_verdict.about_time(with_validation(restarts_workers=restarts))
    assert ("restarts its workers" in "".join(said)) == restarts


def test_a_faster_epoch_has_fewer_validations_by_the_clock():
    script = with_validation(every_seconds=5)
    assert (script.epoch_seconds(tuned=False), script.epoch_seconds(tuned=True)) == pytest.approx((48, 12))


@pytest.mark.parametrize("is_applied", [False, True])
def test_fewer_threads_are_applied_only_if_they_were_accepted(is_applied):
    script = replace(with_validation(), threads=FewerThreads(1, 1.4, is_applied))
    result = result_of(script, num_workers=4)
    assert run.instructions_for(result, result.best).threads == (1 if is_applied else None)
    assert ("--accept training_threads" in "".join(script_verdict.about_time(script))) != is_applied

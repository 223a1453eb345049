"""Scripts to capture, and results to run them with, without a whole study."""

import json

from suite.catalog.libraries import LIBRARIES
from suite.commands.options import parse
from suite.report.terminal import Live, console
from suite.script import capturing
from suite.values.machine import Machine
from suite.values.options import Options
from suite.values.result import DatasetFacts, Diagnosis, Row, StudyResult, to_document

from helpers import PROJECT

TRAINING_SCRIPTS = PROJECT / "scripts" / "training"
THEIRS = LIBRARIES["torch"].without_image_knobs().candidate({"num_workers": 0, "batch_size": 8, "pin_memory": False})


def captured(*command, **given):
    """What the script has reported, and the options of its study."""
    options, live = parse(script=command, **given), Live(console())
    with capturing.supervising(options, live) as script:
        found = capturing.capture(script, options, live)
    return found, capturing.study_options(options, found, live)


def result_of(script, rates=(100, 300), **winning):
    """Of a study whose trials gave these rates for the script's own settings, and for the winning ones."""
    baseline = Row("torch", THEIRS.settings, samples_per_s=rates[0], allowed=True, is_baseline=True)
    best = Row("torch", THEIRS.settings | winning, samples_per_s=rates[1], allowed=True) if winning else baseline
    best.role = "winner"
    key = script.training.key
    return StudyResult(
        **dict.fromkeys(["run_id", "created", "report"], ""),
        command="tune",
        interrupted=False,
        succeeded=True,
        verdict="What the trials say.",
        machine=Machine(16, 16.0, "cpu", 2**36, 2**35, 2**34, 2**20, (), "Linux", "host"),
        dataset=DatasetFacts("loader", samples=key.samples, own_settings=THEIRS.settings, built_at=key.built_at),
        options=Options(json="r.json", script=["python", "train.py"], step=script.training.step),
        versions={},
        baseline=baseline,
        best=best,
        leaderboard=[best, baseline] if winning else [baseline],
        trials=[],
        by_batch_size=[],
        diagnosis=Diagnosis({}, "read", []),
        script=script,
    )


def stored(result, file):
    file.write_text(json.dumps(to_document(result)))
    return file

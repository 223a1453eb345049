"""Bad input gets one message and status 2, before a study is opened."""

import os
import re

import pytest

from suite.catalog.libraries import LIBRARIES
from suite.cli import cli
from suite.runner.hosts import Hosts
from suite.tracking.journal import Journal
from suite.values.errors import InputError

from helpers import run_suite


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune --data nowhere", "There is no"),
        ("tune --data .", "Found no images"),
        ("tune --data missing.py:make", "There is no file"),
        ("tune --data no_such_module:make", "There is no module"),
        ("tune --data random:cuont=5", "Did you mean 'count'"),
        ("tune --libraries torch,webdatset", "Did you mean 'webdataset'"),
        ("tune --set num_worker=2", "Did you mean 'num_workers'"),
        ("tune --set decoder=pilow", "Did you mean 'pillow'"),
        ("tune --set prefetch", "KNOB=VALUE"),
        ("tune --budget soon", "such as 90s"),
        ("tune --budget 0", "positive time"),
        ("bench --batch-size 0", "from 1 up"),
        ("tune --step 50", "has no unit"),
        ("tune --step 50ms --batch-size 16,32", "needs one batch size"),
        ("tune --recipe imagnet", "Did you mean 'imagenet'"),
        ("tune --max-memory lots", "such as 500MB"),
        ("tune --json nowhere/result.json", "Cannot write"),
        ("tune --resume 123", "There is no study"),
        ("tune --classes 99", "Unknown class '99'"),
        ("tune --accept thread", "Did you mean 'threads'"),
        ("tune --precision bf16", "that of a model"),
        ("tune --step resnet50 --precision bfloat16", "Did you mean 'bf16'"),
        ("tune --ranks 0", "from 1 up"),
        ("tune --store gs://bucket", "s3://bucket/prefix"),
        ("tune --step resnet-18", "Did you mean 'resnet18'"),
        ("tune --step fasterrcnn", "learns from boxes"),
        ("tune --recipe detection", "data with boxes"),
        ("tune --set download_threads=4", "read from S3"),
        ("tune --study-storage nonsense", "Cannot open --study-storage"),
        ("bench --target-accuracy 0.9", "Add --epochs"),
        ("bench --epochs 1 --target-accuracy 0.9", "a model as --step"),
        ("paper --scale huge", "Choose from: small, full"),
        ("install fcv", "Did you mean 'ffcv'"),
        ("compare a.json b.json", "neither a file nor a run id"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Hosts, "preload", lambda hosts: None)  # it would import PyTorch for a study that never starts
    studies = len(list(Journal.all()))
    with pytest.raises(InputError, match=re.escape(message)):
        cli(arguments.split(), standalone_mode=False)
    assert len(list(Journal.all())) == studies


def test_it_is_one_line_and_status_2():
    done = run_suite("tune", "--budget", "soon", status=2)
    (line,) = done.stderr.splitlines()
    assert line.startswith("Error: ") and "such as 90s" in line


def test_libraries_lists_the_catalog(capsys):
    cli(["libraries"], standalone_mode=False)
    printed = capsys.readouterr().out
    assert all(name in printed for name in LIBRARIES)
    assert "shuffle_buffer" in printed


@pytest.mark.full
def test_databricks_is_told_what_to_set():
    done = run_suite("tune", status=2, env=os.environ | {"MLFLOW_TRACKING_URI": "databricks"})
    assert "MLFLOW_EXPERIMENT_NAME=/Users/" in done.stderr

"""`suite tune -- python train.py`, on scripts that know nothing of the suite."""

import re
import subprocess
import sys

import pytest

from suite.report.live import Live
from suite.report.terminal import console
from suite.study import script
from suite.study.options import parse
from suite.system import references
from suite.tracking import client, experiments
from suite.values.errors import InputError

from helpers import EXAMPLES, PLUGINS, run_suite, study

PLAIN, LIGHTNING = EXAMPLES / "train_plain.py", PLUGINS / "train_lightning.py"


def tuned(tmp_path, *command):
    """In a folder of its own, which must stay empty."""
    # MLflow keeps artifacts in the folder where the experiment was made.
    experiments.for_studies(client.connect(client.tracking_uri()))
    (tmp_path / "work").mkdir()
    arguments = ["--budget", "45s", "--libraries", "torch", "--json", tmp_path / "result.json"]
    done = run_suite("tune", *arguments, "--", *command, cwd=tmp_path / "work")
    assert list((tmp_path / "work").iterdir()) == []
    return done.stdout + done.stderr


def line_of(file, text):
    return next(number for number, line in enumerate(file.read_text().splitlines(), 1) if text in line)


def run_changed(tmp_path, source, *arguments):
    (tmp_path / "changed.py").write_text(source)
    command = [sys.executable, "changed.py", *map(str, arguments)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.full
@pytest.mark.alone
def test_a_plain_script_is_tuned_and_takes_the_printed_line(tmp_path, images):
    printed = tuned(tmp_path, "python", PLAIN, images)
    assert f"train_plain.py:{line_of(PLAIN, 'train_loader = DataLoader')} (ImageFolder of 240 samples)" in printed
    assert "Now the step waits for data" in printed and "trainer.fit" not in printed
    line = re.search(r"loader = suite\.load\(.*", printed)[0].replace("loader)", "train_loader)")
    source = PLAIN.read_text().replace("    return train_loader", f"    import suite; {line}\n    return loader")
    assert "epoch 1:" in run_changed(tmp_path, source, images, "--epochs", 2)


@pytest.mark.full
@pytest.mark.alone
def test_a_lightning_script_is_tuned_and_the_printed_change_gives_the_predicted_rate(tmp_path):
    printed = tuned(tmp_path, "python", LIGHTNING, 100)
    assert f"train_lightning.py:{line_of(LIGHTNING, 'shuffle=True')}, give the DataLoader" in printed
    assert "trainer.fit(model, datamodule=suite.load(" in printed
    rate, change = re.search(r"With plain PyTorch, (\d+).*\n\s*(.*)", printed).groups()
    real = run_changed(tmp_path, LIGHTNING.read_text().replace("shuffle=True", f"shuffle=True, {change}"), 2)
    assert float(real.split()[-1]) == pytest.approx(float(rate), rel=0.2)  # it is 3 times the script's own


def captured(*command, **options):
    return script.captured(parse(script=command, **options), Live(console()))


def test_another_loader_is_picked_by_its_line_in_a_module(images, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES))
    where = f"train_plain.py:{line_of(PLAIN, 'val_loader = DataLoader')}"
    assert len(references.resolve(captured("python", "-m", "train_plain", images, loader=where).data).dataset) == 20


def test_a_loader_is_found_behind_a_wrapper(tmp_path):
    (tmp_path / "train.py").write_text(
        "import time, torch\n"
        "weight = torch.ones(1, requires_grad=True)\n"
        "def prefetched(loader):\n"
        "    yield from map(torch.Tensor.float, loader)\n"
        "for batch in prefetched(torch.utils.data.DataLoader(range(500), 5)):\n"
        "    time.sleep(0.03)\n"
        "    (weight * batch).sum().backward()\n"
    )
    options = captured("python", tmp_path / "train.py")
    assert references.resolve(options.data).batch_size == 5 and float(options.step.partition("ms")[0]) >= 30


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("print('loading'); raise KeyError('lr')", "(?s)failed with exit status 1.*loading.*KeyError: 'lr'"),
        (
            "import torch\nwhile True: torch.ones(1, requires_grad=True).backward()",
            "trains without iterating a PyTorch DataLoader",
        ),
        ("import suite; suite.datamodule([1, 2])", "already loads through the suite"),
        ("print('nothing to do')", "(?s)ended without iterating.*nothing to do"),
    ],
)
def test_a_script_that_never_trains_gets_one_message(tmp_path, source, message):
    (tmp_path / "train.py").write_text(source)
    with pytest.raises(InputError, match=message):
        captured("python", tmp_path / "train.py")


@pytest.mark.full
def test_a_constructor_takes_arguments_and_never_sees_ours(tmp_path):
    (tmp_path / "rows.py").write_text(
        "import argparse\n"
        "argparse.ArgumentParser().parse_args()\n"
        "class Rows(list):\n"
        "    def __init__(self, count): super().__init__(range(count))\n"
    )
    assert "Rows(count) needs arguments" in run_suite("check", "--data", f"{tmp_path}/rows.py:Rows", status=2).stderr
    result = study(tmp_path, "check", "--data", f"{tmp_path}/rows.py:Rows(count=70)", "--libraries", "torch")
    assert result["dataset"]["samples"] == 70

"""`suite tune -- python train.py`, on scripts that know nothing of the suite."""

import re
import venv
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from suite.catalog import steps
from suite.commands.options import parse
from suite.report.terminal import Live, console
from suite.script import capturing
from suite.script.inside.messages import Instructions, Target
from suite.system import references
from suite.tracking import client, experiments
from suite.values.errors import InputError

from helpers import EXAMPLES, run_suite, study
from script_results import TRAINING_SCRIPTS, captured

PLAIN = EXAMPLES / "train_plain.py"
HEADER = "import time, torch\nfrom torch.utils.data import DataLoader\nweight = torch.ones(1, requires_grad=True)\n"


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def line_of(file, text):
    return next(number for number, line in enumerate(file.read_text().splitlines(), 1) if text in line)


@pytest.mark.full
@pytest.mark.alone
def test_a_plain_script_is_tuned_and_runs_with_the_printed_command(tmp_path, work, images):
    experiments.for_studies(client.connect(client.tracking_uri()))  # MLflow keeps artifacts where that was made
    result = study(tmp_path, "tune", "--budget", "45s", "--libraries", "torch", "--", "python", PLAIN, images)
    assert f"train_plain.py:{line_of(PLAIN, 'train_loader = DataLoader')} (ImageFolder of 240" in result["printed"]
    assert "Now the step waits for data" in result["printed"] and "trainer.fit" not in result["printed"]
    assert not [path for path in work.iterdir() if path.name != "mlruns"]
    done = run_suite("run", tmp_path / "result.json", "--", "python", PLAIN, images, "--epochs", 2)
    assert "epoch 1:" in done.stdout and len(re.findall("^suite run: (?!Warning)", done.stderr, re.MULTILINE)) == 2
    assert re.search(r"waited for batches \d+% of the time in 2 epochs.*against \d+%", done.stderr.splitlines()[-1])


def bare_python(folder):
    """Makes an environment with only PyTorch, torchvision and what those require."""
    venv.create(folder)
    installed = {canonicalize_name(other.name) for other in metadata.distributions()}
    packages, wanted, linked = next(folder.glob("lib/*/site-packages")), ["torch", "torchvision"], set()
    while wanted:
        distribution = metadata.distribution(wanted.pop())
        if distribution.name in linked:
            continue
        linked.add(distribution.name)
        for entry in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / entry).exists():
                (packages / entry).symlink_to(distribution.locate_file(entry))
        for required in map(Requirement, distribution.requires or []):
            if canonicalize_name(required.name) in installed and (not required.marker or required.marker.evaluate()):
                wanted.append(required.name)
    return folder / "bin" / "python"


@pytest.mark.full
@pytest.mark.alone
def test_an_image_folder_is_tuned_and_run_where_there_is_only_pytorch(tmp_path, work, images):
    experiments.for_studies(client.connect(client.tracking_uri()))
    python = bare_python(tmp_path / "bare")
    (work / "train.py").write_text(
        "import importlib.util, torch, torchvision.datasets as D, torchvision.transforms as T\n"
        f"data = D.ImageFolder('{images}/train', T.Compose([T.RandomResizedCrop(32), T.ToTensor()]))\n"
        "model, seen = torch.nn.Conv2d(3, 1, 3), 0\n"
        "for x, _ in torch.utils.data.DataLoader(data, 4, shuffle=True): model(x).sum().backward(); seen += len(x)\n"
        "print(seen, importlib.util.find_spec('mlflow'))\n"
    )
    result = study(tmp_path, "tune", "--budget", "20s", "--libraries", "torch", "--", python, "train.py")
    assert f"Python is {python}" in result["printed"] and result["succeeded"]
    assert result["script"]["overruled"] is None or result["script"]["samples_per_s"]  # no failure with the winner
    assert not [trial for trial in result["trials"] if trial["status"] in ("failed", "invalid")]
    done = run_suite("run", tmp_path / "result.json", "--", python, "train.py")
    assert done.stdout.strip() == "240 None" and "suite run: " in done.stderr
    assert not re.search("Warning: .*as it is", done.stderr)


def test_accumulation_validation_and_an_option_are_seen_and_the_checkpoint_is_kept(work):
    (work / "best").write_text("days of training")
    (work / "train.py").write_text(
        f"{HEADER}import argparse, itertools\n"
        "parser = argparse.ArgumentParser(); parser.add_argument('-j', '--jobs', type=int, default=0)\n"
        "def make(size, workers, shuffle): return DataLoader(range(size), 4, shuffle, num_workers=workers)\n"
        "training = make(4000, workers=parser.parse_args().jobs, shuffle=True)\n"
        "validation = make(400, 0, False)\n"
        "for epoch in range(9):\n"
        "    batches = iter(training)\n"
        "    while drawn := list(itertools.islice(batches, 16)):\n"
        "        for batch in drawn: time.sleep(0.01); weight.sum().backward()\n"
        "    for batch in validation: pass\n"
        "    torch.save(weight, 'best')\n"
    )
    found, options = captured("python", "train.py")
    step, (validation,) = steps.named(options.step).emulation(), found.script.others
    assert step.draws == 16 and 0.01 <= step.wall < 0.16  # which the 16 together take
    assert (found.script.training.batches, found.script.training.flags) == (1000, {"num_workers": "--jobs "})
    assert (validation.passes, validation.batches) == (1, 100)
    assert len(references.resolve(found.other_references[0]).dataset) == 400
    assert (work / "best").read_text() == "days of training"


@pytest.mark.full
def test_a_check_names_the_slow_line_and_draws_that_repeat(tmp_path, work):
    (work / "train.py").write_text(
        f"{HEADER}import numpy\n"
        "class Rows(list):\n"
        "    draws = numpy.random.default_rng(0)\n"
        "    def __getitem__(self, index):\n"
        "        time.sleep(0.01)\n"
        "        return self.draws.random()\n"
        "for batch in DataLoader(Rows(range(4000)), 4, num_workers=2): weight.sum().backward()\n"
    )
    result = study(tmp_path, "check", "--budget", "5m", "--", "python", "train.py")
    assert result["verdict"].startswith("Loading is the bottleneck") and len(result["trials"]) == 1
    assert "(train.py:8): time.sleep" in result["printed"] and "its random draws repeat" in result["printed"]


@pytest.mark.full
def test_a_new_iterator_for_each_step_is_named_with_its_line(work):
    (work / "train.py").write_text(
        f"{HEADER}loader = DataLoader(range(500), 5, shuffle=True)\n"
        "while True:\n"
        "    batch = next(iter(loader))\n"
        "    weight.sum().backward()\n"
    )
    found, options = captured("python", "train.py", step="none")
    assert found.script.new_iterator_at == "train.py:6" and not steps.named(options.step).takes_time


@pytest.mark.full
def test_another_loader_is_picked_by_its_line_in_a_module(images, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES))
    where = f"train_plain.py:{line_of(PLAIN, 'val_loader = DataLoader')}"
    found, _ = captured("python", "-m", "train_plain", images, loader=where)
    assert len(references.resolve(found.reference).dataset) == 20


@pytest.mark.full
@pytest.mark.parametrize(("name", "draws"), [("with_lightning.py", 1), ("with_transformers.py", 8)])
def test_under_a_trainer_both_loaders_are_captured_and_then_timed_in_the_script(work, name, draws):
    command = ["python", str(TRAINING_SCRIPTS / name)]
    found, options = captured(*command)
    training, (validation,) = found.script.training, found.script.others
    assert steps.named(options.step).draws == draws and training.flags["num_workers"] == "--workers "
    assert (training.batches, validation.batches, validation.passes) == (160, 40, 1)
    targets = [
        Target(training.key, settings={"num_workers": 2}, timed_batches=160, draws=draws),
        Target(validation.key, timed_batches=40),
    ]
    with capturing.supervising(parse(script=command), Live(console())) as script:
        timing = capturing.run(script, Instructions("time", targets, window_seconds=0.5), 300).report
    # Sleeping gives these floors: the step's 20 ms, and 8 reads of 5 ms in the process that validates.
    assert timing.problem is None and timing.paces[0].batch >= 0.02 and timing.paces[1].batch >= 0.04
    assert not [path for path in work.rglob("*") if path.is_file()]


@pytest.mark.full
def test_a_loader_that_runs_on_is_timed_under_the_cache_and_into_its_validation(work):
    (work / "train.py").write_text(
        f"{HEADER}class Repeated:\n"
        "    def __init__(self, sampler): self.sampler = sampler\n"
        "    def __iter__(self):\n"
        "        while True: yield from self.sampler\n"
        "class Lasting(DataLoader):\n"
        "    def __init__(self, *arguments):\n"
        "        super().__init__(*arguments)\n"
        "        vars(self)['batch_sampler'] = Repeated(self.batch_sampler)\n"
        "        self.running = self._get_iterator()\n"
        "    def __len__(self): return len(self.batch_sampler.sampler)\n"
        "    def __iter__(self):\n"
        "        for _ in range(len(self)): yield next(self.running)\n"
        "training, validation = Lasting(range(4000), 4, True), Lasting(range(80), 4)\n"
        "for epoch in range(9):\n"
        "    for batch in training: time.sleep(0.01); weight.sum().backward()\n"
        "    for batch in validation: time.sleep(0.01)\n"
    )
    script = captured("python", "train.py")[0].script
    (validation,) = script.others
    assert (script.training.batches, script.epochs, validation.batches, validation.passes) == (1000, 9, 20, 1)
    targets = [
        Target(script.training.key, settings={"cache": True}, timed_batches=1000),
        Target(validation.key, timed_batches=20),
    ]
    with capturing.supervising(parse(script=["python", "train.py"]), Live(console())) as running:
        timing = capturing.run(running, Instructions("time", targets, window_seconds=0.2), 300).report
    assert all(pace.start == 0 and pace.batch >= 0.01 for pace in (timing.first_pace, timing.paces[0], timing.paces[1]))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("print('loading'); raise KeyError('lr')", "(?s)failed with exit status 1.*loading.*KeyError: 'lr'"),
        (
            "import torch\nwhile True: torch.ones(1, requires_grad=True).backward()",
            "trains without iterating a PyTorch DataLoader",
        ),
        pytest.param(
            f"{HEADER}rows = list(DataLoader(range(8), 4))\nwhile True: time.sleep(0.1); weight.sum().backward()",
            "read all of the loader at .*train.py:4 .* and now trains without it",
            marks=pytest.mark.full,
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

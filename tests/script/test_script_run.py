"""`suite run`, against the same script run without it."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from suite.user_loader.requests import FindHazards
from suite.values.script import LoaderKey, ScriptLoader, ScriptResult

from helpers import SUITE, run_suite
from script_results import TRAINING_SCRIPTS, captured, result_of, stored

SHOWS_ITS_WORKERS = """
import sys, torch
class Rows:
    def __len__(self): return 64
    def __getitem__(self, index): return getattr(torch.utils.data.get_worker_info(), "num_workers", 0)
training, validation = (torch.utils.data.DataLoader(Rows(), 8, shuffle) for shuffle in (True, False))
"""


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture
def result(tmp_path):
    """Its script has since been edited, so that the loader is on another line."""
    training = ScriptLoader(LoaderKey("train.py:99", "other calls", "Rows", 64, shuffles=True))
    return stored(result_of(ScriptResult(training), num_workers=2), tmp_path / "result.json")


def said(done):
    return [line for line in done.stderr.splitlines() if line.startswith("suite run:") and "waited" not in line]


def test_only_the_tuned_loader_gets_the_winner_and_one_line_says_so(tmp_path, result):
    shows = "print([int(next(iter(loader))[0]) for loader in (validation, training, training)], sys.argv[1:])"
    (tmp_path / "train.py").write_text(f"{SHOWS_ITS_WORKERS}{shows}; sys.exit(7)")
    done = run_suite("run", result, "--", "python", "train.py", "--json", "", status=7)
    assert done.stdout == "[0, 2, 2] ['--json', '']\n"
    (line,) = said(done)
    assert "train.py:6" in line and "workers 2" in line


def test_a_script_without_that_loader_runs_as_it_is_with_a_warning(result):
    done = run_suite("run", result, "--", "python", "-c", "print(input())", input="typed\n")
    (line,) = said(done)
    assert done.stdout == "typed\n" and "Warning" in line and "train.py:99" in line


def test_a_signal_reaches_the_script(result):
    source = "import time; print(flush=True); time.sleep(100)"
    with subprocess.Popen([*SUITE, "run", result, "--", "python", "-c", source], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == -signal.SIGTERM


@pytest.mark.full
def test_a_winner_that_no_longer_fits_leaves_the_loader_as_it_is(tmp_path):
    training = ScriptLoader(LoaderKey("train.py:6", "other calls", "Rows", 64, shuffles=True))
    result = result_of(ScriptResult(training), num_workers=2)
    result.best.library = "webdataset"  # which reads image files alone
    (tmp_path / "train.py").write_text(f"{SHOWS_ITS_WORKERS}print(int(next(iter(training))[0]))")
    done = run_suite("run", stored(result, tmp_path / "result.json"), "--", "python", "train.py")
    assert done.stdout == "0\n" and "no longer fits" in said(done)[0]


@pytest.mark.full
def test_under_torchrun_and_accelerate_each_rank_gets_the_winner(tmp_path):
    (tmp_path / "train.py").write_text(
        f"{SHOWS_ITS_WORKERS}import accelerate\n"
        "accelerator = accelerate.Accelerator(cpu=True)\n"
        "batches = list(accelerator.prepare(training))\n"
        "open(f'rank-{accelerator.process_index}', 'w').write(f'{len(batches)} {int(batches[0][0])}')\n"
    )
    result = result_of(ScriptResult(ScriptLoader(LoaderKey("train.py:6", "", "Rows", 64, True))), num_workers=2)
    result.options = replace(result.options, ranks=2)
    torchrun = ["torchrun", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    done = run_suite("run", stored(result, tmp_path / "r.json"), "--", *torchrun, "--local-addr=127.0.0.1", "train.py")
    assert [(tmp_path / f"rank-{rank}").read_text() for rank in range(2)] == ["4 2"] * 2 and len(said(done)) == 1


@pytest.mark.full
@pytest.mark.parametrize("name", ["with_a_loop.py", "with_lightning.py", "with_transformers.py"])
def test_with_a_deeper_prefetch_and_the_cache_the_losses_are_those_of_the_plain_run(tmp_path, name):
    command = [sys.executable, str(TRAINING_SCRIPTS / name), "--workers=1", "--samples=256", "--read=0", "--step=0"]
    found, _ = captured(*command)
    result = result_of(found.script, num_workers=1, prefetch=8, cache=True)
    plain = subprocess.run(command, capture_output=True, text=True, check=True)
    tuned = run_suite("run", stored(result, tmp_path / "result.json"), "--", *command)
    (line,) = said(tuned)
    assert "prefetch 8" in line and "cache" in line and "dataloader-suite:" not in tuned.stderr
    plain_losses, losses = (json.loads(done.stdout.splitlines()[-1])["losses"] for done in (plain, tuned))
    assert "training waited for batches" in tuned.stderr.splitlines()[-1]
    assert losses == plain_losses and len(losses) >= 3 * (32 + 8)


CHANGES_ITS_DATASET = """
import sys, warnings, torch
warnings.simplefilter("ignore")
class Rows:
    level = 0
    def __len__(self): return 64
    def __getitem__(self, index): return self.level
training, seen, weight = torch.utils.data.DataLoader(Rows(), 1, True), [], torch.ones(1, requires_grad=True)
for step, batch in enumerate(training, 1):
    (weight * batch).backward()
    seen.append(int(batch))
    if step >= int(sys.argv[1]):
        training.dataset.level += 1
print(sum(seen), len(seen))
"""


@pytest.mark.full
def test_a_dataset_that_begins_to_change_late_gives_what_it_does_without_the_winner(tmp_path, result):
    (tmp_path / "train.py").write_text(CHANGES_ITS_DATASET)
    done = run_suite("run", result, "--", "python", "train.py", 60)
    assert done.stdout == "10 64\n" and "goes back to your own settings" in said(done)[-1]


@pytest.mark.full
def test_a_dataset_that_changes_at_once_is_seen_by_the_study(tmp_path, runner):
    (tmp_path / "train.py").write_text(CHANGES_ITS_DATASET)
    found, _ = captured("python", "train.py", "1")
    (hazard,) = runner.ask(FindHazards(found.reference))
    assert hazard.why.startswith("the script changes dataset.level between batches")

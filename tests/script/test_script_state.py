"""A trial reads what the script reads, and its step is the script's."""

import fcntl
from contextlib import closing

import pytest
import torch

from suite.catalog import steps
from suite.commands.options import parse
from suite.report.terminal import Live, console
from suite.runner.runner import Runner
from suite.script import capturing
from suite.system import cache
from suite.system.machine import detect_machine
from suite.trial.messages import Call
from suite.user_loader.measured import building
from suite.values.errors import InputError

from helpers import PLUGINS
from script_results import captured

HEADER = "import os, time, numpy as np, torch\nfrom torch.utils.data import DataLoader\n"
TRAINING = """
def train(loader, after_step=lambda step: None):
    weight = torch.ones(1, requires_grad=True)
    for step, batch in enumerate(loader):
        weight.sum().backward()
        after_step(step)
"""


@pytest.fixture
def capture(tmp_path, monkeypatch):
    def run(source):
        (tmp_path / "train.py").write_text(HEADER + TRAINING + source)
        return captured("python", "train.py", "--size", "5")[1]

    monkeypatch.chdir(tmp_path)
    return run


def in_a_trial(runner, function, options):
    return runner.ask(Call(f"{PLUGINS}/captured.py:{function}", {"reference": options.data}))


def test_a_trial_has_the_state_that_the_script_has_set(tmp_path, capture, runner):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "number.txt").write_text("4")
    (tmp_path / "own_settings.py").write_text(
        "import sys\nSCALE = 0\nOPTIONS = {}\nSIZE = int(sys.argv[2])\nclass Config: depth = 0\n"
    )
    (tmp_path / "own_rows.py").write_text(
        "import os, own_settings, PIL.ImageFile\n"
        "from own_settings import OPTIONS, SIZE, Config\n"
        "class Rows:\n"
        "    def __len__(self): return 8\n"
        "    def __getitem__(self, index):\n"
        "        state = own_settings.SCALE, OPTIONS['crop'], Config.depth, open('number.txt').read(), SIZE\n"
        "        return *map(int, state), int(os.environ['SHIFT']), PIL.ImageFile.LOAD_TRUNCATED_IMAGES\n"
    )
    options = capture(
        "import own_rows, own_settings as s, PIL.ImageFile\n"
        "s.SCALE, s.OPTIONS['crop'], s.Config.depth, os.environ['SHIFT'] = 1, 2, 3, '6'\n"
        "os.chdir('elsewhere')\n"
        "PIL.ImageFile.LOAD_TRUNCATED_IMAGES = True\n"
        "train(DataLoader(own_rows.Rows(), None))\n"
    )
    assert in_a_trial(runner, "first_batch", options) == "[1, 2, 3, 4, 5, 6, True]"


@pytest.mark.full
def test_a_trial_has_the_settings_inside_libraries_and_holds_none_of_the_scripts_files(tmp_path, monkeypatch, runner):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.log").write_text("before")
    (tmp_path / "train.py").write_text(
        f"{HEADER}{TRAINING}import csv, fcntl, logging, mimetypes\n"
        "csv.field_size_limit(7); mimetypes.add_type('a/scan', '.scan'); logging.basicConfig(filename='train.log')\n"
        "fcntl.flock(held := open('train.py'), fcntl.LOCK_EX)\n"
        "class Rows(list):\n"
        "    def __getitem__(self, index):\n"
        "        logging.warning('read'); (torch.ones(512, 512) @ torch.ones(512, 512)).sum()\n"
        "        return f'{csv.field_size_limit()} {mimetypes.guess_type(\"a.scan\")[0]}'\n"
        "train(DataLoader(Rows(range(8)), None))\n"
    )
    options, live = parse(script=["python", "train.py"]), Live(console())
    with capturing.supervising(options, live) as script, closing(Runner(detect_machine())) as own_runner:
        options = capturing.study_options(options, capturing.capture(script, options, live), live)
        forks = not torch.cuda.is_available()
        assert in_a_trial(own_runner, "first_batch", options) == ("'7 a/scan'" if forks else "'7 None'")
        assert (tmp_path / "train.log").read_text() == "before"
        with open(tmp_path / "train.py") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert in_a_trial(runner, "first_batch", options) == "'7 None'"  # a new process gets only the settings that we know


@pytest.mark.parametrize("holds_it", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.full
def test_a_trial_has_the_scripts_secrets_and_neither_they_nor_its_writes_stay(tmp_path, monkeypatch, runner, holds_it):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reads.txt").write_text("before")
    (tmp_path / "train.py").write_text(
        f"{HEADER}{TRAINING}import sys\n"
        "os.environ |= {'HF_TOKEN': 'made-up-' + '1', 'SERVICE': 'made-up-' + '2', 'SPLIT': 'train'}\n"
        "class Rows(list):\n"
        f"    token = os.environ['HF_TOKEN'] if {holds_it} else None\n"
        "    def __getitem__(self, index):\n"
        "        os.system('echo read > reads.txt')\n"
        "        return ' '.join([os.environ['HF_TOKEN'], os.environ['SERVICE'], sys.argv[2]])\n"
        "train(DataLoader(Rows(range(8)), None))\n"
    )
    options, live = parse(script=["python", "train.py", "--password", "made-up-3"]), Live(console())
    with capturing.supervising(options, live) as script, closing(Runner(detect_machine())) as own_runner:
        options = capturing.study_options(options, capturing.capture(script, options, live), live)
        assert in_a_trial(own_runner, "first_batch", options) == "'made-up-1 made-up-2 made-up-3'"
        assert (tmp_path / "reads.txt").read_text() == "read\n"
    assert (tmp_path / "reads.txt").read_text() == "before"
    stored = [file.read_bytes() for kind in ("objects", "scripts") for file in cache.files(cache.folder(kind))]
    assert not [number for number in "123" if any(f"made-up-{number}".encode() in content for content in stored)]
    with pytest.raises(InputError, match="tune the script again" if holds_it else "had set HF_TOKEN, SERVICE, which"):
        in_a_trial(runner, "first_batch", options)  # as when the study is resumed


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
@pytest.mark.full
def test_a_batch_of_the_scripts_own_class_leaves_its_worker(capture, runner, method):
    options = capture(
        "import dataclasses, multiprocessing\n"
        "@dataclasses.dataclass\n"
        "class Order: rows: list; method: str\n"
        "def collate(rows): return Order(rows, multiprocessing.get_start_method())\n"
        "if __name__ == '__main__':\n"
        f"    multiprocessing.set_start_method('{method}')\n"
        "    train(DataLoader(range(8), 2, num_workers=1, collate_fn=collate))\n"
    )
    assert in_a_trial(runner, "first_batch", options) == f"Order(rows=[0, 1], method='{method}')"


@pytest.mark.full
def test_a_module_that_trains_as_it_is_imported_is_not_imported_again(tmp_path, capture, runner):
    (tmp_path / "own_run.py").write_text(
        f"{HEADER}{TRAINING}\n"
        "print(file=(log := open('runs.txt', 'a')))\n"
        "class Rows(list): pass\n"
        "train(DataLoader(Rows(range(8)), 2))\n"
    )
    assert in_a_trial(runner, "first_batch", capture("import own_run")) == "tensor([0, 1])"
    assert not (tmp_path / "runs.txt").exists()  # what the script wrote is gone, and the trial wrote nothing


PREFETCHERS = {
    "one batch ahead": """
def prefetched(loader):
    batches = iter(loader)
    ahead = next(batches)
    for following in batches:
        yield ahead
        ahead = following
""",
    "a thread": """
def prefetched(loader, waiting=queue.Queue(6)):
    threading.Thread(target=lambda: list(map(waiting.put, loader))).start()
    while True: yield waiting.get()
""",
}


@pytest.mark.parametrize("kind", ["a thread", pytest.param("one batch ahead", marks=pytest.mark.full)])
@pytest.mark.full
def test_behind_a_prefetcher_the_step_is_not_the_warm_up(capture, kind):
    options = capture(
        f"import queue, threading\n{PREFETCHERS[kind]}"
        "train(prefetched(DataLoader(range(500))), lambda step: time.sleep(0.02 if step else 4))\n"
    )
    assert 0.018 < steps.named(options.step).stated_seconds < 0.2  # with the warm-up in it, 3 steps would end it


@pytest.mark.full
def test_a_script_with_ranks_is_measured_with_as_many(capture):
    options = capture(
        "from torch import distributed, multiprocessing\n"
        "class Rows(list):\n"
        "    def __getitem__(self, index): time.sleep(0.2 * distributed.get_rank()); return index\n"
        "def main(rank):\n"
        "    os.environ['GLOO_SOCKET_IFNAME'] = 'lo'\n"
        "    distributed.init_process_group('gloo', f'file://{os.getcwd()}/meeting', rank=rank, world_size=2)\n"
        "    rows = Rows(range(400))\n"
        "    loader = DataLoader(rows, sampler=torch.utils.data.DistributedSampler(rows))\n"
        "    train(loader, lambda step: distributed.barrier())\n"
        "if __name__ == '__main__': multiprocessing.spawn(main, nprocs=2)\n"
    )
    assert options.ranks == 2 and float(options.step.partition("ms")[0]) < 100  # not the other rank's reading
    facts = building.describe(options.data)
    assert (facts.samples, facts.is_one_ranks) == (200, True)

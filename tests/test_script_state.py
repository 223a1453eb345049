"""A trial reads what the script reads, and the script never gets to save."""

import pytest

from suite.report.live import Live
from suite.report.terminal import console
from suite.study import script
from suite.study.options import parse
from suite.trial import built
from suite.trial.messages import Call
from suite.values.errors import InputError

from helpers import PLUGINS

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
        return script.captured(parse(script=["python", "train.py", "--size", "5"]), Live(console()))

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


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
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


def test_a_module_that_trains_as_it_is_imported_is_not_imported_again(tmp_path, capture, runner):
    (tmp_path / "own_run.py").write_text(
        f"{HEADER}{TRAINING}\n"
        "open('runs.txt', 'a').write('x')\n"
        "class Rows(list): pass\n"
        "train(DataLoader(Rows(range(8)), 2))\n"
    )
    assert in_a_trial(runner, "first_batch", capture("import own_run")) == "tensor([0, 1])"
    assert (tmp_path / "runs.txt").read_text() == "x"


def save(how):
    return f"import pickle; from safetensors.torch import save_file\ndef save(step=9):\n    if step > 5: {how}\n"


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("best", save("open('best', 'w')") + "train(DataLoader(range(8))); save()"),
        ("a.pkl", save("pickle.dump(1, open('a.pkl', 'wb'))") + "train(DataLoader(range(99)), save)"),
        ("best", save("save_file({'w': torch.ones(1)}, 'best')") + "train(DataLoader(range(99)), save)"),
    ],
    ids=["any file, after a short epoch", "a pickle, within it", "safetensors, within it"],
)
def test_a_checkpoint_is_not_replaced(tmp_path, capture, file, source):
    (tmp_path / file).write_text("days of training")
    assert capture(source).step != "none"
    assert (tmp_path / file).read_text() == "days of training"


def test_the_step_is_timed_behind_a_thread_that_prefetches(capture):
    options = capture(
        "import queue, threading\n"
        "class Slow(list):\n"
        "    def __getitem__(self, index): time.sleep(0.1); return index\n"
        "def prefetched(loader, waiting=queue.Queue(6)):\n"
        "    threading.Thread(target=lambda: list(map(waiting.put, loader))).start()\n"
        "    while True: yield waiting.get()\n"
        "train(prefetched(DataLoader(Slow(range(500)))), lambda step: time.sleep(0.03))\n"
    )
    assert float(options.step.partition("ms")[0]) >= 27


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
    facts = built.describe(options.data)
    assert (facts.samples, facts.is_one_ranks) == (200, True)


def test_a_script_without_a_loader_is_ended_before_it_saves(tmp_path, capture):
    with pytest.raises(InputError, match="trains without iterating"):
        capture("train(range(3)); torch.save(1, 'best')")
    assert not (tmp_path / "best").exists()

import gc
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pytest
import pytorch_lightning
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler, get_worker_info
from torchvision import transforms

import suite
from suite.system import references

import generate
from helpers import EXAMPLES, PLUGINS

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


@pytest.mark.parametrize("package", [lightning, pytorch_lightning])
@pytest.mark.parametrize("split", ["", "train"])
def test_trains_under_either_trainer(images, package, split):
    seen = {"train": 0, "val": 0}

    class Model(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Linear(3, 4)

        def training_step(self, batch):
            inputs, targets = batch
            assert inputs.shape[1:] == (3, 224, 224)
            seen["train"] += len(targets)
            return torch.nn.functional.cross_entropy(self.head(inputs.mean((2, 3))), targets)

        def validation_step(self, batch):
            seen["val"] += 0 if self.trainer.sanity_checking else len(batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    datamodule = suite.datamodule(images / split, "webdataset", batch_size=7, num_workers=2)
    others = set(multiprocessing.active_children())
    package.Trainer(max_epochs=2, **QUIET).fit(Model(), datamodule=datamodule)
    assert set(multiprocessing.active_children()) <= others
    assert seen == {"train": 480, "val": 0 if split else 40}


def test_validation_is_not_random(images):
    datamodule = suite.datamodule(images, num_workers=0)
    (first, _), (second, _) = (next(iter(datamodule.batches(split="val"))) for _ in range(2))
    assert torch.equal(first, second)


def test_converts_outside_the_source_once_and_again_after_a_change(tmp_path):
    def converted():
        return Path(suite.datamodule(tmp_path, "webdataset").converted("train"))

    generate.class_folders(tmp_path, 6)
    before = sorted(tmp_path.rglob("*"))
    first = converted()
    written = (first / "0.tar").stat().st_mtime_ns
    assert (converted() / "0.tar").stat().st_mtime_ns == written
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / "class0/0000.jpg").read_bytes() in (first / "0.tar").read_bytes()
    generate.write(tmp_path / "class0/0000.jpg", generate.encoded(generate.picture(99)))
    assert converted() != first


def test_a_recipe_of_ones_own(images):
    datamodule = suite.datamodule(images, recipe=lambda image: torch.tensor(image.size), num_workers=0, batch_size=240)
    ((sizes, _),) = datamodule.batches()
    assert sizes.min(0).values.tolist() == [200, 180]


def test_the_users_sampler_collate_and_initialiser_are_kept():
    class Marked(Dataset):
        mark = None

        def __len__(self):
            return 10

        def __getitem__(self, index):
            return index, self.mark

    def initialise(worker_id):
        get_worker_info().dataset.mark = "initialised"

    sampler = WeightedRandomSampler([0] * 9 + [1], num_samples=6)
    original = DataLoader(Marked(), batch_size=2, sampler=sampler, collate_fn=set, worker_init_fn=initialise)
    batches = suite.datamodule(original, batch_size=4, num_workers=2).batches()
    assert len(batches) == 2
    assert list(batches) == [{(9, "initialised")}] * 2


def test_the_users_datamodule_keeps_its_validation():
    trainer = lightning.Trainer(max_epochs=1, **QUIET)
    model = references.resolve(f"{EXAMPLES}/training.py:Classifier")()
    trainer.fit(model, datamodule=suite.datamodule(f"{EXAMPLES}/training.py:Signals", batch_size=32, num_workers=0))
    assert trainer.global_step == 125
    assert trainer.callback_metrics["accuracy"] > 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"library": "webdatset"}, "Did you mean 'webdataset'"),
        ({"numworkers": 2}, "Did you mean 'num_workers'"),
        ({"batch_size": 0}, "batch_size must be a whole number from 1"),
        ({"library": "hub"}, "pip install 'hub==2.8.4'"),
    ],
)
def test_a_bad_argument_says_what_to_do(images, arguments, message):
    with pytest.raises(suite.InputError, match=message):
        suite.datamodule(images, **arguments)


@pytest.mark.full
def test_ranks_share_the_data_in_the_users_own_ddp(tmp_path):
    generate.class_folders(tmp_path / "data", 101)
    libraries = ["torch", "webdataset"]  # the conformance suite has the rest
    command = [sys.executable, PLUGINS / "two_ranks.py", tmp_path, *libraries]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=600, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert done.returncode == 0, done.stderr[-4000:]
    for library in libraries:
        ranks = [np.load(tmp_path / f"{library}-{rank}.npy") for rank in range(2)]
        assert [ids.shape for ids in ranks] == [(2, 51)] * 2, library
        for epoch in range(2):
            assert {*ranks[0][epoch], *ranks[1][epoch]} == set(range(101)), library


def test_importing_the_package_imports_nothing_heavy():
    script = "import sys, suite.cli; sys.exit(bool({'torch', 'mlflow', 'optuna', 'numpy'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("settings", [{"run_ahead": True}, {"reuse_buffers": True}])
def test_the_workers_of_a_dropped_datamodule_end_when_asked(images, monkeypatch, settings):
    """PyTorch terminates a worker only after it has waited 5 s for it."""
    gc.collect()
    others, terminated = set(multiprocessing.active_children()), []
    datamodule = suite.datamodule(images, num_workers=2, batch_size=8, **settings)
    next(iter(datamodule.batches()))
    workers = set(multiprocessing.active_children()) - others
    monkeypatch.setattr(multiprocessing.Process, "terminate", lambda process: terminated.append(process.kill()))
    del datamodule
    gc.collect()
    assert [worker.is_alive() for worker in workers] == [False, False] and not terminated


def test_images_of_unequal_size_need_a_recipe_that_resizes(tmp_path):
    for name, side in (("cat", 40), ("dog", 48)):
        (tmp_path / name).mkdir()
        Image.new("RGB", (side, side)).save(tmp_path / name / "0.jpg")
    with pytest.raises(suite.InputError, match="differ in size"):
        suite.datamodule(tmp_path, recipe="paper").batches()
    assert len(list(suite.datamodule(tmp_path, recipe="paper", batch_size=1, num_workers=0).batches())) == 2
    resizes_late = transforms.Compose(
        [transforms.RandomHorizontalFlip(), transforms.Resize((32, 32)), transforms.ToTensor()]
    )
    ((inputs, _),) = suite.datamodule(tmp_path, recipe=resizes_late, normalize="batch", num_workers=0).batches()
    assert inputs.shape == (2, 3, 32, 32)

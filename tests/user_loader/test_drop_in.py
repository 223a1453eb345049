"""What `suite.datamodule` gives back for the user's own objects is theirs, with only its speed changed."""

import copy
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import warnings

import lightning
import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

import suite
from suite.catalog import knobs as knob_rules
from suite.catalog.library import PYTORCH
from suite.system import offline
from suite.tracking import client
from suite.trial.process import TrainingProcess
from suite.user_loader.datamodules import sharded
from suite.user_loader.tuning import Tuning, starter_of

import generate
from helpers import PLUGINS

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
LIBRARIES = ["torch", *(pytest.param(name, marks=pytest.mark.full) for name in ("torchdata", "spdl"))]


class Numbers(Dataset):
    epoch = 0

    def __len__(self):
        return 30

    def __getitem__(self, index):
        return float(self.epoch), index


class Doubling(DataLoader):
    def __iter__(self):
        return ([batch, batch] for batch in super().__iter__())


def notes(package=lightning):
    class Notes(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.epochs = torch.nn.Parameter(torch.ones(1)), {}

        def training_step(self, batch):
            self.epochs.setdefault(self.current_epoch, []).extend(batch[1].tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Notes()


def two_epochs(loader):
    return [list(map(repr, loader)) for _ in range(2)]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("knobs", [{}, {"cache": True}])
def test_a_subclass_keeps_its_iteration(library, knobs):
    original = Doubling(Numbers(), 4, collate_fn=list)
    stated = knobs if library == "torch" else {"accept": "threads"}
    tuned = suite.datamodule(original, library, num_workers=2, **stated).train_dataloader()
    assert two_epochs(tuned) == two_epochs(original)
    assert (type(tuned), tuned.num_workers, original.num_workers) == (Doubling, 2, 0)


def test_what_is_not_stated_keeps_the_users_value():
    original = DataLoader(Numbers(), 5, num_workers=2, prefetch_factor=7, multiprocessing_context="fork", timeout=9)
    tuned = suite.datamodule(original, num_workers=3).train_dataloader()
    assert (tuned.batch_size, tuned.prefetch_factor, tuned.persistent_workers, tuned.timeout) == (5, 7, False, 9)
    assert tuned.multiprocessing_context is original.multiprocessing_context
    assert len(list(suite.datamodule(original, num_workers=0, batch_size=10).batches())) == 3


def test_a_datasets_changes_reach_the_workers():
    dataset, seen = Numbers(), []
    batches = suite.datamodule(dataset, num_workers=2).batches()
    for dataset.epoch in range(3):
        seen.append({int(value) for values, _ in batches for value in values})
    assert seen == [{0}, {1}, {2}]


@pytest.mark.parametrize(("knobs", "in_a_hook"), [({}, True), ({"cache": True}, True), ({"cache": True}, False)])
def test_the_settings_outlive_lightnings_rebuilding_of_the_loader(knobs, in_a_hook):
    class Own(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(Numbers(), 4, shuffle=True)

    trainer, model = lightning.Trainer(max_epochs=1, overfit_batches=1, **QUIET), notes()
    theirs = Own() if in_a_hook else Own().train_dataloader()
    trainer.fit(model, suite.datamodule(theirs, num_workers=2, batch_size=6, **knobs))
    rebuilt = trainer.train_dataloader
    assert (model.epochs, rebuilt.num_workers, rebuilt.batch_size) == ({0: list(range(6))}, 2, 6)
    assert (starter_of(rebuilt) is not None) == bool(knobs)


def test_a_copy_reads_by_its_own_attributes_and_workers_end_with_their_loader():
    tuned = suite.datamodule(DataLoader(Numbers(), 10), num_workers=1, persistent_workers=True, cache=True)
    copied = copy.copy(tuned.train_dataloader())
    copied.collate_fn = len
    before = set(multiprocessing.active_children())
    assert list(copied) == [10, 10, 10] and set(multiprocessing.active_children()) - before
    del copied
    assert not set(multiprocessing.active_children()) - before


class Logged(Numbers):
    def __init__(self, log):
        self.log = log

    def __getitem__(self, index):
        return self.read(index)

    def read(self, index):
        with open(self.log, "ab") as file:
            file.write(b".")
        return sum(range(200_000)) + index, index


@pytest.mark.full
def test_accelerate_is_warned_of_once_and_its_own_loader_keeps_the_gain(tmp_path):
    with offline.without_telemetry():
        from accelerate import Accelerator

    accelerator, log = Accelerator(cpu=True), tmp_path / "reads"
    theirs = DataLoader(Logged(log), 5)
    expected, tuned = two_epochs(theirs), suite.datamodule(theirs, cache=True).train_dataloader()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert (two_epochs(tuned), len(list(tuned.batch_sampler)), warned) == (expected, 6, [])
        assert two_epochs(accelerator.prepare(tuned)) == expected
        (warning,) = [str(said.message) for said in warned if "dataloader-suite" in str(said.message)]
    assert "the loader that `prepare` returns" in warning
    prepared = suite.datamodule(accelerator.prepare(theirs), keep="Logged.read").train_dataloader()
    assert two_epochs(prepared) == expected
    log.write_bytes(b"")
    list(prepared)
    assert log.stat().st_size < 10


@pytest.mark.full
def test_a_stateful_datasets_state_is_kept_under_the_cache():
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Counting(Numbers):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return self.reads, index

        def state_dict(self):
            return {"reads": self.reads}

        def load_state_dict(self, state):
            self.reads = state["reads"]

    first, resumed = (suite.datamodule(StatefulDataLoader(Counting(), 10), cache=True).train_dataloader() for _ in "12")
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert [reads.tolist() for reads, _ in resumed] == [list(range(11, 21)), list(range(21, 31))]


def test_a_datamodule_from_datasets_can_be_tuned_and_tuned_again():
    once = suite.datamodule(lightning.LightningDataModule.from_datasets(Numbers(), batch_size=4), num_workers=1)
    assert [module.train_dataloader().num_workers for module in (once, suite.datamodule(once, num_workers=2))] == [1, 2]


def test_more_ranks_than_were_measured_share_the_workers(monkeypatch):
    monkeypatch.setattr(knob_rules, "usable_cpus", lambda: 64)
    for workers, measured_ranks, ranks, shared in [(64, 1, 8, 8), (6, 1, 8, 6), (256, 1, 8, 32), (8, 8, 2, 8)]:
        assert knob_rules.workers_for_ranks(workers, measured_ranks, ranks) == shared
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    with pytest.warns(UserWarning, match="each rank takes 8"):
        assert Tuning(PYTORCH, {"num_workers": 64}, measured_ranks=1).apply(DataLoader(Numbers())).num_workers == 8


class Folds(lightning.LightningDataModule):
    classes = ["theirs"]

    def __init__(self, folds):
        super().__init__()
        self.save_hyperparameters()
        self.restored = None

    def train_dataloader(self):
        return DataLoader(Subset(Numbers(), range(8 * (1 + self.trainer.current_epoch))), 4)

    def state_dict(self):
        return {"fold": 3}

    def load_state_dict(self, state):
        self.restored = state


def test_a_datamodule_stays_theirs(tmp_path):
    first = lightning.Trainer(max_epochs=1, **QUIET)
    first.fit(notes(), Folds(5))
    first.save_checkpoint(tmp_path / "own.ckpt")
    original, model, logger = Folds(5), notes(), CSVLogger(tmp_path)
    tuned = suite.datamodule(original, num_workers=1)
    trainer = lightning.Trainer(max_epochs=3, reload_dataloaders_every_n_epochs=1, **QUIET | {"logger": logger})
    trainer.fit(model, tuned, ckpt_path=tmp_path / "own.ckpt")
    assert isinstance(tuned, Folds) and isinstance(tuned, suite.Loader)
    assert (original.restored, dict(tuned.hparams), tuned.classes) == ({"fold": 3}, {"folds": 5}, ["theirs"])
    assert [len(epoch) for epoch in model.epochs.values()] == [16, 24]
    logged = (tmp_path / "lightning_logs/version_0/hparams.yaml").read_text()
    assert "folds: 5" in logged and "loader/num_workers: 1" in logged


def test_a_tuned_datamodule_can_be_sent_to_a_spawned_rank():
    copy = pickle.loads(pickle.dumps(suite.datamodule(Folds(5), num_workers=1)))
    assert (isinstance(copy, Folds), copy.hparams.folds, copy.settings) == (True, 5, {"num_workers": 1})


@pytest.mark.parametrize("package", [lightning, pytorch_lightning])
@pytest.mark.parametrize("own_data", [False, True])
def test_the_models_own_transfer_hooks_still_run(images, package, own_data):
    calls, model = [], notes(package)
    for hook in ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"):
        setattr(type(model), hook, lambda self, batch, *rest, hook=hook: calls.append(hook) or batch)
    datamodule = suite.datamodule(Numbers() if own_data else images / "train", num_workers=0)
    package.Trainer(max_steps=1, **QUIET).fit(model, datamodule=datamodule)
    assert len(calls) == 3


def test_a_sized_stream_keeps_its_length():
    class Sized(IterableDataset):
        def __len__(self):
            return 30

        def __iter__(self):
            return iter(range(30))

    assert len(suite.datamodule(DataLoader(Sized(), 4), num_workers=0).train_dataloader()) == 8


def test_only_a_default_sampler_is_sharded_without_a_trainer():
    second_of_two = TrainingProcess(torch.device("cpu"), rank=1, world=2)
    own_share = DataLoader(Numbers(), 4, sampler=range(1, 30, 2))
    assert sharded(own_share, second_of_two, 0) is own_share
    shares = [sharded(DataLoader(Numbers(), 30, True), TrainingProcess(torch.device("cpu"), r, 2), 0) for r in (0, 1)]
    assert sorted(int(index) for share in shares for _, indices in share for index in indices) == list(range(30))


class Prefetcher:
    def __init__(self, loader):
        self.loader, self.running = loader, iter(loader)


@pytest.mark.parametrize(
    ("data", "knobs", "message"),
    [
        ([DataLoader(Numbers()), DataLoader(Numbers())], {}, "holds 2 DataLoaders"),
        (Prefetcher(DataLoader(Numbers())), {}, "already begun"),
        (DataLoader(Numbers(), batch_sampler=[[1, 2]]), {"batch_size": 4}, "decides the batch size"),
        (Numbers(), {"recipe": "eval"}, "recipe= applies to image files"),
        (Numbers(), {"storage": "decoded"}, "its Dataset is a Numbers, not an ImageFolder"),
        (Folds, {}, r"Folds\(folds\) needs arguments"),
        pytest.param(
            DataLoader(Numbers(), worker_init_fn=print), {"library": "spdl"}, "run none", marks=pytest.mark.full
        ),
    ],
)
def test_what_cannot_be_reproduced_is_refused(data, knobs, message):
    with pytest.raises(suite.InputError, match=message):
        suite.datamodule(data, **knobs).train_dataloader()


@pytest.mark.full
@pytest.mark.parametrize("multi_epoch", [False, True])
def test_timms_loaders(tmp_path, multi_epoch):
    with offline.without_telemetry():
        from timm.data import ImageDataset, create_loader

    def build():
        dataset = ImageDataset(str(generate.class_folders(tmp_path, 10, classes=10)))
        options = {"num_workers": 1, "use_multi_epochs_loader": multi_epoch, "device": torch.device("cpu")}
        return create_loader(dataset, (3, 32, 32), 4, persistent_workers=False, **options)

    original, tuned = build(), suite.datamodule(build(), num_workers=2).train_dataloader()
    assert (type(tuned), type(tuned.loader), tuned.loader.num_workers) == (type(original), type(original.loader), 2)
    assert two_epochs(tuned) == two_epochs(original)


def test_a_web_loader_keeps_its_batches_and_its_pipeline(tmp_path):
    import webdataset

    for shard in range(2):
        with webdataset.TarWriter(f"{tmp_path}/{shard}.tar") as writer:
            for index in range(12):
                writer.write({"__key__": f"{shard}_{index}", "cls": 12 * shard + index})
    stream = webdataset.WebDataset(f"{tmp_path}/{{0..1}}.tar", shardshuffle=False).decode().to_tuple("cls").batched(4)
    original = webdataset.WebLoader(stream, batch_size=None).unbatched().batched(6)
    tuned = suite.datamodule(original, num_workers=2).train_dataloader()
    batches = [labels.tolist() for (labels,) in tuned]
    assert isinstance(tuned, webdataset.WebLoader) and list(map(len, batches)) == [6] * 4
    assert sorted(sum(batches, [])) == list(range(24))


@pytest.mark.full
def test_a_graph_loader_keeps_its_batches():
    from torch_geometric.data import Batch, Data
    from torch_geometric.loader import DataLoader as GraphLoader

    graphs = [Data(x=torch.full((size, 1), size), edge_index=torch.zeros(2, 1).long()) for size in range(1, 7)]
    tuned = suite.datamodule(GraphLoader(graphs, 3), num_workers=2).train_dataloader()
    assert type(tuned) is GraphLoader
    assert [(isinstance(batch, Batch), batch.ptr.tolist()) for batch in tuned] == [
        (True, [0, 1, 3, 6]),
        (True, [0, 4, 9, 15]),
    ]


@pytest.mark.full
def test_a_hugging_face_stream_is_shuffled_anew_and_takes_set_epoch():
    with offline.without_telemetry():
        import datasets

    def build():
        return datasets.Dataset.from_dict({"n": range(40)}).to_iterable_dataset(4).shuffle(seed=1, buffer_size=10)

    first, second = two_epochs(suite.datamodule(build(), num_workers=0, batch_size=8).batches())
    loader = suite.datamodule(DataLoader(build(), 8), num_workers=0).train_dataloader()
    loader.dataset.set_epoch(1)
    assert first != second == list(map(repr, loader))


class Draws(Numbers):
    def __getitem__(self, index):
        return torch.rand(1, dtype=torch.float64)[0], np.random.rand(), random.random()


@pytest.mark.full
def test_random_draws_differ_between_torchdatas_processes_and_epochs():
    batches = suite.datamodule(Draws(), "torchdata", method="process", num_workers=2, batch_size=5).batches()
    assert len({float(draw) for _ in range(3) for batch in batches for draws in batch for draw in draws}) == 3 * 3 * 30


@pytest.mark.full
def test_a_script_that_stops_within_an_epoch_of_threads_exits_cleanly():
    datamodule = f"suite.datamodule('{PLUGINS}/planted.py:KeepsItsDraw', 'torchdata', num_workers=12)"
    assert subprocess.run([sys.executable, "-c", f"import suite; next(iter({datamodule}.batches()))"]).returncode == 0


@pytest.mark.full
@pytest.mark.parametrize("library", ["deeplake", "spdl"])
def test_the_training_process_is_left_as_it_was(images, library):
    script = f"""
import os, random, numpy, torch, lightning, pytorch_lightning, torchvision, suite
os.environ["NO_PROXY"] = "logger.example"
state = lambda: (dict(os.environ), random.getstate(), numpy.random.get_state()[2], torch.get_rng_state().tolist(),
    torch.get_num_threads())
before = state()
list(suite.datamodule({str(images)!r}, {library!r}, num_workers=2).batches())
assert state() == before, state()[0].items() ^ before[0].items()
"""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("HF_", "LITDATA", "BUGGER"))
    }
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr


def test_our_mlflow_settings_and_the_users_experiment_stay_apart(monkeypatch):
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", raising=False)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "7")
    before = dict(os.environ)
    with client.apart_from_training():
        client.connect(client.tracking_uri())
        assert (os.environ.get("MLFLOW_EXPERIMENT_ID"), os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"]) == (None, "1")
    assert dict(os.environ) == before

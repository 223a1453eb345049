"""Each private name that the suite leans on, so that a version of PyTorch or Lightning without it fails by name."""

import inspect
import re

import lightning
import pytest
import pytorch_lightning
import torch
from lightning.fabric.utilities import data as fabric_data
from torch.utils.data import DataLoader, dataloader
from torch.utils.data._utils import pin_memory, worker

from suite.system import internals

from helpers import PROJECT

HOLDERS = {
    "_index_sampler": lambda: DataLoader([0]),
    "_get_iterator": lambda: DataLoader([0]),
    "_iterator": lambda: DataLoader([0]),
    "_DataLoader__multiprocessing_context": lambda: DataLoader([0]),
    "_BaseDataLoaderIter": lambda: dataloader,
    "_next_data": lambda: iter(DataLoader([0])),
    "_shutdown_workers": lambda: dataloader._MultiProcessingDataLoaderIter,
    "_reset": lambda: iter(DataLoader([0])),
    "_dataset_kind": lambda: DataLoader([0]),
    "_DatasetKind": lambda: dataloader,
    "_worker_info": lambda: worker,
    "_utils": lambda: torch.utils.data,
    "_new_shared": lambda: torch.UntypedStorage,
    "_new_shared_fd_cpu": lambda: torch.UntypedStorage,
    "_get_shared_fd": lambda: torch.UntypedStorage,
    "_log_hyperparams": lightning.LightningDataModule,
    "_val_check_time_interval": lambda: lightning.Trainer(barebones=True),
}
IN_LIGHTNINGS_SOURCE = ("__pl_attrs_record", "__pl_saved_args")


@pytest.mark.parametrize("name", HOLDERS)
def test_a_private_name_is_there(name):
    assert hasattr(HOLDERS[name](), name), f"This version has no {name}: mend suite/system/internals.py"


def test_the_other_names_are_there():
    for name in IN_LIGHTNINGS_SOURCE:
        assert name in inspect.getsource(fabric_data), f"This Lightning has no {name}"
    assert hasattr(pytorch_lightning.LightningDataModule(), internals.LOGS_HYPERPARAMETERS)
    assert callable(pin_memory.pin_memory) and worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=[]).id == 0


def test_those_are_all_and_no_other_module_has_one():
    used = set(re.findall(r"""[."](_\w*[a-z])\b""", inspect.getsource(internals).replace("self._", "")))
    assert used == {*HOLDERS, *IN_LIGHTNINGS_SOURCE}
    anywhere = re.compile(rf"""[."]({"|".join(used)})\b""")
    others = [file for file in (PROJECT / "suite").rglob("*.py") if file.name != "internals.py"]
    assert [f"{file}: {name}" for file in others for name in anywhere.findall(file.read_text())] == []

"""What a search may start from, and what it still tries, for real loaders under each `--accept`."""

import pytest

from suite.catalog.knobs import MAIN
from suite.catalog.libraries import LIBRARIES
from suite.commands.data import open_data
from suite.commands.options import parse
from suite.search.sweep import Sweep
from suite.study import what_ifs
from suite.study.measurer import Logbook
from suite.study.study import Study
from suite.system.machine import detect_machine
from suite.values.options import TUNE

LOADERS = """
import time, torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms as T

class Remembers(torch.utils.data.Dataset):
    def __init__(self): self.kept = {{}}
    def __len__(self): return 4000
    def __getitem__(self, index): return self.kept.setdefault(index, index)

class Series(torch.utils.data.IterableDataset):
    def __iter__(self): return iter(range(4000))

remembers, series = DataLoader(Remembers(), 8, shuffle=True), Series()
folder = DataLoader(datasets.ImageFolder({folder!r}, T.Compose([T.RandomResizedCrop(16), T.ToTensor()])), 8, True)
"""


@pytest.fixture
def opened(runner, images, tmp_path):
    (tmp_path / "loaders.py").write_text(LOADERS.format(folder=str(images / "train")))

    def open_study(name, **options):
        data = open_data(parse(data=f"{tmp_path}/loaders.py:{name}" if name else images, **options), detect_machine())
        data.look(runner)
        data.measure_profile(runner)
        data.take(None)
        libraries = {name: data.adapt(LIBRARIES[name]) for name in ("torch", "webdataset")}
        return Study(TUNE, data, libraries, Logbook(None, None, None, None, [], []), None)

    return open_study


def start_and_flags(study, libraries=("torch",)):
    spaces = [study.limits.space(study.library(name), "search") for name in libraries]
    start = spaces[0].starts()[0]
    swept = [other for knob in MAIN for other in Sweep(spaces[0], start, knob.name, []).candidates]
    beside = [*what_ifs._near_the_leader(study, spaces, [start]), *swept]
    return start, {condition for candidate in beside for condition in study.conditions(candidate)}


def test_an_image_folder_keeps_its_batch_size_order_and_pixels_and_the_rest_is_tried(opened):
    study = opened("folder")
    start, flags = start_and_flags(study, ("torch", "webdataset"))
    assert (start.batch_size, start.settings["downscale"], start.settings.get("in_order", True)) == (8, False, True)
    assert flags >= {"batch_size", "order", "pixels"}
    assert study.limits.space(study.library("webdataset"), "search").starts() == []


def test_image_files_may_have_any_shuffle_and_batch_size(opened):
    assert start_and_flags(opened(None), ("webdataset",))[1] == {"order", "pixels"}
    start, flags = start_and_flags(opened(None, accept="pixels", set={"in_order": [True, False]}))
    assert start.settings["downscale"] and not flags


@pytest.mark.full
@pytest.mark.parametrize("name", ["remembers", "series"])
def test_a_loader_that_workers_would_change_gets_none_unless_accepted(opened, name):
    study = opened(name)
    start, flags = start_and_flags(study)
    assert start.workers == study.data.baseline.workers == 0 and "workers" in flags
    assert start_and_flags(opened(name, accept="workers"))[0].workers > 0

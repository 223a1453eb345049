"""The audit of the user's own samples, under real workers and threads."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from suite.catalog.libraries import LIBRARIES
from suite.trial import digests
from suite.trial.comparison import Comparison
from suite.user_loader.datamodules import as_datamodule
from suite.user_loader.measured import content
from suite.user_loader.measured.tap import Tap
from suite.user_loader.tuning import Tuning
from suite.values.spec import ObjectWorkload, TrialSpec

from helpers import PLUGINS, study


def settings_of(library, **settings):
    entry = LIBRARIES[library].without_image_knobs()
    settings = {"num_workers": 4, "batch_size": 16} | settings
    return entry, entry.candidate(settings | ({"persistent_workers": False} if library == "torch" else {}))


def workload_of(name, population=100_000):
    return ObjectWorkload(f"{PLUGINS}/planted.py:{name}", population=population, sample_seconds=0.002)


def audit(name, population=100_000, **settings):
    (library, candidate), workload = settings_of("torch", **settings), workload_of(name, population)
    loader, tuning = as_datamodule(workload.reference).train_dataloader(), Tuning(library, candidate.settings)
    return content.audit(loader, tuning, tuning.plan(loader), candidate.workers, workload)


@pytest.mark.full
@pytest.mark.parametrize("library", ["torchdata", "spdl"])
def test_threads_that_mix_samples_up_are_invalid(runner, library):
    entry, candidate = settings_of(library)
    trial = runner.run(TrialSpec(workload_of("KeepsItsDraw"), candidate, min_seconds=0, audited=True), entry, 120)
    assert (trial.status, trial.samples_per_s) == ("invalid", None)
    assert "with 4 threads, batch[0] differs" in trial.reason and "local variables" in trial.reason


@pytest.mark.full
def test_a_trial_reports_what_the_audit_has_measured(runner):
    entry, candidate = settings_of("torch")
    trial = runner.run(TrialSpec(workload_of("OwnGenerator"), candidate, min_seconds=0, audited=True), entry, 120)
    assert (trial.status, trial.metrics["content_compared"], trial.metrics["repeated_draws"]) == ("ok", 0.5, 1)


def test_the_same_dataset_is_sound_in_processes():
    finding = audit("KeepsItsDraw")
    assert (finding.problem, finding.metrics["content_compared"]) == (None, 1)


def test_a_file_that_workers_share_is_found():
    assert audit("SharesAFile", num_workers=1).problem is None
    assert "share a file" in audit("SharesAFile").problem


@pytest.mark.parametrize(
    ("name", "compared", "repeated"),
    [("Augments", 1, 0), ("OwnGenerator", 0.5, 1), ("reseeds_its_generator", 0.5, 0), ("seeds_workers_alike", 1, 1)],
)
def test_random_samples_are_compared_as_far_as_can_be_and_their_draws_must_differ(name, compared, repeated):
    assert audit(name, num_workers=2) == content.Finding(
        None, {"content_compared": compared, "repeated_draws": repeated}
    )


def test_a_generator_that_seldom_acts_is_no_race():
    assert [audit("SeldomRandom", num_workers=2).problem for _ in range(3)] == [None] * 3


def test_a_stream_that_loses_samples_among_its_workers_is_found():
    workload = replace(workload_of("LosesItsLastShard", population=500), sample_seconds=0.0005)
    loader, tuning = as_datamodule(workload.reference).train_dataloader(), Tuning(LIBRARIES["torch"], {})
    assert "lacks 100 of the 500" in content.audit(loader, tuning, tuning.plan(loader), 2, workload).problem


IMAGES = torch.linspace(0, 1, 2 * 3 * 32 * 32).view(2, 3, 32, 32)


@pytest.mark.parametrize(
    ("batch", "reference", "random_parts", "wrong"),
    [
        ([IMAGES, 1], [IMAGES, 1], (), None),
        ((IMAGES, 1), [IMAGES, 1], (), "'s type"),
        ([IMAGES, 2], [IMAGES, 1], (), "[1]"),
        ([IMAGES], [IMAGES, 1], (), "[1]'s type or length"),
        ([IMAGES + 0.01, 1], [IMAGES, 1], (), "[0]"),
        ([IMAGES + 0.01, 1], [IMAGES, 1], ["[0]"], None),
        ([IMAGES.double(), 1], [IMAGES, 1], ["[0]"], "[0]'s type"),
        ([np.zeros(2, np.int32)], [np.zeros(2, np.float32)], (), "[0]'s type or length"),
    ],
)
def test_a_batch_must_have_the_types_and_bytes_of_its_reference(batch, reference, random_parts, wrong):
    assert Comparison(is_resampled=False).wrong_part(batch, reference, random_parts) == wrong


def test_resampled_images_are_measured_and_their_targets_still_compared():
    comparison, spread = Comparison(is_resampled=True), float(IMAGES[:, 0].max())
    assert comparison.wrong_part([IMAGES + 2 * spread / 255, 2], [IMAGES, 1]) == "[1]"
    assert [difference.change for difference in comparison.differences] == pytest.approx([2, 2], rel=0.01)


@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_wrong_batch_that_is_one_tensor_is_found(monkeypatch, is_faulty):
    if is_faulty:
        monkeypatch.setattr("suite.user_loader.whole_batches._collated", torch.zeros_like)
    loader, tuning = DataLoader(torch.arange(1.0, 99.0), 8), Tuning(LIBRARIES["torch"], {"fetch": "batch"})
    finding = content.audit(loader, tuning, tuning.plan(loader), 0, ObjectWorkload("", sample_seconds=0.01))
    assert ("batch differs from your own loader's" in str(finding.problem)) == is_faulty


@pytest.mark.parametrize(
    ("library", "stated", "level"),
    [
        ("torch", {}, 2),
        ("torch", {"reuse_buffers": True}, 3),
        pytest.param("webdataset", {}, 3, marks=pytest.mark.full),
    ],
)
def test_the_change_of_pixels_is_measured(images, library, stated, level):
    steps = [transforms.RandomResizedCrop(32), transforms.ToTensor()]
    loader = DataLoader(ImageFolder(images / "val", transforms.Compose(steps)), 4, shuffle=True)
    tuning = Tuning(LIBRARIES[library], {"decoder": "turbojpeg", "normalize": "batch", "num_workers": 1} | stated)
    assert tuning.plan(loader).level.number == level
    finding = content.audit(loader, tuning, tuning.plan(loader), 1, ObjectWorkload("", sample_seconds=0.01))
    assert finding.problem is None and 0 < finding.metrics["pixel_change"] < 3


@pytest.mark.full
def test_digests_tell_the_parts_of_any_batch_apart():
    from torch_geometric.data import Batch, Data

    def batch(value):
        graphs = Batch.from_data_list([Data(x=torch.full((2, 1), value), y=1)])
        return {"graphs": graphs, "image": Image.new("L", (2, 2)), "sparse": torch.eye(2).bfloat16().to_sparse()}

    one, same, other = (digests.of(batch(value)) for value in (1.0, 1.0, 2.0))
    assert one == same and [part for part in one if one[part] != other[part]] == ["['graphs']._store['x']"]


@pytest.mark.full
def test_what_cannot_be_checked_is_shown_and_recommended_only_once_accepted(tmp_path):
    arguments = ["bench", "--data", f"{PLUGINS}/planted.py:Augments", "--libraries", "spdl", "--repeats", 1]
    shown = study(tmp_path, *arguments)
    assert shown["best"] is None and shown["leaderboard"][0]["conditions"] == ["threads"]
    assert "--accept threads" in shown["printed"]
    assert study(tmp_path, *arguments, "--accept", "threads")["best"]["library"] == "spdl"


def test_batches_keep_their_sizes_behind_a_thread_that_prefetches():
    loader = DataLoader(range(10), 4)
    tap, reader = Tap(loader), threading.Thread(target=list, args=[loader])
    reader.start()
    reader.join()
    assert [tap.take() for _ in range(3)] == [4, 4, 2]

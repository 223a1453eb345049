"""The audit of the user's own samples, in real trial processes."""

import threading

import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from suite.catalog.libraries import LIBRARIES
from suite.trial import digests
from suite.user_loader.measured.tap import Tap
from suite.values.spec import ObjectWorkload, TrialSpec

from helpers import PLUGINS, study


def audit(runner, name, library="torch", population=100_000, **settings):
    entry = LIBRARIES[library].without_image_knobs()
    settings = {"num_workers": 4, "batch_size": 16} | settings
    candidate = entry.candidate(settings | ({"persistent_workers": False} if library == "torch" else {}))
    workload = ObjectWorkload(f"{PLUGINS}/planted.py:{name}", population=population, sample_seconds=0.0005)
    return runner.run(TrialSpec(workload, candidate, min_seconds=0, audited=True), entry, 120)


@pytest.mark.full
@pytest.mark.parametrize("library", ["torchdata", "spdl"])
def test_threads_that_mix_samples_up_are_invalid(runner, library):
    trial = audit(runner, "KeepsItsDraw", library)
    assert (trial.status, trial.samples_per_s) == ("invalid", None)
    assert "with 4 threads, batch[0] differs" in trial.reason and "local variables" in trial.reason


def test_the_same_dataset_is_sound_in_processes(runner):
    trial = audit(runner, "KeepsItsDraw")
    assert (trial.status, trial.metrics["content_compared"]) == ("ok", 1)


def test_a_file_that_workers_share_is_found(runner):
    assert audit(runner, "SharesAFile", num_workers=1).status == "ok"
    trial = audit(runner, "SharesAFile")
    assert trial.status == "invalid" and "share a file" in trial.reason


@pytest.mark.parametrize(
    ("name", "compared", "repeated"),
    [("Augments", 1, 0), ("OwnGenerator", 0.5, 1), ("reseeds_its_generator", 0.5, 0), ("seeds_workers_alike", 1, 1)],
)
def test_random_samples_are_compared_as_far_as_can_be_and_their_draws_must_differ(runner, name, compared, repeated):
    trial = audit(runner, name)
    assert (trial.status, trial.metrics["content_compared"], trial.metrics["repeated_draws"]) == (
        "ok",
        compared,
        repeated,
    )


def test_a_generator_that_seldom_acts_is_no_race(runner):
    assert [audit(runner, "SeldomRandom").status for _ in range(3)] == ["ok"] * 3


def test_a_stream_that_loses_samples_among_its_workers_is_invalid(runner):
    trial = audit(runner, "LosesItsLastShard", population=500, num_workers=2)
    assert trial.status == "invalid" and "lacks 100 of the 500" in trial.reason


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

"""Each path that only a GPU takes."""

from dataclasses import replace

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.utils.data import DataLoader

import suite
from suite.adapters.catalog import LIBRARIES
from suite.runner.environments import is_here
from suite.system.machine import nvml
from suite.trial.clock import Clock
from suite.values.spec import TrialSpec

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a CUDA device")]

TORCH = LIBRARIES["torch"]
SLOW_KERNEL = 100_000_000  # cycles


class MovesItself:
    def __init__(self, values):
        self.values = values

    def to(self, device, **options):
        return MovesItself(self.values.to(device))


def test_a_batch_that_moves_itself_outlives_a_slow_step():
    loader = DataLoader(range(40), 1, collate_fn=lambda ids: MovesItself(torch.full((1 << 18,), float(ids[0]))))
    read = []
    for batch in suite.datamodule(loader).batches("cuda"):
        torch.cuda._sleep(SLOW_KERNEL)
        read.append(batch.values[:1].clone())
    assert torch.cat(read).tolist() == list(range(40))


def test_a_packed_sequence_is_moved():
    loader = DataLoader(range(8), 2, collate_fn=lambda _: pack_sequence([torch.ones(3), torch.ones(2)], False))
    batch = next(iter(suite.datamodule(loader).batches("cuda")))
    assert isinstance(batch, PackedSequence) and batch.data.is_cuda


PIPELINES = [
    ("torch", {}),
    ("torch", {"storage": "decoded"}),
    ("torch", {"storage": "decoded", "reuse_buffers": True, "run_ahead": True}),
    ("torch", {"storage": "device"}),
    ("torch", {"decoder": "nvjpeg"}),
    ("torch", {"decoder": "nvjpeg", "run_ahead": True}),
    ("torch", {"normalize": "sample", "pin_memory": False}),
    ("dali", {"decode_on": "gpu"}),
    ("dali", {"decode_on": "cpu"}),
    ("ffcv", {}),
]


@pytest.mark.parametrize(("library", "settings"), PIPELINES)
def test_a_pipeline_passes_the_audit(runner, workload, library, settings):
    entry = LIBRARIES[library]
    if not is_here(entry):
        pytest.skip(f"{library} is not installed")
    spec = TrialSpec(workload, entry.candidate({"num_workers": 2, "batch_size": 16} | settings), audited=True)
    trial = runner.run(spec, entry, 300)
    assert (trial.status, trial.reason, trial.device) == ("ok", None, "cuda"), trial.log


@pytest.mark.parametrize("settings", [settings for library, settings in PIPELINES if library == "torch"])
def test_images_outlive_a_slow_step(images, settings):
    def sums(slow):
        found = []
        for inputs, _ in suite.datamodule(images, recipe="eval", batch_size=8, seed=0, **settings).batches("cuda"):
            torch.cuda._sleep(SLOW_KERNEL if slow else 1)
            found.append(inputs.sum())
        return torch.stack(found)

    assert torch.equal(sums(slow=True), sums(slow=False))


def test_the_clock_sees_the_devices_time_without_waiting_for_it():
    clock = Clock(torch.device("cuda", 0))
    torch.cuda._sleep(10 * SLOW_KERNEL)
    queued = clock.stamp()
    assert clock.device_stamps()[0] > 10 * queued


@pytest.mark.parametrize("precision", [None, "fp32", "fp16"])
def test_a_model_trains_and_is_traced_on_its_own_gpu(runner, workload, precision):
    training = replace(workload, step="resnet50", precision=precision, population=100_000)
    trial = runner.run(TrialSpec(training, TORCH.candidate({"num_workers": 2, "batch_size": 16})), TORCH, 300)
    assert trial.status == "ok" and 0 < trial.metrics["utilisation"] <= 1, trial.log
    assert ("gpu_0_memory_usage_megabytes" in trial.traces) == (nvml() is not None)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_ranks_train_over_nccl(runner, workload):
    spec = TrialSpec(replace(workload, step="resnet18", ranks=2), TORCH.candidate({"batch_size": 16}), audited=True)
    assert runner.run(spec, TORCH, 300).status == "ok"

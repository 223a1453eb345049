"""Each path that only a GPU takes, on the simulated device and on a real one."""

import multiprocessing
import warnings
from dataclasses import replace
from itertools import islice

import lightning
import pytest
import torch
from PIL import ImageOps
from plugins.gpu_parts import CENTRAL_CROP, ENDING, RANDOM_CROP, Model
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import suite
from suite.catalog.libraries import LIBRARIES
from suite.commands.data import open_source
from suite.host import jobs
from suite.images.dataset.manifest import select
from suite.runner.environments import is_here
from suite.system.machine import nvml
from suite.trial import channel, comparison
from suite.trial.messages import RunTrial
from suite.trial.stopwatch import Clock
from suite.values.spec import ImageWorkload, TrialSpec

import generate
from helpers import PLUGINS
from simulated_gpu.cuda import machine_with_gpus
from simulated_gpu.streams import LATE, SCHEDULES

TORCH = LIBRARIES["torch"]
SLOW_KERNEL = 50_000_000  # cycles
PARTS = PLUGINS / "gpu_parts.py"
REUSE = {"normalize": "batch", "reuse_buffers": True}
PIPELINES = {
    "pinned": {"num_workers": 1, "normalize": "batch"},
    "pageable-floats": {"num_workers": 0, "normalize": "sample", "pin_memory": False},
    "reused-buffers": {"num_workers": 1} | REUSE,
    "reused-buffers-ahead": {"num_workers": 1, "storage": "decoded", "run_ahead": True} | REUSE,
    "device": {"storage": "device"},
    "nvjpeg": {"num_workers": 0, "decoder": "nvjpeg"},
    "nvjpeg-ahead": {"num_workers": 1, "decoder": "nvjpeg", "run_ahead": True},
}
REAL = "real"
NEEDS_A_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a CUDA device")]


def kinds_of_gpu(*schedules):
    simulated = [pytest.param(schedule, marks=pytest.mark.simulated_gpu) for schedule in schedules]
    return [*simulated, pytest.param(REAL, marks=NEEDS_A_GPU)]


def gpu_of(kind):
    if kind == REAL:
        with torch.cuda.device(0):
            yield kind
    else:
        with machine_with_gpus(kind):
            yield kind


@pytest.fixture(params=kinds_of_gpu(LATE))
def gpu(request):
    yield from gpu_of(request.param)


@pytest.fixture(params=kinds_of_gpu(*SCHEDULES))
def gpu_on_any_schedule(request):
    yield from gpu_of(request.param)


@pytest.fixture
def run_trial(request, gpu, monkeypatch):
    """On a real GPU in a fresh process, as a study does. The simulated one is in this process."""
    if gpu == REAL:
        runner = request.getfixturevalue("runner")
        yield lambda spec: runner.run(spec, LIBRARIES[spec.candidate.library], 300)
        return
    ours, theirs = multiprocessing.Pipe()
    with ours, theirs:
        monkeypatch.setattr(channel, "_connection", theirs, raising=False)
        yield lambda spec: jobs.answer(RunTrial(spec))


def only_real(test):
    for mark in NEEDS_A_GPU:
        test = mark(test)
    return test


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Among the JPEGs are two files that nvJPEG cannot take."""
    root = tmp_path_factory.mktemp("photos")
    generate.class_folders(root / "train", 46, size=(64, 48))
    generate.write(root / "train/class0/cmyk.jpg", generate.encoded(generate.picture(100).convert("CMYK")))
    generate.write(root / "train/class1/lossless.png", generate.encoded(generate.picture(101), "PNG"))
    generate.class_folders(root / "val", 8, size=(64, 48))
    return root


@pytest.fixture(scope="module")
def small_workload(photos):
    manifest = select(open_source(photos).splits["train"])
    return ImageWorkload(str(manifest.folder), f"{PARTS}:RANDOM_CROP", population=10_000)


def read_by_a_slow_step(batches):
    """The host runs ahead, and never waits for the step."""
    read = []
    for batch in batches:
        torch.cuda._sleep(SLOW_KERNEL)
        read.append(batch._replace(inputs=batch.inputs.clone(), targets=batch.targets.clone()))
    return read


def assert_as_plain_pytorch(batches, manifest, transform):
    folder = ImageFolder(manifest.root, transform)
    rows = {path: row for row, (path, _) in enumerate(folder.samples)}
    assert batches
    for inputs, targets, ids in batches:
        images, labels = zip(*(folder[rows[manifest.path(id)]] for id in ids), strict=True)
        assert targets.tolist() == list(labels)
        assert max(map(comparison.error, inputs.cpu(), images)) < comparison.TOLERANCE


@pytest.mark.usefixtures("gpu_on_any_schedule")
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_slow_step_reads_the_batches_of_plain_pytorch(photos, pipeline):
    module = suite.datamodule(photos / "train", recipe=CENTRAL_CROP, batch_size=4, **PIPELINES[pipeline])
    epochs = module.batches("cuda")
    read = read_by_a_slow_step(islice(epochs.with_ids(), 3))  # left early, with copies still on their way
    read += read_by_a_slow_step(epochs.with_ids())
    module.teardown("fit")
    assert len(read) == 3 + 12 and all(batch.inputs.is_cuda and batch.targets.is_cuda for batch in read)
    assert_as_plain_pytorch(read, module.manifest("train"), CENTRAL_CROP)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("pipeline", ["pinned", "device", "nvjpeg"])
def test_batches_arrive_on_the_ranks_own_gpu(photos, pipeline):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    torch.cuda.set_device(1)
    module = suite.datamodule(photos / "train", recipe=CENTRAL_CROP, batch_size=16, **PIPELINES[pipeline])
    read = list(module.batches("cuda").with_ids())
    module.teardown("fit")
    assert {str(tensor.device) for batch in read for tensor in batch[:2]} == {"cuda:1"}
    assert_as_plain_pytorch(read, module.manifest("train"), CENTRAL_CROP)


VAL_RECIPES = {
    "ours": CENTRAL_CROP,
    "with-a-step-of-theirs": transforms.Compose([transforms.Resize((24, 24)), ImageOps.invert, *ENDING]),
    "unknown": transforms.Compose([transforms.CenterCrop(24), *ENDING]),
}


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("val_recipe", VAL_RECIPES)
@pytest.mark.parametrize("pipeline", ["device", "nvjpeg", "reused-buffers"])
def test_validation_gets_its_own_recipe(photos, pipeline, val_recipe):
    recipes = {"recipe": RANDOM_CROP, "val_recipe": VAL_RECIPES[val_recipe]}
    module = suite.datamodule(photos, batch_size=4, **recipes, **PIPELINES[pipeline])
    read = list(module.batches("cuda", "val").with_ids())
    module.teardown("fit")
    assert all(batch.inputs.is_cuda for batch in read)
    assert_as_plain_pytorch(read, module.manifest("val"), VAL_RECIPES[val_recipe])


@pytest.mark.usefixtures("gpu_on_any_schedule")
@pytest.mark.parametrize("dataset", [generate.coco, generate.segmented])
def test_boxes_and_masks_outlive_a_slow_step(tmp_path, dataset):
    def sums(device):
        found = []
        torch.manual_seed(0)  # for the flips
        for _, targets in suite.datamodule(tmp_path, batch_size=2, num_workers=0, seed=0).batches(device):
            torch.cuda._sleep(SLOW_KERNEL)
            found += [each["boxes"].sum() + each["labels"].sum() for each in targets] if is_coco else [targets.sum()]
        return torch.stack(found).tolist()

    dataset(tmp_path, 4)
    is_coco = dataset is generate.coco
    assert sums("cuda") == pytest.approx(sums("cpu"))


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("pipeline", ["device", "nvjpeg"])
def test_a_pipeline_of_the_gpu_is_not_run_on_the_cpu_in_silence(photos, pipeline):
    module = suite.datamodule(photos / "train", recipe=CENTRAL_CROP, **PIPELINES[pipeline])
    with pytest.warns(UserWarning, match=f"={pipeline} .* one CPU thread"):
        assert not next(iter(module.batches()))[0].is_cuda
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*CPU")
        assert next(iter(module.train_dataloader()))[0].is_cuda  # as Fabric asks for it


@pytest.mark.usefixtures("gpu")
def test_normalising_on_the_cpu_beside_a_gpu_is_said_unless_asked_for(photos):
    module = suite.datamodule(photos / "train", recipe=CENTRAL_CROP, num_workers=0, normalize="batch")
    for without_a_device in (module.batches, module.train_dataloader):
        with pytest.warns(UserWarning, match=r"normalised on the CPU.*batches\(\"cuda\"\)"):
            assert not next(iter(without_a_device()))[0].is_cuda
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*CPU")
        module.batches("cpu")


@pytest.mark.usefixtures("gpu")
def test_a_trainer_gets_its_batches_on_its_own_gpu(photos):
    index, seen = torch.cuda.device_count() - 1, []

    def note(trainer, model, batch, number):
        seen.append((batch[0].device.index, len(batch[1])))

    callback, model = lightning.pytorch.callbacks.LambdaCallback(on_train_batch_start=note), Model()
    before = model.layer.weight.detach().clone()
    trainer = lightning.Trainer(accelerator="cuda", devices=[index], max_epochs=1, callbacks=[callback], barebones=True)
    trainer.fit(model, suite.datamodule(photos / "train", recipe=RANDOM_CROP, batch_size=16, **PIPELINES["nvjpeg"]))
    assert seen == [(index, 16)] * 3
    assert model.layer.weight.isfinite().all() and not torch.equal(model.layer.weight, before)


class MovesItself:
    def __init__(self, values):
        self.values = values

    def to(self, device, **options):
        return MovesItself(self.values.to(device))


@pytest.mark.usefixtures("gpu_on_any_schedule")
def test_a_batch_that_moves_itself_outlives_a_slow_step():
    loader = DataLoader(range(40), 1, collate_fn=lambda ids: MovesItself(torch.full((1 << 18,), float(ids[0]))))
    read = []
    for batch in suite.datamodule(loader).batches("cuda"):
        torch.cuda._sleep(SLOW_KERNEL)
        read.append(batch.values[:1].clone())
    assert torch.cat(read).tolist() == list(range(40))


@pytest.mark.usefixtures("gpu_on_any_schedule")
def test_what_a_recipe_hides_in_a_batch_outlives_a_slow_step(photos):
    def recipe(image):
        return {"mean": torch.tensor(float(sum(image.getpixel((0, 0)))))}

    def sums(device):
        found = []
        module = suite.datamodule(photos / "train", recipe=recipe, batch_size=8, num_workers=0, seed=0)
        for inputs, _ in module.batches(device):
            torch.cuda._sleep(SLOW_KERNEL)
            found.append(inputs["mean"].sum())
        return torch.stack(found).tolist()

    assert sums("cuda") == sums("cpu")


@pytest.mark.usefixtures("gpu")
def test_a_packed_sequence_is_moved():
    loader = DataLoader(range(8), 2, collate_fn=lambda _: pack_sequence([torch.ones(3), torch.ones(2)], False))
    batch = next(iter(suite.datamodule(loader).batches("cuda")))
    assert isinstance(batch, PackedSequence) and batch.data.is_cuda


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("pin_memory", [True, False])
@pytest.mark.parametrize("settings", [{}, {"decoder": "turbojpeg", "normalize": "batch"}], ids=["arguments", "fused"])
def test_the_users_loader_stays_on_the_host_and_is_pinned_as_theirs_is(photos, settings, pin_memory):
    loader = DataLoader(ImageFolder(photos / "val", CENTRAL_CROP), 4, pin_memory=pin_memory)
    tuned = suite.datamodule(loader, num_workers=1, **settings).train_dataloader()
    for (inputs, _), (expected, _) in zip(tuned, loader, strict=True):
        assert (inputs.is_cuda, inputs.is_pinned(), expected.is_pinned()) == (False, pin_memory, pin_memory)
        assert max(map(comparison.error, inputs, expected)) < comparison.TOLERANCE


@pytest.mark.usefixtures("gpu")
def test_the_clock_sees_the_devices_time_without_waiting_for_it():
    clock = Clock(torch.device("cuda", 0))
    torch.cuda._sleep(100 * SLOW_KERNEL)
    queued = clock.stamp()
    assert clock.device_stamps()[0] > queued + 1  # at 5 GHz or less


@pytest.mark.parametrize("pipeline", ["pinned", "reused-buffers-ahead", "device", "nvjpeg-ahead"])
def test_a_trial_passes_the_audit(run_trial, small_workload, pipeline):
    candidate = TORCH.candidate({"batch_size": 8} | PIPELINES[pipeline])
    trial = run_trial(TrialSpec(small_workload, candidate, audited=True, min_seconds=0.05))
    assert (trial.status, trial.reason, trial.device) == ("ok", None, "cuda"), trial.log


def test_a_trial_trains_a_model(run_trial, small_workload):
    training = replace(small_workload, step=f"{PARTS}:Model")
    trial = run_trial(TrialSpec(training, TORCH.candidate({"batch_size": 8}), min_seconds=0.05))
    assert (trial.status, trial.device) == ("ok", "cuda") and 0 < trial.metrics["utilisation"] <= 1, trial.log


@only_real
@pytest.mark.parametrize(
    ("library", "settings"),
    [
        *(("torch", settings) for settings in PIPELINES.values()),
        ("dali", {"decode_on": "gpu"}),
        ("dali", {"decode_on": "cpu"}),
        ("ffcv", {}),
    ],
)
def test_a_pipeline_passes_the_audit_at_full_size(runner, workload, library, settings):
    entry = LIBRARIES[library]
    if not is_here(entry):
        pytest.skip(f"{library} is not installed")
    spec = TrialSpec(workload, entry.candidate(settings | {"num_workers": 2, "batch_size": 16}), audited=True)
    trial = runner.run(spec, entry, 300)
    assert (trial.status, trial.reason, trial.device) == ("ok", None, "cuda"), trial.log


@only_real
@pytest.mark.parametrize("precision", [None, "fp32", "fp16"])
def test_a_resnet_trains_and_is_traced_on_its_own_gpu(runner, workload, precision):
    training = replace(workload, step="resnet50", precision=precision, population=100_000)
    trial = runner.run(TrialSpec(training, TORCH.candidate({"num_workers": 2, "batch_size": 16})), TORCH, 300)
    assert trial.status == "ok" and 0 < trial.metrics["utilisation"] <= 1, trial.log
    assert ("gpu_0_memory_usage_megabytes" in trial.traces) == (nvml() is not None)


@only_real
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_ranks_train_over_nccl(runner, workload):
    spec = TrialSpec(replace(workload, step="resnet18", ranks=2), TORCH.candidate({"batch_size": 16}), audited=True)
    assert runner.run(spec, TORCH, 300).status == "ok"

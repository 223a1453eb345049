"""What a real GPU cannot be made to show: the simulation's own rules, a full memory, MIG and a broken driver."""

import os
import warnings

import pytest
import torch
from plugins.gpu_parts import CENTRAL_CROP, SCRATCH_BYTES

import suite
from suite.catalog.libraries import LIBRARIES
from suite.commands.data import open_source
from suite.host.jobs import delivery_for
from suite.images.dataset.manifest import select
from suite.runner.traces import Tracer
from suite.system import machine
from suite.tracking import client
from suite.trial import stages
from suite.values.errors import UnsupportedError
from suite.values.metrics import Trace
from suite.values.spec import ImageWorkload
from suite.values.stages import Profile

import generate
import servers
from helpers import PLUGINS, PROJECT, children, study
from simulated_gpu import nvml
from simulated_gpu.cuda import machine_with_gpus
from simulated_gpu.streams import EARLY, LATE

pytestmark = pytest.mark.simulated_gpu

PARTS = PLUGINS / "gpu_parts.py"
PIXEL_BYTES = 8 * 3 * 100 * 100


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return generate.class_folders(tmp_path_factory.mktemp("squares"), 8, size=(100, 100))


@pytest.mark.parametrize(
    ("schedule", "waits", "records", "is_right"),
    [(LATE, True, True, True), (EARLY, True, True, True), (LATE, False, True, False), (EARLY, True, False, False)],
)
def test_the_simulation_punishes_a_missing_wait_or_record_stream(schedule, waits, records, is_right):
    with machine_with_gpus(schedule):
        side, step, read = torch.cuda.Stream(), torch.cuda.current_stream(), []
        for number in range(3):
            with torch.cuda.stream(side):
                copied = torch.full((4,), number).pin_memory().to("cuda", non_blocking=True)
            if waits:
                step.wait_stream(side)
            if records:
                copied.record_stream(step)
            read.append(copied.sum())
        assert (torch.stack(read).tolist() == [0, 4, 8]) == is_right


def test_the_simulation_keeps_devices_apart():
    with machine_with_gpus(), pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device="cuda:0") + torch.ones(2, device="cuda:1")


def test_pixels_that_do_not_fit_on_the_gpu_are_refused_and_those_that_barely_do_are_warned_of(squares):
    def upload(memory):
        with machine_with_gpus(memory=memory):
            suite.datamodule(squares, recipe=CENTRAL_CROP, storage="device").batches("cuda")

    with pytest.raises(UnsupportedError, match="needs 240 kB of the 120 kB .* storage=decoded"):
        upload(PIXEL_BYTES // 2)
    with pytest.warns(UserWarning, match="leaves the step little"):
        upload(PIXEL_BYTES + 10_000)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "storage=device")
        upload(2 * PIXEL_BYTES)


def test_the_steps_memory_is_counted_though_the_trainer_has_given_it_back(squares):
    manifest = select(open_source(squares).splits["train"])
    workload = ImageWorkload(str(manifest.folder), f"{PARTS}:CENTRAL_CROP", step=f"{PARTS}:HungryModel")
    with machine_with_gpus(memory=2 * SCRATCH_BYTES):
        profile = stages.measure(delivery_for, workload, LIBRARIES["torch"].candidate({"batch_size": 4}))
        assert torch.cuda.mem_get_info()[0] > 1.9 * SCRATCH_BYTES
    assert profile.step_device_memory == pytest.approx(SCRATCH_BYTES, rel=0.05) and profile.cuda_problem is None
    assert profile.free_device_memory == pytest.approx(SCRATCH_BYTES, rel=0.05)


def test_a_driver_that_is_too_old_is_named(monkeypatch):
    def refuse():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "init", refuse)
    problem = stages.with_device_memory(Profile({}, 0.0), torch.device("cpu")).cuda_problem
    assert torch.__version__ in problem and "too old (found version 12020)" in problem


@pytest.mark.parametrize(
    ("mig", "visible", "uuids"),
    [
        (False, None, [nvml.UUIDS[1], nvml.UUIDS[0]]),
        (False, "1", [nvml.UUIDS[0]]),
        (False, "GPU-aaaa, GPU-bbbb", list(nvml.UUIDS)),
        (False, "", []),
        (False, "-1", []),
        (True, None, [nvml.INSTANCE_UUID]),
        (True, "0", [nvml.INSTANCE_UUID]),
        (True, f"MIG-{nvml.INSTANCE_UUID}", [nvml.INSTANCE_UUID]),
    ],
)
def test_the_machine_has_the_visible_gpus(monkeypatch, mig, visible, uuids):
    with nvml.simulated(mig), monkeypatch.context() as patch:
        if visible is not None:
            patch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert [machine.gpu_uuid(gpu).partition("-")[2] for gpu in machine.gpu_handles()] == uuids
        assert ["MIG" in name for name in machine.detect_machine().gpus] == [mig] * len(uuids)


def gpu_traces(uuids):
    tracer = Tracer(1, uuids)
    for _ in range(2):
        tracer.sample(os.getpid(), {})
    return {name: values[-1] for name, values in tracer.series.items() if name.startswith("gpu_")}


def readings_of(card, index):
    return {
        f"gpu_{index}_memory_usage_megabytes": nvml.MEGABYTES[card],
        f"gpu_{index}_utilization_percentage": nvml.PERCENT[card],
        f"gpu_{index}_power_usage_watts": nvml.WATTS[card],
    }


@pytest.mark.parametrize("visible", ["0,1", "0"])  # by NVML's numbers, "0" is the other card
def test_the_gpu_that_a_trial_names_is_traced(monkeypatch, visible):
    with nvml.simulated(), monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert gpu_traces([nvml.UUIDS[0], "unknown"]) == readings_of(card=0, index=0)


@pytest.mark.parametrize("uuid", [nvml.INSTANCE_UUID, nvml.UUIDS[0]], ids=["by-its-own-uuid", "by-its-cards"])
def test_a_mig_instance_has_its_own_memory_and_its_cards_power(uuid):
    with nvml.simulated(mig=True):
        expected = {"gpu_0_memory_usage_megabytes": nvml.INSTANCE_MEGABYTES, "gpu_0_power_usage_watts": nvml.WATTS[0]}
        assert gpu_traces([uuid]) == expected


@pytest.mark.full
def test_the_traces_of_two_ranks_and_their_gpus_reach_an_mlflow_server(tmp_path):
    tests = PROJECT / "tests"
    path = [str(tests / "simulated_gpu" / "startup"), str(tests), *filter(None, [os.environ.get("PYTHONPATH")])]
    data = generate.class_folders(tmp_path / "data", 64, size=(32, 32))
    arguments = ["--data", data, "--recipe", "paper", "--libraries", "torch", "--ranks", 2, "--step", "50ms"]
    arguments += ["--batch-size", 2, "--set", "num_workers=1", "--repeats", 1, "--epochs", 1]
    with servers.mlflow(tmp_path) as port:
        uri = f"http://127.0.0.1:{port}"
        environment = os.environ | {"MLFLOW_TRACKING_URI": uri, "PYTHONPATH": os.pathsep.join(path)}
        result = study(tmp_path, "bench", *arguments, env=environment)
        assert result["machine"]["gpus"] == [nvml.NAME] * 2
        assert {(trial["status"], trial["device"]) for trial in result["trials"]} == {("ok", "cuda")}
        mlflow = client.connect(uri)
        runs = children(mlflow, result["run_id"], "trial")
        assert len(runs) == len(result["trials"])

        def history(name):
            return [point.value for point in mlflow.get_metric_history(runs[0].info.run_id, f"system/{name}")]

        for rank in range(2):
            for name, value in readings_of(card=rank, index=rank).items():
                assert set(history(name)) == {value}
            assert history(Trace.CPU.of_rank(rank)) and min(history(Trace.MEMORY.of_rank(rank))) > 0

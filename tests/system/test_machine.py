"""Search ranges follow what is really usable."""

import os
from dataclasses import replace

import pytest

from suite.catalog.libraries import LIBRARIES
from suite.commands.data import open_data
from suite.commands.options import parse
from suite.study.spaces import Limits
from suite.system import machine
from suite.values.errors import UnsupportedError
from suite.values.machine import Machine
from suite.values.stages import Cost, Profile

TORCH = LIBRARIES["torch"]
SERVER = Machine(128, 128.0, "cpu", 2**40, 2**39, 2**38, 2**20, ("gpu",) * 8, "Linux", "host")
LAPTOP = replace(SERVER, cpus=4, cpu_quota=4.0, gpus=())


@pytest.fixture
def limits(images):
    def limits(on, waiting=0.0, **options):
        data = open_data(parse(data=images, **options), on)
        data.look(runner=None)
        data.take(None)
        data.workload = replace(data.workload, population=10**6)
        data.profile = Profile({"read": Cost(waiting, 0), "decode": Cost(0.002, 0.002)}, sample_bytes=602_112)
        return Limits(data), data

    return limits


@pytest.mark.parametrize(
    "files", [{"cpu.max": "50000 100000"}, {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}]
)
def test_a_cgroup_quota_limits_the_cpus(tmp_path, files):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert machine.cpu_quota(tmp_path) == 0.5


def test_a_cgroup_limits_memory_but_its_page_cache_is_free(tmp_path):
    (tmp_path / "memory.max").write_text("1000000")
    (tmp_path / "memory.stat").write_text("anon 300000\nfile 600000\nshmem 50000\n")
    assert machine.free_memory(tmp_path) == 650_000


def test_affinity_limits_the_cpus():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert machine.detect_machine().cpus == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_large_machine_starts_at_its_cores_and_searches_gpu_knobs(limits):
    axes = limits(SERVER)[0].space(TORCH, "search").axes
    assert (axes["num_workers"][0], max(axes["num_workers"])) == (128, 256)
    assert "nvjpeg" in axes["decoder"] and axes["pin_memory"] == (True, False)


def test_latency_widens_the_workers_and_max_cpus_narrows_them(limits):
    def workers(**how):
        return max(limits(LAPTOP, **how)[0].space(TORCH, "search").axes["num_workers"])

    assert (workers(), workers(waiting=0.02), workers(max_cpus=2)) == (8, 64, 2)


@pytest.mark.parametrize("shortage", [{"shared_memory": 64 << 20}, {"open_files": 90}, {"free_memory": 400 << 20}])
def test_settings_that_cannot_fit_are_foreseen(limits, shortage):
    large, small = TORCH.candidate({"num_workers": 4}), TORCH.candidate({"num_workers": 1, "batch_size": 16})
    assert limits(LAPTOP)[0].can_run(TORCH, large)
    short = limits(replace(LAPTOP, **shortage))[0]
    assert short.can_run(TORCH, small) and not short.can_run(TORCH, large)


def test_decoded_storage_is_offered_only_if_the_whole_dataset_fits(limits):
    assert "decoded" in limits(LAPTOP)[0].space(TORCH, "search").axes["storage"]
    small = replace(LAPTOP, free_memory=20 << 20)
    short, data = limits(small)
    assert short.space(TORCH, "search").axes["storage"] == ("encoded",)
    assert [warning.code for warning in data.notices] == ["decoded-too-large"]
    assert "decoded" in limits(small, set="max_side=64")[0].space(TORCH, "search").axes["storage"]
    with pytest.raises(UnsupportedError):
        limits(small, set="storage=decoded")[0].space(TORCH, "search")

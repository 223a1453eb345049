"""One suite over the whole catalog. The checks themselves are in plugins/conformance.py."""

import json
import os
import subprocess

import pytest

from suite.catalog.libraries import LIBRARIES
from suite.commands.data import open_source
from suite.images.dataset.manifest import select
from suite.runner.environments import python_for
from suite.system.machine import usable_cpus
from suite.trial.messages import Call
from suite.values.errors import JobError
from suite.values.spec import ImageWorkload, TrialSpec

import generate
import servers
from helpers import PLUGINS, PROJECT


def case(library, *values, id=None):
    marks = [pytest.mark.xdist_group(library)]  # so that only one of pytest's workers imports it
    if library != "torch" or id:  # plain scripts/test has time for one library, at its defaults
        marks.append(pytest.mark.full)
    return pytest.param(library, *values, id=id or library, marks=marks)


def able(ability):
    return [case(name) for name, library in LIBRARIES.items() if ability not in library.cannot]


EACH_LIBRARY = [case(library) for library in LIBRARIES]
VARIANTS = [
    *(case(library, {}) for library in LIBRARIES),
    *(
        case(name, {"storage": "decoded"}, id=f"{name}-decoded")
        for name, entry in LIBRARIES.items()
        if "storage" in entry.knobs
    ),
    *(case(name, {"num_workers": 0}, id=f"{name}-inline") for name, entry in LIBRARIES.items() if not entry.threaded),
    *(
        case(name, {"shard_size": 7}, id=f"{name}-shards")
        for name, entry in LIBRARIES.items()
        if "shard_size" in entry.knobs
    ),
    case("torch", {"decoder": "pillow", "normalize": "sample", "persistent_workers": False}, id="torch-stock"),
    case("torch", {"decoder": "torchvision", "in_order": False}, id="torch-torchvision"),
    case("torch", {"decoder": "nvjpeg"}, id="torch-batch-decoding-on-cpu"),
    case("torch", {"reuse_buffers": True, "run_ahead": True, "downscale": True}, id="torch-tuned"),
    case("torch", {"reuse_buffers": True, "persistent_workers": False}, id="torch-buffers"),
    case("torch", {"storage": "shrunk"}, id="torch-shrunk"),
    case("torch", {"storage": "device"}, id="torch-device-storage-on-cpu"),
    *(case(name, {"run_ahead": True}, id=f"{name}-ahead") for name in ("deeplake", "torchdata", "huggingface")),
    case("torchdata", {"method": "process"}, id="torchdata-process"),
    case("dali", {"normalize": "sample"}, id="dali-float"),
]


@pytest.fixture
def check(runner, monkeypatch):
    monkeypatch.syspath_prepend(PLUGINS)

    def run(name, library, data, **arguments):
        arguments |= {"library": library, "data": str(data)}
        job = runner.hosts.start(Call(f"conformance:{name}", arguments), LIBRARIES[library])
        try:
            job.result(300)
        except JobError as error:
            pytest.fail(f"{error}\n{job.log.read_text()[-3000:]}", pytrace=False)
        finally:
            job.close()

    return run


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("conformance")
    generate.as_found_in_the_wild(root / "wild")
    generate.class_folders(root / "tiny", 5)
    generate.gradients(root / "gradients", 101)
    generate.coco(root / "coco")
    generate.segmented(root / "masks")
    generate.tar_shards(root / "tar")
    generate.parquet_files(root / "parquet")
    for split, count in (("train", 24), ("val", 8)):
        generate.class_folders(root / "numbered" / split, count, classes=count, size=(40, 32))
    return root


@pytest.mark.parametrize(("library", "settings"), VARIANTS)
def test_delivers_every_sample(check, folders, library, settings):
    check("delivers_every_sample", library, folders / "wild", settings=settings)


@pytest.mark.parametrize("library", EACH_LIBRARY)
def test_delivers_less_than_a_batch(check, folders, library):
    check("delivers_less_than_a_batch", library, folders / "tiny")


@pytest.mark.parametrize("library", EACH_LIBRARY)
def test_augments_and_follows_the_seed(check, folders, library):
    check("augments_and_follows_the_seed", library, folders / "gradients")


@pytest.mark.parametrize("library", EACH_LIBRARY)
def test_obeys_lightning_as_a_dataloader_does(check, folders, library):
    check("obeys_lightning_as_a_dataloader_does", library, folders / "numbered")


@pytest.mark.full
@pytest.mark.parametrize("library", ["torch", "litdata", "mosaic"])  # the others take their shares as `torch` does
def test_shards_under_lightnings_own_launcher(folders, tmp_path, library):
    command = [python_for(LIBRARIES[library]), PLUGINS / "launched_by_lightning.py", library]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(PROJECT)}
    done = subprocess.run(
        [*command, folders / "numbered/train", tmp_path], capture_output=True, text=True, env=environment, timeout=400
    )
    assert done.returncode == 0, done.stderr[-3000:]
    seen = {file.stem: json.loads(file.read_text()) for file in tmp_path.glob("*.json")}
    assert sorted(seen["ddp-0"]["order"] + seen["ddp-1"]["order"]) == list(range(24))
    assert seen["ddp-1"]["workers"] == max(1, usable_cpus() // 2)
    assert seen["parallel-0"] == seen["parallel-1"] and sorted(seen["parallel-0"]["order"]) == list(range(24))


@pytest.mark.parametrize("library", able("detection"))
def test_moves_boxes_with_the_image(check, folders, library):
    check("moves_boxes_with_the_image", library, folders / "coco")


@pytest.mark.parametrize("library", able("segmentation"))
def test_moves_masks_with_the_image(check, folders, library):
    check("moves_masks_with_the_image", library, folders / "masks")


@pytest.mark.parametrize("packing", ["tar", "parquet"])
@pytest.mark.parametrize("library", EACH_LIBRARY)
def test_reads_packed_images(check, folders, library, packing):
    in_place = (library, packing) in (("webdataset", "tar"), ("huggingface", "parquet"))
    check("reads_packed_images", library, folders / packing, in_place=in_place)


@pytest.mark.full
@pytest.mark.parametrize(("library", "packing"), [("webdataset", "tar"), ("huggingface", "parquet"), ("torch", "tar")])
def test_reads_packed_images_on_s3(s3, check, folders, library, packing):
    source = servers.upload(s3, folders / packing, f"packed-{library}")
    check("reads_packed_images", library, source, in_place=library != "torch")


@pytest.mark.parametrize("library", able("filter"))
def test_keeps_only_the_classes(check, folders, library):
    check("keeps_only_the_classes", library, folders / "wild")


@pytest.mark.full
@pytest.mark.parametrize("library", able("remote"))
def test_reads_from_s3(s3, check, folders, library):
    for settings in [{}, *([{"keep_downloads": True}] if "keep_downloads" in LIBRARIES[library].knobs else [])]:
        check("reads_from_s3", library, folders / "wild", store="s3://bucket/conformance", settings=settings)


@pytest.mark.full
@pytest.mark.parametrize("library", ["torch", "dali", "webdataset"])
def test_reads_source_files_on_s3(s3, check, folders, library):
    source = servers.upload(s3, folders / "wild", "wild")
    check("reads_from_s3", library, source, store="s3://bucket/conformance", settings={})


@pytest.mark.parametrize("library", able("ranks"))
def test_ranks_share_the_samples(runner, folders, library):
    """The audit gathers what the ranks delivered in two epochs."""
    manifest, entry = select(open_source(folders / "wild").splits["train"]), LIBRARIES[library]
    workload = ImageWorkload(str(manifest.folder), population=101, ranks=2)
    trial = runner.run(
        TrialSpec(workload, entry.candidate({"batch_size": 8, "num_workers": 2}), timed=False), entry, 300
    )
    assert (trial.status, trial.reason) == ("ok", None), trial.log
    assert (trial.metrics["padded_samples"], trial.metrics["dropped_samples"]) == (1, 0)

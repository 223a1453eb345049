"""COCO and CIFAR-10."""

import json
import os
import pickle
import socket
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import suite
from suite.commands.data import open_source
from suite.images.dataset.manifest import select
from suite.images.layouts import cifar
from suite.system import files
from suite.transforms import reference

import generate


def test_coco_keeps_empty_images_and_drops_crowds_and_empty_boxes(tmp_path):
    source = open_source(generate.coco(tmp_path, 4))
    manifest = select(source.splits["train"], mix=False)
    assert manifest.classes == ["__background__", "person", "cat", "pizza"]
    boxes = [json.loads(record.target) for record in manifest]
    assert [[label for label, *_ in rows] for rows in boxes] == [[], [], [3], [1, 2]]
    assert boxes[2][0][2::2] == pytest.approx([8 / 132, 48 / 132], abs=1e-5)
    assert manifest.ids_with(source.labels_of(["cat", "pizza"])).tolist() == [2, 3]


def test_changed_annotations_are_converted_again(tmp_path):
    file = generate.coco(tmp_path, 4) / "annotations/instances_train2017.json"
    before, document = open_source(tmp_path).fingerprint, json.loads(file.read_text())
    document["annotations"][-1]["bbox"][0] += 1
    file.write_text(json.dumps(document))
    assert open_source(tmp_path).fingerprint != before


def test_a_missing_coco_image_is_skipped_and_named(tmp_path):
    (generate.coco(tmp_path, 4) / "train2017/000000000003.jpg").unlink()
    train = open_source(tmp_path).splits["train"]
    assert (len(train), [os.path.basename(file["path"]) for file in train.skipped]) == (3, ["000000000003.jpg"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not COCO's"),
        ("[]", "not COCO's"),
        ('{"categories": []}', "'annotations' is missing"),
        (" " * 99, "limit"),
    ],
)
def test_bad_annotations_say_why(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(files, "MAX_ANNOTATION_BYTES", 50)
    (generate.coco(tmp_path, 3) / "annotations/instances_train2017.json").write_text(content)
    with pytest.raises(suite.InputError, match=message):
        open_source(tmp_path)


def test_a_detection_recipe_of_ones_own_gets_the_boxes(tmp_path):
    recipe = v2.Compose([v2.Pad([10, 0, 0, 0]), v2.ToImage()])
    ((inputs, targets),) = suite.datamodule(generate.coco(tmp_path, 4), recipe=recipe, num_workers=0).batches()
    (image, target) = next(pair for pair in zip(inputs, targets, strict=True) if len(pair[1]["boxes"]) == 1)
    assert torch.nonzero(image[2] > 127).min(0).values.tolist() == target["boxes"][0, [1, 0]].round().tolist()


@pytest.mark.parametrize("binary", [False, True])
def test_cifar_batches_keep_their_pixels_and_labels(tmp_path, binary):
    labels, pixels = generate.cifar(tmp_path / "cifar-10-batches-py", binary)
    source = open_source(tmp_path)
    assert (source.default_recipe, source.splits["train"].classes) == ("paper", list(cifar.CLASSES))
    assert len(source.splits["val"]) == 10
    read = {
        np.asarray(reference.decode(record.data)).transpose(2, 0, 1).tobytes(): record.target
        for record in select(source.splits["train"])
    }
    assert read == {image.tobytes(): label for image, label in zip(pixels, labels, strict=True)}


def test_a_cifar_pickle_runs_no_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(Planted()))
    with pytest.raises(suite.InputError, match="not a CIFAR-10 batch"):
        open_source(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.full
def test_cifar10_is_downloaded_through_torchvision(tmp_path, monkeypatch):
    def point_torchvision_at(port):
        (tmp_path / "sitecustomize.py").write_text(
            "from torchvision.datasets import CIFAR10 as C\n"
            f"C.url, C.tgz_md5, C.meta['md5'] = 'http://127.0.0.1:{port}/cifar.tar.gz', None, None\n"
            "C.train_list, C.test_list = [['data_batch_1', None]], [['test_batch', None]]\n"
        )

    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with socket.socket() as refusing, pytest.raises(suite.InputError, match="Could not download.*a folder"):
        refusing.bind(("127.0.0.1", 0))
        point_torchvision_at(refusing.getsockname()[1])
        open_source("cifar10")

    generate.cifar(tmp_path / "batches", binary=False)
    (tmp_path / "batches/batches.meta").write_bytes(pickle.dumps({"label_names": list(cifar.CLASSES)}))
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "batches", "cifar-10-batches-py")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        point_torchvision_at(server.server_port)
        assert len(open_source("cifar10").splits["train"]) == 30
        server.shutdown()
    assert open_source("cifar10").name == "cifar10"

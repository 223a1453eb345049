"""Tar shards and Parquet."""

import json
import os

import pytest

import suite
from suite.commands.data import open_source
from suite.images.dataset import packings
from suite.images.dataset.manifest import select
from suite.images.layouts import tar

import generate
from helpers import study

IMAGES = [generate.encoded(generate.picture(seed, (16, 16))) for seed in range(3)]


def samples(root, split="train"):
    """Each image's class, by its number in IMAGES."""
    manifest = select(open_source(root).splits[split])
    names = manifest.classes
    return {IMAGES.index(record.data): names[record.target] if names else None for record in manifest}


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"a.jpg": IMAGES[0], "a.cls": b"5\r\n", "b.CLS": b"2", "b.JPEG": IMAGES[1]}, {0: "5", 1: "2"}),
        ({"./x/a.input.png": IMAGES[0], "./x/a.cls": b"cat", "./x/._a.jpg": b"clutter"}, {0: "cat"}),
        ({f"{'long/' * 40}é.jpg": IMAGES[0], f"{'long/' * 40}é.json": b'{"Label": "dog"}'}, {0: "dog"}),
        ({"a.jpg": IMAGES[0], "a.txt": b"A caption"}, {0: None}),
    ],
)
@pytest.mark.parametrize(("name", "mode"), [("0.tar", "w"), ("0.tar.gz", "w:gz")])
def test_tar(tmp_path, members, expected, name, mode):
    file = generate.shard(tmp_path / name, members, mode)
    assert samples(tmp_path) == samples(file) == expected
    datamodule = suite.datamodule(tmp_path, "webdataset", num_workers=0)
    assert sum(len(labels) for _, labels in datamodule.batches()) == len(expected)


def test_shards_take_their_split_from_their_name_or_folder(tmp_path):
    for number, name in enumerate(("imagenet-train-0.tar", "validation/0.tar", "test-0.tar")):
        generate.shard(tmp_path / name, {"a.jpg": IMAGES[number], "a.cls": b"%d" % number})
    assert (samples(tmp_path), samples(tmp_path, "val")) == ({0: "0"}, {1: "1"})
    assert "Not used: 1 of the shards, of test split" in open_source(tmp_path).summary("")


@pytest.mark.parametrize(
    ("members", "cut", "message"),
    [
        ({"a.jpg": IMAGES[0], "a.seg.png": IMAGES[1]}, None, "both a.jpg and a.seg.png"),
        ({"cat/a.jpg": IMAGES[0], "dog/b.jpg": IMAGES[1]}, None, "archive of folders"),
        ({"a.jpg": IMAGES[0], "a.json": b'{"bbox": []}'}, None, "has 'bbox'"),
        ({"a.jpg": IMAGES[0], "a.cls": b"0.25"}, None, "measurements"),
        ({"a.cls": b"0", "a.jpg": IMAGES[0]}, 1024, "cut short"),
        ({"a.cls": b"0", "a.jpg": IMAGES[0]}, 1600, "cut short"),
    ],
)
def test_a_shard_that_cannot_be_read_says_why(tmp_path, members, cut, message):
    file = generate.shard(tmp_path / "0.tar", members)
    if cut:
        os.truncate(file, cut)
    with pytest.raises(suite.InputError, match=message):
        open_source(tmp_path)


def test_a_study_opens_few_shards_and_knows_the_whole(tmp_path, monkeypatch):
    generate.tar_shards(tmp_path, 400, per_shard=10)
    whole, opened, index = open_source(tmp_path), [], tar._index
    monkeypatch.setattr(tar, "_index", lambda file, most: opened.append(file) or index(file, most))
    part = open_source(tmp_path, enough=50)
    assert (len(opened), len(part.train), part.fingerprint) == (5, 50, whole.fingerprint)
    assert part.train.population == pytest.approx(400, rel=0.15) and "about" in part.summary("")
    assert len(select(part.train)) == 50 and len(select(whole.train, 50)) == 50


def described(**features):
    return {"huggingface": json.dumps({"info": {"features": features}})}


CELLS = [{"bytes": image, "path": "a.jpg"} for image in IMAGES]


@pytest.mark.parametrize(
    ("columns", "metadata", "expected"),
    [
        ({"img": CELLS, "fine": [2, 0, 0]}, described(fine={"names": ["a", "b", "c"]}), {0: "c", 1: "a", 2: "a"}),
        ({"content": IMAGES, "Label": ["dog", "cat", None]}, None, {0: "dog", 1: "cat"}),
        ({"image": IMAGES, "label": [7.0, float("nan"), 3.0]}, None, {0: "7", 2: "3"}),
        ({"image": [CELLS[0], None, CELLS[2]], "label": [0, 1, 1]}, None, {0: "0", 2: "1"}),
        ({"image": IMAGES, "label": [0, 1, 1], "split": ["train", "Val", "train"]}, None, {0: "0", 2: "1"}),
        ({"image": CELLS, "text": ["a", "b", "c"]}, None, {0: None, 1: None, 2: None}),
    ],
)
def test_parquet(tmp_path, columns, metadata, expected):
    file = generate.parquet(tmp_path / "data/part-0.parquet", columns, metadata, row_group_size=2)
    assert samples(tmp_path) == samples(file) == expected


def test_parquet_with_its_labels_in_folder_names_and_an_unlabelled_test_split(tmp_path):
    for number, name in enumerate(("cat", "dog")):
        generate.parquet(tmp_path / f"train/label={name}/0.parquet", {"image": [IMAGES[number]]})
    generate.parquet(tmp_path / "test/0.parquet", {"image": [IMAGES[2]]})
    assert (samples(tmp_path), list(open_source(tmp_path).splits)) == ({0: "cat", 1: "dog"}, ["train"])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"path": ["a.jpg"], "label": [0]}, "no column of encoded images"),
        ({"image": CELLS[:1], "objects": [{"bbox": [1, 2]}]}, "column 'objects'"),
        ({"image": CELLS[:1], "annotation": CELLS[:1]}, "column 'annotation'"),
        ({"image": CELLS[:1], "labels": [[1, 2]]}, "column 'labels'"),
        ({"image": CELLS[:1], "target": [0.37]}, "measurements"),
    ],
)
def test_parquet_that_cannot_be_read_says_why(tmp_path, columns, message):
    with pytest.raises(suite.InputError, match=message):
        open_source(generate.parquet(tmp_path / "0.parquet", columns))


def test_a_sample_of_parquet_reads_only_the_start_of_a_few_row_groups(tmp_path):
    generate.parquet(
        tmp_path / "0.parquet", {"image": IMAGES[:1] * 20_000, "label": [0, 1] * 10_000}, row_group_size=500
    )
    manifest = select(open_source(tmp_path).train, 64)
    assert len(set(manifest.places[:, packings.BLOCK])) == 8 and manifest.places[:, packings.START].max() == 7


@pytest.mark.full
@pytest.mark.parametrize(
    ("write", "library"), [(generate.tar_shards, "webdataset"), (generate.parquet_files, "huggingface")]
)
def test_a_study_says_who_reads_in_place_and_its_winner_delivers_all(tmp_path, write, library):
    options = ["--libraries", f"torch,{library}", "--batch-size", 8, "--set", "num_workers=1 storage=encoded"]
    result = study(tmp_path, "bench", "--data", write(tmp_path / "data", 200), "--repeats", 1, *options)
    assert {row["library"]: "conversion" in row for row in result["leaderboard"]} == {"torch": True, library: False}
    assert "none: read in place" in result["printed"]
    labels = [int(label) for _, targets in suite.load(result).batches() for label in targets]
    assert sorted(labels) == sorted([0, 1, 2, 3] * 50)

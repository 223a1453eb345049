import errno
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import suite
from suite.commands.data import open_source
from suite.images.dataset.listing import stratified
from suite.images.dataset.manifest import select
from suite.system import cache
from suite.transforms import reference as image_files
from suite.values.errors import InputError

import generate


def test_unreadable_files_are_named_and_clutter_is_ignored(tmp_path):
    listing = open_source(generate.as_found_in_the_wild(tmp_path)).splits["train"]
    manifest = select(listing)
    assert (len(manifest), manifest.classes) == (101, ["class0", "class1", "class2", "class3"])
    skipped = {os.path.basename(file["path"]): file["reason"] for file in listing.skipped + manifest.skipped}
    assert skipped.keys() == generate.BROKEN.keys()
    assert all(reason in skipped[name] for name, reason in generate.BROKEN.items())


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    generate.class_folders(tmp_path / "data", 4, classes=1)
    generate.class_folders(tmp_path / "elsewhere", 3, classes=1)
    os.symlink(tmp_path / "elsewhere/class0", tmp_path / "data/linked")
    os.symlink(tmp_path / "data", tmp_path / "data/class0/loop")
    listing = open_source(tmp_path / "data").splits["train"]
    assert list(listing.labels) == [0] * 4 + [1] * 3
    assert [file["reason"] for file in listing.skipped] == ["link to a folder that contains it"]


def test_validation_labels_follow_the_training_classes(tmp_path):
    generate.class_folders(tmp_path / "train", 8)
    generate.write(tmp_path / "val/class3/a.jpg", generate.encoded(generate.picture(0)))
    assert list(open_source(tmp_path).splits["val"].labels) == [3]


def test_a_class_may_be_called_train(tmp_path):
    for name in ("car", "train"):
        generate.write(tmp_path / name / "a.jpg", generate.encoded(generate.picture(0)))
    assert open_source(tmp_path).splits["train"].classes == ["car", "train"]


def test_a_flat_folder_has_no_labels(tmp_path):
    listing = open_source(generate.class_folders(tmp_path, 3, classes=1) / "class0").splits["train"]
    assert (listing.classes, list(listing.labels)) == ([], [-1, -1, -1])


def test_random_is_adjustable_and_generated_once():
    listing = open_source("random:count=45,size=16").splits["train"]
    assert (len(listing), len(listing.classes)) == (45, 20)
    assert Image.open(f"{listing.root}/{listing.paths[0]}").size == (16, 16)
    assert open_source("random:size=16,count=45").fingerprint == listing.fingerprint


def test_too_many_pixels_are_refused_without_decoding(tmp_path):
    content = bytearray(generate.encoded(generate.picture(0)))
    size_at = content.index(b"\xff\xc0") + 5
    content[size_at : size_at + 4] = (60_000).to_bytes(2, "big") * 2
    generate.write(tmp_path / "bomb.jpg", content)
    assert "89,000,000 pixels" in image_files.inspect(str(tmp_path / "bomb.jpg")).problem


@given(st.lists(st.integers(1, 300), min_size=1, max_size=12), st.floats(0.01, 1), st.integers(0, 99))
def test_a_sample_keeps_each_class_in_proportion(sizes, share, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    count = max(1, int(share * len(labels)))
    chosen = stratified(labels, np.arange(len(labels)), count, np.random.default_rng(seed))
    assert len(set(chosen)) == count
    assert np.abs(np.bincount(labels[chosen], minlength=len(sizes)) - np.array(sizes) * count / len(labels)).max() <= 1


def test_a_failed_build_leaves_nothing_and_a_full_disk_says_so():
    def fill_disk(folder):
        (folder / "half").write_text("written")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(InputError, match="is full.*SUITE_CACHE_DIR"):
        cache.entry("converted", "full", 0, fill_disk)
    assert [path.suffix for path in cache.folder("converted").glob("full-*")] in ([], [".lock"])


def test_an_entry_is_built_once_however_many_ask():
    builds = []
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: cache.entry("converted", "once", 0, builds.append), range(8)))
    assert len(builds) == len(folders) == 1


def test_data_that_8_bits_would_leave_nearly_black_is_refused(tmp_path):
    twelve_bits = Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64))
    generate.write(tmp_path / "scans/0.png", generate.encoded(twelve_bits, "PNG"))
    with pytest.raises(InputError, match="0.png, have 16 bits .* nearly black"):
        suite.datamodule(tmp_path, num_workers=0).batches()

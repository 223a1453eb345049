"""SUITE_CACHE_DIR may be a disk with the user's own folders. tests/test_releases.py opens what was moved."""

import hashlib
import json
from pathlib import Path

import pytest

from suite.system import cache
from suite.tracking import history
from suite.values.errors import InputError

import generate

THEIRS = [
    "downloads/corpus.txt",
    "generated/a/sample.png",
    f"objects/{'0' * 16}.pickle",
    "calls/log",
    "studies/a/study.json",
]


@pytest.fixture(autouse=True)
def disk(tmp_path, monkeypatch):
    monkeypatch.setenv("SUITE_CACHE_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def entry_of_release_0_1(folder, content):
    generate.write(folder / "data/shard", content)
    (folder / cache.ENTRY_FILE).write_text(json.dumps({"format": 1, "name": "old", "about": "", "bytes": 5}))


def test_only_what_a_release_has_marked_is_moved_and_cleared():
    entry = Path("converted", cache.entry_name("old", 0))
    pickle = Path("objects", f"{hashlib.sha256(b'object').hexdigest()[:16]}.pickle")
    entry_of_release_0_1(entry, b"whole")
    for name in (*THEIRS, pickle):
        generate.write(Path(name), b"object")
    assert (cache.entry("converted", "old", 0, pytest.fail) / "shard").read_bytes() == b"whole"
    assert entry.resolve() == cache.root() / entry and pickle.resolve() == cache.root() / pickle
    cache.clear()
    left = [str(path) for path in Path().glob("*/**/*") if not path.is_dir() and cache.NAME not in path.parts]
    assert sorted(left) == sorted(THEIRS) and not list(cache.entries())


def test_an_entry_of_release_0_1_gets_checksums_once():
    entry_of_release_0_1(Path("store", cache.entry_name("old", 0)), b"whole")
    data = cache.entry(str(Path("store").absolute()), "old", 0, pytest.fail)
    (data / "shard").write_bytes(b"wrong")
    with pytest.warns(UserWarning, match="content of shard has changed"):
        cache.entry(str(Path("store").absolute()), "old", 0, lambda folder: None)


def test_the_copies_of_a_study_that_release_0_3_left_unfinished_are_kept():
    generate.write(Path("borrowed/20260101-120000-abcdef/ledger.pickle"), b"")
    with pytest.warns(UserWarning, match="killed before it had put your files back"):
        cache.clear()
    assert [file.name for file in cache.files(cache.folder("kept"))] == ["ledger.pickle"]


def test_a_folder_of_the_users_that_has_our_name_is_not_taken():
    generate.write(Path(cache.NAME, "objects/mesh.obj"), b"")
    with pytest.raises(InputError, match="was not made by the suite"):
        cache.clear()


@pytest.mark.parametrize("is_default", [False, True])
def test_a_process_that_is_given_our_folder_works_in_that_one(tmp_path, monkeypatch, is_default):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("SUITE_CACHE_DIR", "" if is_default else "new/disk")
    objects = cache.folder("objects")
    monkeypatch.setenv("SUITE_CACHE_DIR", str(cache.root()))
    assert cache.folder("objects") == objects


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_file_may_start_with_a_byte_order_mark(monkeypatch, encoding):
    monkeypatch.setattr(history, "from_document", lambda document, name: document)
    Path("result.json").write_text('{"verdict": "é"}', encoding=encoding)
    assert history.read("result.json") == {"verdict": "é"}

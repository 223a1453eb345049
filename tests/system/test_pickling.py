"""What a Dataset holds open reaches a trial."""

import io
import pickle
import sqlite3
import threading

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from suite.system import references
from suite.system.pickling import Pickler
from suite.trial import digests
from suite.values.errors import InputError


def pickled(thing):
    Pickler(content := io.BytesIO()).dump(thing)
    return content.getvalue()


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    file = tmp_path_factory.mktemp("mapped") / "rows.npy"
    np.save(file, np.arange(60_000).reshape(300, 200))
    return np.load(file, mmap_mode="r")


@given(st.slices(300), st.slices(200), st.sampled_from([np.asarray, np.transpose, np.asanyarray]))
def test_any_view_of_a_mapped_file_is_mapped_again_and_not_copied(mapped, rows, columns, change):
    view = change(mapped[rows, columns])
    content = pickled(view)
    again = pickle.loads(content)
    assert len(content) < 1000 and type(again) is type(view) and np.array_equal(again, view)


def test_a_trial_cannot_write_to_a_mapped_file(tmp_path):
    rows = np.memmap(tmp_path / "rows", np.uint8, "w+", shape=4)
    rows[:] = 7
    again = pickle.loads(pickled(rows))
    again[0] += 1
    assert again.tolist() == [8, 7, 7, 7] and (tmp_path / "rows").read_bytes() == bytes([7] * 4)


def test_files_databases_and_locks_are_opened_again(tmp_path):
    (tmp_path / "rows.txt").write_text("é", encoding="cp1252")
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["group/rows"] = [1, 2]
    database = sqlite3.connect(tmp_path / "rows.db")
    database.executescript("CREATE TABLE rows AS SELECT 3")
    with (
        open(tmp_path / "rows.txt", "rb") as binary,
        open(tmp_path / "rows.txt", encoding="cp1252") as text,
        h5py.File(tmp_path / "rows.h5") as file,
    ):
        content = pickled([binary, text, file["group/rows"], database, threading.Lock()])
    binary, text, rows, database, lock = pickle.loads(content)
    with binary, text, lock:
        assert (binary.read(), text.read(), rows[1]) == (b"\xe9", "é", 2)
        assert binary.fileno() and database.execute("SELECT * FROM rows").fetchall() == [(3,)]


def test_what_cannot_be_opened_again_is_refused():
    with pytest.raises(InputError, match="cannot be sent to a trial process .*Give a function"):
        references.name([sqlite3.connect(":memory:")])


def test_a_pickle_of_the_first_release_still_opens(tmp_path):
    (tmp_path / "old.pickle").write_bytes(pickle.dumps(range(3)))
    assert references.resolve(f"pickle:{tmp_path}/old.pickle") == range(3)


def test_a_large_mapped_file_is_not_read_to_see_whether_a_dataset_has_changed(tmp_path):
    rows = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=1 << 30)
    assert sum(len(content) for _, content in digests.leaves({"rows": rows})) < 100


@pytest.mark.parametrize("whole", [torch.arange(20_000.0), np.arange(20_000)], ids=["tensor", "array"])
@given(length=st.integers(500, 4000), stride=st.integers(1, 3))
def test_overlapping_views_do_not_multiply_their_memory(whole, length, stride):
    windows = [whole[start : start + length : stride] for start in range(0, 15_000, 100)]
    content = pickled(windows)
    assert len(content) < 2.2 * whole.nbytes
    assert all(np.array_equal(copy, window) for copy, window in zip(pickle.loads(content), windows, strict=True))


def test_tensors_keep_their_type_and_what_they_share():
    whole = torch.arange(12, dtype=torch.bfloat16).reshape(3, 4)
    others = [torch.ones(2, requires_grad=True), torch.eye(2).to_sparse(), torch.empty(0), torch.tensor(True)]
    copy, column, *copies = pickle.loads(pickled([whole, whole.T[1], *others]))
    copy += 1
    assert column.tolist() == [2, 6, 10] and column.dtype == torch.bfloat16
    assert list(map(repr, copies)) == list(map(repr, others))
    whole.resize_(100)  # the user's own is left as it was


def test_code_that_goes_by_value_keeps_its_file_and_lines():
    def outer():
        return lambda: None

    again = pickle.loads(pickled(outer))
    assert again.__code__.co_filename == again().__code__.co_filename == __file__ and again.__code__ == outer.__code__

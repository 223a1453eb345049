"""Every entry of the catalog against the real call, with the real library."""

from functools import cache

import pytest
import torch

from suite.caching import catalog

import remembered_calls
from remembered_calls import Made, Tally, cached, described, seed, settled

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]  # the libraries take long to import

calls = cache(remembered_calls.calls)


@pytest.fixture(autouse=True)
def tally(monkeypatch, tmp_path):
    monkeypatch.setenv("SUITE_CACHE_DIR", str(tmp_path / "cache"))
    return Tally(monkeypatch)


@pytest.mark.parametrize("entry", catalog.ENTRIES, ids=lambda entry: entry.name)
def test_an_entry_gives_what_the_real_call_gives_and_sees_a_rewritten_file(entry, tmp_path, monkeypatch, tally):
    # With no other entry, a hit can only be this one's. A reader's opening serves its other entries.
    owner = entry.name.rpartition(".")[0]
    is_paired = owner.endswith(("VideoDecoder", "AudioDecoder", "WebPImageFile"))
    hooked = [other for other in catalog.ENTRIES if other is entry or (is_paired and other.name.startswith(owner))]
    monkeypatch.setattr(catalog, "ENTRIES", hooked)
    for case, (name, call) in enumerate(calls()[entry.name]):
        file = tmp_path / name
        dataset = Made(lambda _, call=call, file=file: call(file))
        samples, seen = cached(dataset), []
        for content in (2 * case, 2 * case + 1):
            settled(file, content)
            for number in range(3):
                seed(number)
                expected = described(dataset[0])
                seed(number), tally.clear(), samples.begin_epoch()
                assert described(samples[0]) == expected
                assert bool(tally["hits"]) == (number > 0) and bool(tally["misses"]) == (number == 0)
            seen.append(expected)
        assert seen[0] != seen[1]


def test_what_another_run_of_monai_stored_can_be_inverted(tmp_path, tally):
    from monai import transforms

    settled(file := tmp_path / "a.nii.gz", 0)
    runs = [
        transforms.Compose([transforms.LoadImage(ensure_channel_first=True), transforms.ResizeWithPadOrCrop(8)])
        for _ in range(2)
    ]
    for steps in runs:
        volume = cached(Made(lambda _, steps=steps: steps(file)))[0]
        assert described(volume) == described(steps(file)) and steps.inverse(volume).shape == (1, 12, 14, 10)
    assert tally["hits"] == 1


def test_dither_is_drawn_afresh():
    from torchaudio.compliance import kaldi

    values = torch.from_numpy(remembered_calls.wave(0))[None]
    for call in (lambda _: kaldi.fbank(values, dither=0.1), lambda _: kaldi.fbank(values, 0.42, -1, 0.1)):
        samples = cached(Made(call))
        assert not torch.equal(samples[0], samples[0])


def test_hdf5_that_is_open_for_writing_is_always_read(tmp_path):
    import h5py

    settled(file := tmp_path / "a.h5", 0)
    with h5py.File(file, "r+") as opened:
        samples = cached(Made(lambda _: opened["rows"][0]))
        for value in range(3):
            opened["rows"][0] = value  # which stays in HDF5's own cache
            assert (samples[0] == value).all()

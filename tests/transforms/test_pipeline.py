import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from suite.catalog import recipes
from suite.catalog.tasks import RECIPES
from suite.images.tasks.batch import Batch, exactly, full_batches
from suite.images.tasks.finish import Finisher
from suite.transforms import decoders, reference

import generate

CPU = torch.device("cpu")


def batches_of(sizes):
    ids = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return [Batch(torch.from_numpy(part), part.tolist(), part) for part in ids]


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([0, 1, 2]), st.booleans(), st.randoms())
def test_decoding_a_crop_is_cropping_the_decoded(width, height, subsampling, progressive, rng):
    data = generate.encoded(
        generate.picture(0, (width + 63, height + 63)), subsampling=subsampling, progressive=progressive
    )
    left, top = rng.randrange(64), rng.randrange(64)
    expected = np.asarray(reference.decode(data))[top : top + height, left : left + width].astype(int)
    difference = np.abs(decoders.decode(data, lambda *_: (left, top, width, height)) - expected)
    assert difference[:, 1:-1].max(initial=0) <= 1  # colour is interpolated from fewer neighbours at the edge
    assert difference.max() <= 16


def test_the_fast_decoder_declines_what_it_cannot_read_and_carries_on():
    good = generate.encoded(generate.picture(0))
    for bad in (good[: len(good) * 3 // 4], b"\xff\xd8junk", generate.unusual_images()["cmyk.jpg"]):
        assert decoders.decode(bad, lambda width, height: (0, 0, width, height)) is None
        assert decoders.decode(good, lambda width, height: (0, 0, width, height)).shape == (80, 96, 3)


@given(st.integers(1, 5000), st.integers(1, 5000), st.randoms())
def test_a_random_box_lies_inside_the_image(width, height, rng):
    source = recipes.PythonDraws(rng)
    left, top, across, down = recipes.random_box(width, height, recipes.CROP_AREA, recipes.CROP_ASPECT, source)
    assert 0 <= left < left + across <= width and 0 <= top < top + down <= height


@given(st.lists(st.integers(1, 8), min_size=1, max_size=12))
def test_short_batches_are_merged_without_loss(sizes):
    merged = list(full_batches(batches_of(sizes), 8))
    assert all(batch.size == 8 for batch in merged[:-1])
    assert sorted(id for batch in merged for id in batch.ids) == list(range(sum(sizes)))
    assert all(batch.inputs.tolist() == batch.targets == batch.ids.tolist() for batch in merged)


@given(st.lists(st.integers(1, 8), min_size=1, max_size=6), st.integers(1, 60))
def test_a_rank_gets_exactly_its_share(sizes, share):
    ids = [id for batch in exactly(batches_of(sizes), share) for id in batch.ids]
    assert len(ids) == share
    assert set(ids) == set(range(min(share, sum(sizes))))


def test_a_buffer_is_used_again_only_when_no_view_of_it_is_left():
    finish = Finisher(RECIPES["eval"])
    black, white = (torch.full((4, 3, 8, 8), level, dtype=torch.uint8) for level in (0, 255))
    first = finish(black, CPU)
    address, view = first.data_ptr(), first[0, 0].numpy()
    del first
    second = finish(white, CPU)
    assert view == pytest.approx(-0.485 / 0.229, abs=1e-5)
    assert second[0, 0].numpy() == pytest.approx((1 - 0.485) / 0.229, abs=1e-5)
    del view
    assert finish(white, CPU).data_ptr() == address


def test_the_paper_recipe_cuts_out_8_pixels():
    finished = Finisher(RECIPES["paper"])(torch.full((5, 3, 32, 32), 255, dtype=torch.uint8), CPU)
    assert (finished == 0).sum(dim=(1, 2, 3)).tolist() == [3 * 8 * 8] * 5

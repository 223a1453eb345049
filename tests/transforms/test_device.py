"""The batch's transform, on the CPU and as the GPU's kernel, which Triton's interpreter runs here."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision import transforms

from suite.catalog import recipes
from suite.catalog.tasks import RECIPES
from suite.images.tasks.finish import Finisher
from suite.transforms import decoders as ours
from suite.transforms import device
from suite.transforms.pixels import channels_first

import generate
from helpers import PLUGINS

CPU = torch.device("cpu")


@pytest.mark.full
def test_the_kernel_gives_pillows_pixels_and_compiles_for_an_h100():
    for mode, interpret in (("pixels", "1"), ("compile", "0")):
        command, environment = [sys.executable, PLUGINS / "kernel_check.py", mode], {"TRITON_INTERPRET": interpret}
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=600)
        assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("size", [(500, 375), (60, 900)])
def test_a_batchs_boxes_are_distributed_as_torchvisions(size):
    torch.manual_seed(0)
    image, count = torch.empty(3, *size[::-1]), 2000
    draws = [
        transforms.RandomResizedCrop.get_params(image, recipes.CROP_AREA, recipes.CROP_ASPECT) for _ in range(count)
    ]
    tops, lefts, heights, widths = np.array(draws).T
    boxes = recipes.random_boxes(*np.repeat([size], count, 0).T, RECIPES["imagenet"], np.random.default_rng(0))
    for own, theirs in zip(boxes, (lefts, tops, widths, heights), strict=True):
        assert ks_2samp(own, theirs).statistic < 0.06


@pytest.mark.parametrize("recipe", [RECIPES["eval"], recipes.Recipe("whole", flip=1.0, size=(20, 24), mean=(0.5,))])
def test_without_a_gpu_a_batch_gets_the_reference_pixels(recipe):
    pictures = [generate.picture(seed, size) for seed, size in enumerate([(300, 260), (90, 130), (24, 20)])]
    images = device.Images.of([channels_first(np.asarray(picture)) for picture in pictures])
    expected = torch.stack(list(map(ours.PillowTransform(recipe, as_float=True).augment, pictures)))
    two_levels = 2 / 255 / min(recipe.std)
    torch.testing.assert_close(device.BatchTransform(recipe, CPU)(images), expected, rtol=0, atol=two_levels)


def test_one_file_that_the_batch_decoder_refuses_goes_to_pillow_alone(monkeypatch):
    files = [generate.encoded(generate.picture(seed)) for seed in range(8)]
    files[5] = b"\xff\xd8 refused"
    fallbacks = []

    def pillow(data):
        fallbacks.append(data)
        return torch.zeros(3, 80, 96, dtype=torch.uint8)

    monkeypatch.setattr(ours, "reference_pixels", pillow)
    finished = Finisher(RECIPES["eval"])([ours.as_tensor(bytearray(file)) for file in files], CPU)
    assert fallbacks == [files[5]]
    assert [bool(image[0].std() > 0.01) for image in finished] == [number != 5 for number in range(8)]


def test_a_kernel_that_cannot_be_built_is_unsupported(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(
        sys.modules, "suite.transforms.kernel", raising=False
    )  # if the simulated device has imported it
    monkeypatch.delattr("suite.transforms.kernel", raising=False)
    images = device.Images.of([torch.zeros(3, 9, 9, dtype=torch.uint8)])
    drawn = device.draw(RECIPES["eval"], images.widths, images.heights, np.random.default_rng(0))
    with pytest.raises(device.UnsupportedError, match="kernel .* cannot be built .*triton"):
        device.BatchTransform(RECIPES["eval"], CPU).with_kernel(drawn, images)

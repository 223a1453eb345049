"""Triton decides on import whether it interprets, so each of these needs a process of its own."""

import sys

import numpy as np
import torch
import triton
from PIL import Image
from triton.backends.compiler import GPUTarget

from suite.catalog.recipes import Recipe
from suite.transforms import device, kernel


def pixels():
    rng = np.random.default_rng(0)
    sources = [rng.integers(0, 256, (*size, 3), dtype=np.uint8) for size in ((70, 90), (16, 20), (101, 45), (33, 33))]
    tensors = [torch.from_numpy(source).permute(2, 0, 1) for source in sources]
    tensors[0] = tensors[0].contiguous()  # as the GPU's decoder gives them; the cache is interleaved
    images = device.Images.of(tensors)
    for crop in ("random", "center", "window", "whole"):
        recipe = Recipe(crop, flip=0.5, size=(20, 24), short_side=28, mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.4))
        drawn = device.draw(recipe, images.widths, images.heights, rng)
        finished = device.BatchTransform(recipe, torch.device("cpu")).with_kernel(drawn, images)
        levels = 255 * (finished.permute(0, 2, 3, 1).numpy() * recipe.std + recipe.mean)
        by_image = map(device.Resampling._make, zip(*drawn, strict=True))
        for source, image, own in zip(sources, levels, by_image, strict=True):
            cropped = Image.fromarray(source).crop((own.left, own.top, own.right, own.bottom))
            left, top = own.x_origin - own.left, own.y_origin - own.top
            box = (left, top, min(cropped.width, left + 24 * own.x_step), min(cropped.height, top + 20 * own.y_step))
            expected = np.asarray(cropped.resize((24, 20), Image.Resampling.BILINEAR, box))
            error = np.abs(image - (expected[:, ::-1] if own.flipped else expected)).max()
            assert error < 1.5, (crop, source.shape, error)


def compile():
    pointers = {"places": "*i64", "geometry": "*fp32", "constants": "*fp32", "output": "*fp32"}
    sizes = {"height": 224, "width": 224, "block": kernel.BLOCK}
    source = triton.compiler.ASTSource(kernel.resample, pointers | dict.fromkeys(sizes, "constexpr"), sizes)
    assert triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]


if __name__ == "__main__":
    {"pixels": pixels, "compile": compile}[sys.argv[1]]()

"""This Triton kernel crops, resizes with antialiasing, flips and normalises a batch of unequal images."""

import torch
import triton
import triton.language as tl

BLOCK = 256  # output pixels for each program


@triton.jit
def resample(
    places: tl.tensor,
    geometry: tl.tensor,
    constants: tl.tensor,
    output: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Rows of `places` are as in `Images`, of `geometry` as in `Resampling`. `constants` has 3 scales and 3 shifts."""
    image = tl.program_id(0)
    pixel = tl.program_id(1) * block + tl.arange(0, block)
    inside = pixel < height * width
    place, row = places + image * 4, geometry + image * 9
    source = tl.load(place).to(tl.pointer_type(tl.uint8))
    row_stride, pixel_stride, channel_stride = tl.load(place + 1), tl.load(place + 2), tl.load(place + 3)
    x_step, y_step = tl.load(row + 2), tl.load(row + 3)
    left, top = tl.load(row + 4).to(tl.int32), tl.load(row + 5).to(tl.int32)
    right, bottom = tl.load(row + 6).to(tl.int32), tl.load(row + 7).to(tl.int32)

    column = tl.where(tl.load(row + 8) > 0, width - 1 - pixel % width, pixel % width)
    x_centre = tl.load(row) + (column + 0.5) * x_step
    y_centre = tl.load(row + 1) + (pixel // width + 0.5) * y_step
    # Pillow's triangle filter, which widens with the reduction.
    x_reach, y_reach = tl.maximum(x_step, 1.0), tl.maximum(y_step, 1.0)
    x_first = tl.maximum((x_centre - x_reach + 0.5).to(tl.int32), left)
    y_first = tl.maximum((y_centre - y_reach + 0.5).to(tl.int32), top)
    red, green = tl.zeros([block], tl.float32), tl.zeros([block], tl.float32)
    blue, total = tl.zeros([block], tl.float32), tl.zeros([block], tl.float32)
    down = 0
    while down < 2 * y_reach:
        y = y_first + down
        y_weight = tl.maximum(1 - tl.abs(y + 0.5 - y_centre) / y_reach, 0.0)
        across = 0
        while across < 2 * x_reach:
            x = x_first + across
            counts = inside & (x < right) & (y < bottom)
            weight = tl.where(counts, y_weight * tl.maximum(1 - tl.abs(x + 0.5 - x_centre) / x_reach, 0.0), 0.0)
            address = source + y * row_stride + x * pixel_stride
            red += weight * tl.load(address, counts, 0)
            green += weight * tl.load(address + channel_stride, counts, 0)
            blue += weight * tl.load(address + 2 * channel_stride, counts, 0)
            total += weight
            across += 1
        down += 1

    total = tl.maximum(total, 1e-9)
    target = output + image.to(tl.int64) * 3 * height * width + pixel
    tl.store(target, red / total * tl.load(constants) + tl.load(constants + 3), inside)
    tl.store(target + height * width, green / total * tl.load(constants + 1) + tl.load(constants + 4), inside)
    tl.store(target + 2 * height * width, blue / total * tl.load(constants + 2) + tl.load(constants + 5), inside)


def launch(places: torch.Tensor, geometry: torch.Tensor, constants: torch.Tensor, output: torch.Tensor) -> None:
    count, _, height, width = output.shape
    resample[count, triton.cdiv(height * width, BLOCK)](places, geometry, constants, output, height, width, BLOCK)

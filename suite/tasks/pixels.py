"""One image's bytes, in the memory layout in which each operation is fastest."""

import warnings

import numpy as np
import torch
from torch.nn.functional import interpolate

# We only read the bytes and mapped pixels that we wrap in tensors.
warnings.filterwarnings("ignore", "The given (NumPy array|buffer) is not writable", module="suite\\.")


def channels_first(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).permute(2, 0, 1)


def resize(image: torch.Tensor, size: tuple[int, int], mode: str, antialias: bool) -> torch.Tensor:
    """PyTorch's uint8 kernel works on interleaved pixels. Any other layout it repacks byte by byte, at both ends."""
    pixels = np.ascontiguousarray(image.numpy().transpose(1, 2, 0))
    batch = torch.from_numpy(pixels.reshape(1, *pixels.shape).transpose(0, 3, 1, 2))
    return interpolate(batch, size, mode=mode, antialias=antialias)[0]


def planar(image: torch.Tensor, mirrored: bool) -> torch.Tensor:
    """NumPy separates the channels faster than PyTorch, and mirrors them in the same pass."""
    pixels = image.numpy()
    return torch.from_numpy((pixels[:, :, ::-1] if mirrored else pixels).copy())

"""Stand-ins for the two pieces of native code that our pipelines run on a GPU."""

import io

import numpy as np
import torch
import torchvision
from PIL import Image

from simulated_gpu.tensors import DeviceTensor


def install(patch, cuda):
    from suite.transforms import kernel

    on_cpu = torchvision.io.decode_jpeg

    def decode_jpeg(files, mode, device="cpu"):
        return _nvjpeg(cuda, files, device) if torch.device(device).type == "cuda" else on_cpu(files, mode)

    patch.setattr(torchvision.io, "decode_jpeg", decode_jpeg)
    patch.setattr(kernel, "resample", _Resample(cuda))


def _nvjpeg(cuda, files, device):
    """As torchvision's, it allocates on the current stream, and writes on one of its own that waits for no other."""
    images = [Image.open(io.BytesIO(file.numpy().tobytes())) for file in files]
    if any(image.mode == "CMYK" for image in images):
        raise RuntimeError("Unknown chroma subsampling")
    with cuda.scheduler.lock:
        for work in list(cuda.current_stream(device).queue):
            if work.reuses_memory:  # that memory is handed out now, before the stream has got there
                work.run()
    decoded = []
    for image in images:
        pixels = torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1).contiguous()
        decoded.append(DeviceTensor.like(cuda, pixels, device))
        decoded[-1].content.copy_(pixels)
    return decoded


class _Resample:
    """By Pillow, whose pixels `plugins/kernel_check.py` shows the kernel to give. Triton's interpreter is too slow."""

    def __init__(self, cuda):
        self._cuda = cuda

    def __getitem__(self, grid):
        return self._launch

    def _launch(self, places, geometry, constants, output, *sizes):
        """As Triton, on the current stream of the current device."""
        stream, tensors = self._cuda.current_stream(), (places, geometry, constants, output)
        if any(tensor.device != stream.device for tensor in tensors):
            raise ValueError(f"Pointer argument cannot be accessed from {stream.device}")
        arrays, blocks = [tensor.content.numpy() for tensor in tensors], dict(self._cuda.memory_of().blocks)
        stream.submit(lambda: _resample(blocks, *arrays))


def _resample(blocks, places, geometry, constants, output):
    height, width = output.shape[2:]
    scale, shift = constants.reshape(2, 3, 1, 1)
    for (address, *strides), row, target in zip(places.tolist(), geometry.tolist(), output, strict=True):
        x_origin, y_origin, x_step, y_step, left, top, right, bottom, flipped = row
        start = max(start for start in blocks if start <= address)
        pixels = np.ndarray((int(bottom), int(right), 3), np.uint8, blocks[start], address - start, strides)
        crop = Image.fromarray(np.ascontiguousarray(pixels[int(top) :, int(left) :]))
        x, y = x_origin - left, y_origin - top
        box = (x, y, min(crop.width, x + width * x_step), min(crop.height, y + height * y_step))
        resized = np.asarray(crop.resize((width, height), Image.Resampling.BILINEAR, box)).transpose(2, 0, 1)
        target[:] = (resized[:, :, ::-1] if flipped else resized) * scale + shift

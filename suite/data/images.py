"""The reference reading of an image file, which every library and decoder is held to.

Pixels are 8-bit RGB as stored: EXIF rotation is ignored and alpha is dropped, as in torchvision's
ImageFolder. An animation gives its first frame.
"""

import io
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

MAX_PIXELS = 89_000_000  # Pillow's own limit against decompression bombs


class Inspection(NamedTuple):
    width: int = 0
    height: int = 0
    plain: bool = False  # a grey or colour JPEG or PNG, which every decoder reads alike
    problem: str | None = None


def decode(data: bytes, max_side: int = 0, at_least: tuple[int, int] | None = None) -> Image.Image:
    """Given `at_least`, a JPEG may come at a half, a quarter or an eighth of its size."""
    image: Image.Image = Image.open(io.BytesIO(data))
    if at_least:
        image.draft(None, at_least)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    image = image.convert("RGB")
    if max_side:
        image = image.resize(shrunk(*image.size, max_side), Image.Resampling.BILINEAR)
    return image


def shrunk(width: int, height: int, max_side: int) -> tuple[int, int]:
    scale = min(1.0, max_side / max(width, height)) if max_side else 1.0
    return max(1, round(width * scale)), max(1, round(height * scale))


def as_png(data: bytes) -> bytes:
    """The reference pixels, without loss, for a native decoder that would read the file otherwise."""
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(decode(data))).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def inspect(file: str | IO[bytes]) -> Inspection:
    try:
        with Image.open(file) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise Image.DecompressionBombError
            plain = image.format in ("JPEG", "MPO", "PNG") and image.mode in ("RGB", "L")
            image.draft(None, (1, 1))  # a JPEG is still read to its end, at an eighth of the size
            image.load()
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return Inspection(problem=f"more than {MAX_PIXELS:,} pixels")
    except UnidentifiedImageError:
        return Inspection(problem="not an image")
    except Exception as error:  # decoders raise all kinds on damaged files
        return Inspection(problem=f"cannot be decoded: {error}")
    return Inspection(width, height, plain)

"""Defines the reference decoding of an image file, which every library and decoder is held to.

Pixels are 8-bit RGB as stored: EXIF rotation is ignored and alpha is dropped, as in torchvision's
ImageFolder. An animation gives its first frame.
"""

import io
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

MAX_PIXELS = 89_000_000  # Pillow's own limit against decompression bombs
_FEW_LEVELS = 64  # 14 bits of 16, or fewer


class Inspection(NamedTuple):
    width: int = 0
    height: int = 0
    plain: bool = False  # a grey or colour JPEG or PNG, which every decoder reads alike
    problem: str | None = None
    orientation: int = 1  # EXIF's: how a viewer turns it
    is_crushed: bool = False  # it has more than 8 bits, and uses so few of them that 8 leave little
    size: int = 0  # in bytes, where the listing could only estimate that
    top_label: int = 0  # in its mask


def decode(data: bytes, max_side: int = 0, at_least: tuple[int, int] | None = None) -> Image.Image:
    """Decode to 8-bit RGB. Given `at_least`, a JPEG may come at a half, a quarter or an eighth of its size."""
    image: Image.Image = Image.open(io.BytesIO(data))
    if at_least:
        image.draft(None, at_least)
    image = _eight_bits(image)
    if max_side:
        image = image.resize(shrunk(*image.size, max_side), Image.Resampling.BILINEAR)
    return image


def _eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    return image.convert("RGB")


def shrunk(width: int, height: int, max_side: int) -> tuple[int, int]:
    scale = min(1.0, max_side / max(width, height)) if max_side else 1.0
    return max(1, round(width * scale)), max(1, round(height * scale))


def as_png(data: bytes) -> bytes:
    """Encode the reference pixels without loss, for a native decoder that would read the file otherwise."""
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
            is_deep = image.mode.startswith(("I", "F")) or any(";16" in str(tile.args) for tile in image.tile)
            image.load()
            orientation = _orientation(image)
            is_crushed = is_deep and int(np.asarray(_eight_bits(image)).max()) < _FEW_LEVELS
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return Inspection(problem=f"more than {MAX_PIXELS:,} pixels")
    except UnidentifiedImageError:
        return Inspection(problem="not an image")
    except Exception as error:  # decoders raise all kinds on damaged files
        return Inspection(problem=f"cannot be decoded: {error}")
    return Inspection(width, height, plain, None, orientation, is_crushed)


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # damaged metadata spoils no pixel
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def turns_back(orientation: int) -> tuple[bool, bool, bool]:
    """Tell whether to mirror x, mirror y and then swap them, to get from the upright picture to the stored one."""
    return orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8), swaps_sides(orientation)


def swaps_sides(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def same_shape(one: tuple[float, float], other: tuple[float, float]) -> bool:
    """Tell whether these sizes could be of one picture, resized."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(*one, *other)

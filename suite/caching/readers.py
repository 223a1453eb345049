"""The calls that read through an object, such as an open image. Each function says what such a call depends on."""

import os
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

from PIL import Image, ImageFile

from suite.caching import keys
from suite.caching.call import Call

_OPENED = "_suite_opened"  # on an object that reads a part of its file when it is opened: what it was opened on
_LOADING_SETS = ("info", "png", "_text", "private_chunks", "_WebPImageFile__loaded")
_ORIENTATION = 274
_COMPRESSED_VOLUMES = (".gz", ".mgz", ".bz2", ".zst")


def pillow_image(call: Call, image: Any) -> Any:
    """Pillow calls `load` before each operation, and the first call decodes."""
    if image.tile and _is_undecoded(image, "JPEG", "PNG"):
        _decode(call, image, image.fp)
    return call.real(image)


def pillow_tiff(call: Call, image: Any) -> Any:
    is_compressed = image.tile and image.use_load_libtiff
    if is_compressed and _is_undecoded(image, "TIFF") and image.tag_v2.get(_ORIENTATION, 1) == 1:
        _decode(call, image, image.fp, finish=image.load_end)
    return call.real(image)


def opening_webp(call: Call, image: Any) -> None:
    content = keys.digest(keys.File(image.fp))
    call.real(image)
    if content and content == keys.digest(keys.File(image.fp)):
        setattr(image, _OPENED, content)


def pillow_webp(call: Call, image: Any) -> Any:
    if hasattr(image, _OPENED) and _is_undecoded(image, "WEBP"):
        _decode(call, image, None)
    return call.real(image)


def _is_undecoded(image: Any, *formats: str) -> bool:
    is_known = type(image).__module__.startswith("PIL.") and image.format in formats
    return is_known and not keys.has_pixels(image) and bool(image.fp) and not getattr(image, "is_animated", False)


def _decode(call: Call, image: Any, file: Any, finish: Any = None) -> None:
    """Leaves the image as `load` does. `file` is None where it has been read already."""
    opened, is_its_own = image.fp, image._exclusive_fp

    def decode() -> tuple[Image.Image, dict[str, Any]]:
        call.real(image)
        pixels = image._new(image.im)
        pixels.palette, pixels.info = None, {}  # the image has read its palette, and applies it at its next `load`
        return pixels, {name: vars(image)[name] for name in _LOADING_SETS if name in vars(image)}

    tiles = list(map(tuple, image.tile))
    settings = image.mode, image.size, tiles, image.decoderconfig, dict(image.info), ImageFile.LOAD_TRUNCATED_IMAGES
    image._exclusive_fp = False  # so that the file stays open, to be compared afterwards
    try:
        if file is None:
            pixels, attributes = call.remember((getattr(image, _OPENED), settings), decode)
        else:
            pixels, attributes = call.reading(file, settings, decode)
        if image.fp is not None:  # it was not decoded
            vars(image).update(attributes, tile=[])
            image.im, image.readonly = pixels.im, 0
            if finish:
                finish()
            image.fp = None
    finally:
        image._exclusive_fp = is_its_own
    if is_its_own:
        opened.close()


def npz_member(call: Call, archive: Any, name: Any) -> Any:
    members = archive.zip.NameToInfo if archive.zip else {}
    member = members.get(name) or members.get(f"{name}.npy")
    if not (member and member.compress_type):
        return call.real(archive, name)
    inputs = keys.File(archive.zip.fp), name, member.header_offset, member.CRC, archive.allow_pickle
    return call.remember(inputs, lambda: call.real(archive, name))


def nibabel_voxels(call: Call, proxy: Any, slicer: Any) -> Any:
    is_compressed = isinstance(proxy.file_like, str) and proxy.file_like.endswith(_COMPRESSED_VOLUMES)
    if not is_compressed or hasattr(proxy, "_opener"):  # which may hold an earlier version of the file
        return call.real(proxy, slicer)
    inputs = keys.File(proxy.file_like), proxy.shape, proxy.dtype, proxy.offset, proxy.order, slicer
    return call.remember(inputs, lambda: call.real(proxy, slicer))


def hdf5_slice(call: Call, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A file that is open for writing, or that follows a writer, may hold what its stamp does not show."""
    if dataset and dataset.chunks and dataset.id.get_create_plist().get_nfilters() and (name := dataset.name):
        file = dataset.file
        if file.id.get_intent() == sys.modules["h5py"].h5f.ACC_RDONLY and file.driver == "sec2":
            with suppress(keys.Unknown):
                stamps = _stamps_seen(os.getpid(), file.id.fileno)
                stamps.add(keys.stamp(file.id.get_vfd_handle()))
                if len(stamps) == 1:  # else it was overwritten while open, and HDF5 still holds parts of the old one
                    inputs = keys.Stamp(file.id.get_vfd_handle()), name, args, kwargs
                    return call.remember(inputs, lambda: call.real(dataset, *args, **kwargs))
    return call.real(dataset, *args, **kwargs)


@lru_cache(maxsize=4096)
def _stamps_seen(process: int, opening: object) -> set[object]:
    return set()


def opening_media(call: Call, decoder: Any, source: Any, **options: Any) -> None:
    """A video is known by its stamp, as a few frames may take less time than reading all of it."""
    is_path = isinstance(source, (str, os.PathLike))
    video = keys.Stamp(os.path.abspath(source)) if is_path else source if type(source) is bytes else NotImplemented
    before = keys.digest((video, options, getattr(sys.modules["torchcodec"], "ffmpeg_major_version", None)))
    call.real(decoder, source, **options)
    if before:
        setattr(decoder, _OPENED, (before, video if is_path else None))


def decoded_media(call: Call, decoder: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not hasattr(decoder, _OPENED):
        return call.real(decoder, *args, **kwargs)
    return call.remember((getattr(decoder, _OPENED), args, kwargs), lambda: call.real(decoder, *args, **kwargs))

"""Datasets for the tests."""

import io
import os

import numpy as np
from PIL import Image


def picture(seed, size=(96, 80)):
    """Smooth like a photograph, and unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encoded(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def class_folders(root, count, classes=4, size=None):
    for index in range(count):
        shape = size or (200 + 7 * (index % 9), 180 + 11 * (index % 5))
        write(root / f"class{index % classes}" / f"{index:04}.jpg", encoded(picture(index, shape)))
    return root


def gradients(root, count):
    """Red is x and green is y, so a crop shows where it came from."""
    x, y = np.meshgrid(np.linspace(0, 255, 320), np.linspace(0, 255, 240))
    content = encoded(Image.fromarray(np.dstack([x, y, x * 0]).round().astype(np.uint8)), quality=95, subsampling=0)
    for index in range(count):
        write(root / f"class{index % 2}" / f"{index}.jpg", content)
    return root


def unusual_images():
    image = picture(1000, (260, 230))
    rotated = Image.Exif()
    rotated[0x0112] = 6
    translucent = image.copy()
    translucent.putalpha(picture(1001, image.size).convert("L"))
    deep = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    return {
        "grey.jpg": encoded(image.convert("L")),
        "cmyk.jpg": encoded(image.convert("CMYK")),
        "progressive.jpg": encoded(image, progressive=True),
        "rotated.jpg": encoded(image, exif=rotated),
        "UPPER.JPG": encoded(image, subsampling=1),
        "really a png.JPEG": encoded(image, "PNG"),
        "palette.png": encoded(image.quantize(64), "PNG", transparency=0),
        "alpha.png": encoded(translucent, "PNG"),
        "sixteen.bit.png": encoded(deep, "PNG"),
        'it\'s "quoted" {1..2}.webp': encoded(image, "WEBP"),
        "写真.bmp": encoded(image, "BMP"),
        "nested/deeper/scan.tiff": encoded(image, "TIFF"),
        "animation.gif": encoded(image, "GIF"),
        "dot.jpg": encoded(picture(1002, (1, 1))),
    }


BROKEN = {
    "truncated.jpg": "truncated",
    "empty.jpg": "empty file",
    "text.jpg": "not an image",
    "gone.jpg": "broken link",
}


def as_found_in_the_wild(root, count=101):
    """`count` readable images in 4 classes, the files of BROKEN, and clutter."""
    unusual = unusual_images()
    class_folders(root, count - len(unusual))
    for name, content in unusual.items():
        write(root / "class1" / name, content)
    whole = encoded(picture(7, (300, 300)))
    write(root / "class0/truncated.jpg", whole[: len(whole) // 2])
    write(root / "class0/empty.jpg", b"")
    write(root / "class0/text.jpg", b"404 Not Found")
    os.symlink(root / "nowhere", root / "class0/gone.jpg")
    for clutter in (
        "class2/._a.jpg",
        ".DS_Store",
        "class2/Thumbs.db",
        "__MACOSX/class0/a.jpg",
        ".ipynb_checkpoints/a.jpg",
    ):
        write(root / clutter, whole)
    (root / "empty class").mkdir()
    return root

"""Datasets for the tests."""

import io
import json
import os
import pickle
import tarfile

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


def tinted(root, count):
    """Small images that a model tells apart in a few steps: each class has its colour."""
    for index in range(count):
        tint = Image.new("RGB", (32, 32), ("red", "blue")[index % 2])
        write(root / f"class{index % 2}" / f"{index}.jpg", encoded(Image.blend(picture(index, tint.size), tint, 0.7)))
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


CATEGORIES = {1: "person", 17: "cat", 59: "pizza"}


def coco(root, count=24):
    """Each box is painted in its label's colour on black, so the pixels show whether it has moved with them.

    Image 0 has no box, image 1 only a crowd, and image 2 also one without area and one outside the image.
    """
    images, annotations = [], []
    for index in range(count):
        rng, size = np.random.default_rng(index), (160 + 8 * (index % 5), 120 + 6 * (index % 7))
        image, name = Image.new("RGB", size), f"{index:012}.jpg"
        images.append({"id": 1000 + 3 * index, "file_name": name, "width": size[0], "height": size[1]})

        def note(box, category=1, crowd=0):
            fields = {"bbox": box, "category_id": category, "iscrowd": crowd, "segmentation": [[0, 0]]}
            annotations.append(fields | {"id": len(annotations), "image_id": images[-1]["id"]})

        for row in range(1 + index % 2 if index > 1 else 0):
            left, width, channel = int(rng.integers(4, 25)), int(rng.integers(25, 45)), (index + row) % 3
            image.paste(tuple(255 * np.eye(3, dtype=int)[channel]), (left, 8 + 55 * row, left + width, 48 + 55 * row))
            note([left, 8 + 55 * row, width, 40], list(CATEGORIES)[channel])
        for box, crowd in {1: [([5, 5, 50, 50], 1)], 2: [([9, 9, 0, 20], 0), ([900, 9, 20, 20], 0)]}.get(index, []):
            note(box, crowd=crowd)
        write(root / "train2017" / name, encoded(image, quality=95))
    categories = [{"id": id, "name": name} for id, name in reversed(CATEGORIES.items())]
    document = {"images": images, "annotations": annotations, "categories": categories}
    write(root / "annotations/instances_train2017.json", json.dumps(document).encode())
    return root


def cifar(root, binary, count=30):
    """The labels and pixels that were written, as count x 3 x 32 x 32."""
    labels, pixels = np.arange(count) % 10, np.random.default_rng(0).integers(0, 256, (count, 3072), dtype=np.uint8)
    for name, part in (("data_batch_1", slice(0, 10)), ("data_batch_2", slice(10, count)), ("test_batch", slice(10))):
        if binary:
            write(root / f"{name}.bin", np.column_stack([labels[part].astype(np.uint8), pixels[part]]).tobytes())
        else:
            write(root / name, pickle.dumps({"labels": labels[part].tolist(), "data": pixels[part]}, protocol=2))
    return labels, pixels.reshape(-1, 3, 32, 32)


def segmented(root, count=24, images="images", masks="masks"):
    """Each image has a red rectangle of class 1 and a green one of class 2, on black."""
    for index in range(count):
        size = (96 + 8 * (index % 3), 80)
        image, mask = Image.new("RGB", size), Image.new("L", size)
        for label, box in ((1, (4, 4 + index % 9, 30, 40)), (2, (10 + index % 7, 50, 44, 76))):
            image.paste((255 * (label == 1), 255 * (label == 2), 0), box)
            mask.paste(label, box)
        write(root / images / f"{index}.jpg", encoded(image, quality=95))
        write(root / masks / f"{index}.png", encoded(mask, "PNG"))
    return root


def shard(file, members, mode="w"):
    """`members` has each name's content."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, mode) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return file


def _sorted_by_class(count):
    return [(encoded(picture(index, (120 + index % 9, 100))), 4 * index // count) for index in range(count)]


def tar_shards(root, count=101, per_shard=40, suffix=".tar"):
    samples = list(enumerate(_sorted_by_class(count)))
    for start in range(0, count, per_shard):
        members = {}
        for index, (image, label) in samples[start : start + per_shard]:
            members |= {f"{index}.cls": b"%d" % label, f"{index}.jpg": image}
        shard(root / f"train-{start:06}{suffix}", members, "w" if suffix == ".tar" else "w:gz")
    return root


def parquet(file, columns, metadata=None, **options):
    import pyarrow.parquet

    file.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), file, **options)
    return file


def parquet_files(root, count=101):
    samples = _sorted_by_class(count)
    for number, part in enumerate((samples[:70], samples[70:])):
        columns = {
            "image": [{"bytes": image, "path": None} for image, _ in part],
            "label": [label for _, label in part],
        }
        parquet(root / f"data/train-0000{number}-of-00002.parquet", columns, row_group_size=9)
    return root

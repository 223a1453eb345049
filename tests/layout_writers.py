"""Small datasets in each layout, as the files that they consist of."""

import io
import json
import tempfile
from pathlib import Path

import pyarrow.parquet
from PIL import Image

from suite.commands.data import open_source
from suite.images.dataset import masks
from suite.images.dataset.manifest import select

import generate

SIZE = (48, 32)
PHOTO = generate.encoded(generate.picture(0, SIZE))
BOX = "0 .5 .5 .25 .25\n"


def mask(value=1, mode="L"):
    image = Image.new("L" if mode == "P" else mode, SIZE)
    image.paste(value, (8, 8, 30, 24))
    return generate.encoded(image.convert(mode), "PNG")


MASK, COLOURED = mask(), mask((128, 64, 128), "RGB")


def parquet(names=None, **columns):
    described = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})} if names else None
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=described), buffer := io.BytesIO())
    return buffer.getvalue()


def tar(members):
    with tempfile.TemporaryDirectory() as folder:
        return generate.shard(Path(folder, "0.tar"), members).read_bytes()


def coco(labels, categories=({"id": 1, "name": "cat"},)):
    """`labels` has each file's category."""
    images = [{"id": id, "file_name": name} for id, name in enumerate(labels)]
    boxes = [{"image_id": id, "category_id": labels[name], "bbox": [4, 4, 9, 9]} for id, name in enumerate(labels)]
    return json.dumps({"images": images, "annotations": boxes, "categories": categories})


def each(pattern, content=PHOTO, names="12"):
    return {pattern.format(name): content for name in names}


def opened(root, files, data="", **options):
    for name, content in files.items():
        generate.write(root / name, content.encode() if isinstance(content, str) else content)
    return open_source(root / data, **options)


# Each writes samples of (split, name, label, image), and returns its files and what to give as --data.


def as_folders(samples):
    return {f"{split}/{label}/{name}.png": image for split, name, label, image in samples}, ""


def as_tiny_imagenet(samples):
    training = [sample for sample in samples if sample[0] == samples[0][0]]
    validation = [sample for sample in samples if sample[0] == samples[-1][0]]
    files = {f"train/{label}/images/{name}.png": image for _, name, label, image in training}
    files |= {f"val/images/{name}.png": image for _, name, _, image in validation}
    return files | {"val/val_annotations.txt": "".join(f"{n}.png\t{label}\n" for _, n, label, _ in validation)}, ""


def as_table_of_paths(samples):
    rows = "".join(f"images/{split}/{name}.png,{label}\n" for split, name, label, _ in samples)
    return {f"images/{split}/{name}.png": image for split, name, _, image in samples} | {"t.csv": rows}, "t.csv"


def as_table_of_ids(samples):
    rows = "id,class,set\n" + "".join(f"{name},{label},{split}\n" for split, name, label, _ in samples)
    return {f"{split}/{name}.png": image for split, name, _, image in samples} | {"t.csv": rows}, "t.csv"


def by_split(samples):
    return {split: [sample[1:] for sample in samples if sample[0] == split] for split, *_ in samples}.items()


def as_metadata(samples):
    files = {f"{split}/{name}.png": image for split, name, _, image in samples}
    for split, rows in by_split(samples):
        names, labels = [f"{name}.png" for name, *_ in rows], [label for _, label, _ in rows]
        files[f"{split}/metadata.parquet"] = parquet(file_name=names, label=labels)
    return files, ""


def as_tar(samples):
    files = {}
    for split, rows in by_split(samples):
        members = {}
        for name, label, image in rows:
            members |= {f"{name}.input.png": image, f"{name}.output.cls": b"%d" % label}
        files[f"{split}-000.tar"] = tar(members)
    return files, ""


def as_parquet(samples):
    return {
        f"default/{split}/0000.parquet": parquet(image=[row[2] for row in rows], label=[row[1] for row in rows])
        for split, rows in by_split(samples)
    }, ""


def as_coco(samples):
    files = {f"{split}/{name}.png": image for split, name, _, image in samples}
    categories = [{"id": label + 5, "name": str(label)} for label in range(3)]
    for split, rows in by_split(samples):
        files[f"annotations/{split}.json"] = coco({f"{name}.png": label + 5 for name, label, _ in rows}, categories)
    return files, ""


def as_yolo(samples):
    files = {f"images/{split}/{name}.png": image for split, name, _, image in samples}
    files |= {f"labels/{split}/{name}.txt": f"{label} .5 .5 .2 .2" for split, name, label, _ in samples}
    return files | {
        "data.yaml": "nc: 3\n" + "".join(f"{split}: images/{split}\n" for split, _ in by_split(samples))
    }, ""


def as_darknet(samples):
    files = {f"obj/{number}.png": sample[3] for number, sample in enumerate(samples)}
    for number, (split, _, label, _) in enumerate(samples):
        files[f"obj/{number}.txt"] = f"{label} .5 .5 .2 .2"
        files[f"{split}.txt"] = files.get(f"{split}.txt", "") + f"data/obj/{number}.png\n"
    return files, ""


def as_masks(samples):
    files = {f"images/{split}/{name}.png": image for split, name, _, image in samples}
    return files | {f"masks/{split}/{name}_mask.png": mask(label) for split, name, label, _ in samples}, ""


def as_voc(samples):
    files = {f"JPEGImages/{number}.png": sample[3] for number, sample in enumerate(samples)}
    for number, (split, _, label, _) in enumerate(samples):
        files[f"SegmentationClass/{number}.png"] = mask(label, "P")
        listed = f"ImageSets/Segmentation/{split}.txt"
        files[listed] = files.get(listed, "") + f"{number}\n"
    return files, ""


WRITERS = [as_folders, as_tiny_imagenet, as_table_of_paths, as_table_of_ids, as_metadata, as_tar, as_parquet]
WRITERS += [as_coco, as_yolo, as_darknet, as_masks, as_voc]
IMAGES = [generate.encoded(generate.picture(seed, SIZE), "PNG") for seed in range(20)]


def read_back(listing):
    """Each image's label."""
    manifest, labels = select(listing), {}
    for record in manifest:
        if listing.annotations.kind == "masks":
            labels[record.data] = int(masks.decoded(record.target).max())
        else:
            target = json.loads(record.target)[0][0] if listing.annotations.kind == "boxes" else record.target
            labels[record.data] = int(manifest.classes[int(target)])
    assert len(labels) == len(manifest)
    return labels

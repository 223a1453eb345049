"""Folders as each format's own tools write them give the right targets, or a message."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import suite
from suite.commands.data import open_source
from suite.images.dataset import masks
from suite.images.dataset.manifest import select

import generate

JPEG = generate.encoded(generate.picture(0, (100, 50)))


def tree(root, files):
    """An image needs no content."""
    for name, content in files.items():
        generate.write(root / name, content.encode() if isinstance(content, str) else content or JPEG)
    return root


def targets(root, split="train", **options):
    """By file name."""
    manifest = select(open_source(root, **options).splits[split], mix=False)
    return {manifest.path(record.id).rpartition("/")[2]: record.target for record in manifest}


def boxes(root, split="train"):
    names = open_source(root).train.classes
    found = {name: json.loads(rows) for name, rows in targets(root, split).items()}
    return {name: [(names[int(row[0])], *row[1:]) for row in rows] for name, rows in found.items()}


def labels(root, split="train", **options):
    names = open_source(root, **options).train.classes
    return {name: names[label] for name, label in targets(root, split, **options).items()}


def summary(root):
    return open_source(root).summary("task")


DOG, CAT = ("dog", 0.4, 0.25, 0.6, 0.75), ("cat", 0.0, 0.0, 0.5, 0.5)
ROWS = "1 .5 .5 .2 .5\n0 .25 .25 .5 .5\n"


def yolo(images, labels, rows=ROWS):
    return {
        **{f"{images.format(split)}/{split}.jpg": None for split in ("train", "val")},
        **{f"{labels.format(split)}/{split}.txt": rows for split in ("train", "val")},
    }


ABOVE, BELOW = yolo("images/{}", "labels/{}"), yolo("{}/images", "{}/labels")
YAML = "train: images/train\nval: images/val\nnames: [cat, dog]\n"
YOLOS = {
    "ultralytics": ABOVE
    | {"coco8.yaml": "path: /gone/coco8\ntrain: images/train\nval: images/val\ntest:\nnames:\n  0: cat\n  1: dog\n"},
    "roboflow": BELOW
    | {"data.yaml": "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnc: 2\nnames: ['cat', 'dog']"},
    "another machine's paths": BELOW
    | {"data.yaml": "train: C:\\set\\train\\images\nval: /content/set/val/images\nnames: [cat, dog]"},
    "lists of files": ABOVE
    | {
        "data.yaml": "train: [train.txt]\nval: val.txt\nnames: [cat, dog]",
        "train.txt": "./images/train/train.jpg\n\n",
        "val.txt": "images/val/val.jpg",
    },
    "no yaml": ABOVE | {"classes.txt": "cat\ndog\n"},
    "darknet": yolo("{}", "{}") | {"obj.names": "cat\r\ndog\r\n"},
    "windows": yolo("Images/{}", "Labels/{}", "\ufeff\r\n" + ROWS.replace("\n", " \r\n\r\n"))
    | {"DATA.YAML": "\ufeff" + YAML.replace("train:", "Train:").replace("\n", "\r\n")},
    "outlines": yolo("images/{}", "labels/{}", "1 .4 .25 .6 .3 .5 .75\n0 0 0 .5 0 .5 .5 0 .5\n") | {"data.yaml": YAML},
    "key points": yolo("images/{}", "labels/{}", ROWS.replace("\n", " .1 .1 .2 .2\n"))
    | {"data.yaml": YAML + "kpt_shape: [2, 2]"},
}


@pytest.mark.parametrize("files", YOLOS.values(), ids=YOLOS)
def test_yolo(tmp_path, files):
    root = tree(tmp_path, files)
    assert (boxes(root), boxes(root, "val")) == ({"train.jpg": [DOG, CAT]}, {"val.jpg": [DOG, CAT]})


def test_yolo_from_its_yaml_keeps_an_image_without_boxes(tmp_path):
    root = tree(tmp_path, ABOVE | {"data.yaml": YAML, "images/train/empty.jpg": None})
    assert boxes(root / "data.yaml") == {"empty.jpg": [], "train.jpg": [DOG, CAT]}
    assert "Without a box: 1 of the images, such as images/train/empty.jpg" in summary(root)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0 .5 .5 .2", "line 1: cannot read"),
        ("\n2 .5 .5 .2 .2", "line 2: class 2"),
        ("0 50 25 20 20", "not in fractions"),
    ],
)
def test_a_bad_yolo_row_is_named(tmp_path, rows, message):
    with pytest.raises(suite.InputError, match=f"train.txt, .*{message}"):
        open_source(tree(tmp_path, ABOVE | {"data.yaml": YAML, "labels/train/train.txt": rows}))


def coco(file_name, size=(100, 50), box=(40, 12.5, 20, 25), id=int, categories=("cat", "dog")):
    image = {"id": 7, "file_name": file_name, "width": id(size[0]), "height": id(size[1])}
    annotation = {"image_id": id(7), "category_id": id(categories.index("dog") + 9), "bbox": box, "iscrowd": id(0)}
    named = [{"id": id(number), "name": name} for number, name in enumerate(categories, 9)]
    return json.dumps({"images": [image], "annotations": [annotation], "categories": named})


COCOS = {
    "roboflow": {"train/a.jpg": None, "train/_annotations.coco.json": coco("a.jpg")},
    "fiftyone": {"data/a.jpg": None, "labels.json": coco("a.jpg")},
    "cvat": {"images/default/a.jpg": None, "annotations/instances_default.json": coco("a.jpg")},
    "label studio": {"images/a.jpg": None, "result.json": coco("/home/someone/media/upload\\a.jpg")},
    "by split": {"images/train/a.jpg": None, "annotations/train.json": "\ufeff" + coco("a.jpg")},
    "ids as text": {"a.jpg": None, "annotations.json": coco("a.jpg", id=str)},
    "ids as floats": {"a.jpg": None, "annotations.json": coco("a.jpg", id=float)},
    "resized since": {"a.jpg": None, "annotations.json": coco("a.jpg", (200, 100), (80, 25, 40, 50))},
    "only validation images": {
        "val2017/a.jpg": None,
        "annotations/instances_val2017.json": coco("a.jpg"),
        "annotations/instances_train2017.json": coco("b.jpg"),
        "annotations/captions_val2017.json": coco("c.jpg"),
    },
}


@pytest.mark.parametrize("files", COCOS.values(), ids=COCOS)
def test_coco(tmp_path, files):
    assert boxes(tree(tmp_path, files)) == {"a.jpg": [DOG]}


def test_cocos_validation_classes_are_matched_by_name(tmp_path):
    files = {"valid/a.jpg": None, "valid/_annotations.coco.json": coco("a.jpg", categories=("dog", "cat"))}
    assert boxes(tree(tmp_path, COCOS["roboflow"] | files), "val") == {"a.jpg": [DOG]}


def turned(orientation):
    """A file with a white corner, and where a viewer shows that."""
    image, exif = Image.new("L", (100, 50)), Image.Exif()
    image.paste(255, (0, 0, 40, 10))
    exif[274] = orientation
    content = generate.encoded(image, "PNG", exif=exif)
    image.getexif()[274] = orientation
    return content, ImageOps.exif_transpose(image)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_what_was_drawn_on_the_upright_picture_lands_on_the_stored_pixels(tmp_path, orientation):
    content, shown = turned(orientation)
    (left, top, right, bottom), (width, height) = shown.getbbox(), shown.size
    x, y = (left + right) / 2 / width, (top + bottom) / 2 / height
    row = f"0 {x} {y} {(right - left) / width} {(bottom - top) / height}"
    annotations = {
        "coco": {"coco.json": coco("a.png", shown.size, (left, top, right - left, bottom - top))},
        "yolo": {"labels/a.txt": row},
    }
    for name, files in annotations.items():
        (box,) = boxes(tree(tmp_path / name, {"images/a.png": content} | files))["a.png"]
        assert box[1:] == pytest.approx((0, 0, 0.4, 0.2), abs=1e-5)
    mask = generate.encoded(Image.fromarray(np.asarray(shown)), "PNG")
    stored = targets(tree(tmp_path / "masks", {"images/a.png": content, "masks/a.png": mask}))["a.png"]
    assert masks.decoded(stored).shape == (50, 100) and Image.fromarray(masks.decoded(stored)).getbbox() == (
        0,
        0,
        40,
        10,
    )


def test_coco_boxes_on_the_stored_pixels_stay_and_a_wrong_size_is_named(tmp_path):
    assert boxes(tree(tmp_path / "a", {"a.png": turned(6)[0], "coco.json": coco("a.png")})) == {"a.png": [DOG]}
    with pytest.raises(suite.InputError, match="annotated as 50 x 100, but it is 100 x 50"):
        boxes(tree(tmp_path / "b", {"a.jpg": None, "coco.json": coco("a.jpg", (50, 100))}))


def mask(left=0, right=1, mode="L", format="PNG"):
    values = np.tile(np.where(np.arange(100) < 48, left, right), (50, 1))
    image = Image.fromarray(values.astype(np.uint16 if mode == "I;16" else np.uint8))
    if mode == "P":
        image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [200] * 759)
    return generate.encoded(image.convert(mode), format)


MASKS = {
    "plain": ({"images/a.jpg": None, "masks/a.png": mask()}, [0, 1]),
    "black and white": ({"Images/a.jpg": None, "Masks/A_mask.PNG": mask(0, 255, "RGB")}, [0, 1]),
    "jpeg": ({"images/a.jpg": None, "masks/a.jpg": mask(0, 255, format="JPEG")}, [0, 1]),
    "palette": ({"train/images/a.jpg": None, "train/masks/a.png": mask(2, 255, "P")}, [2, 255]),
    "16 bits": ({"images/training/a.jpg": None, "annotations/training/a.png": mask(3, 300, "I;16")}, [3, 300]),
    "beside its split": ({"train/a.jpg": None, "train_masks/a_mask.gif": mask(0, 255, "1", "GIF")}, [0, 1]),
    "trimaps": ({"images/a.jpg": None, "annotations/trimaps/a.png": mask(1, 2)}, [1, 2]),
}


@pytest.mark.parametrize(("files", "values"), MASKS.values(), ids=MASKS)
def test_masks(tmp_path, files, values):
    decoded = masks.decoded(targets(tree(tmp_path, files))["a.jpg"])
    assert (decoded == np.where(np.arange(100) < 48, *values)).all()


def test_masks_have_splits_and_name_an_image_without_one(tmp_path):
    for split, count in (("train", 4), ("val", 2)):
        generate.segmented(tmp_path, count, f"images/{split}", f"masks/{split}")
    (tmp_path / "masks/train/2.png").unlink()
    with pytest.warns(UserWarning, match=r"2.jpg \(no mask of its name"):
        datamodule = suite.datamodule(tmp_path, num_workers=0)
        shapes = [next(iter(datamodule.batches(split=split)))[1].shape for split in ("train", "val")]
    assert (shapes, datamodule.classes) == ([(3, 256, 256), (2, 256, 256)], ["0", "1", "2"])


def test_a_rewritten_mask_changes_the_fingerprint(tmp_path):
    before = open_source(tree(tmp_path, MASKS["plain"][0])).fingerprint
    assert open_source(tree(tmp_path, {"masks/a.png": mask(0, 2)})).fingerprint != before


def test_a_mask_recipe_of_ones_own_moves_the_mask(tmp_path):
    from torchvision.transforms import v2

    recipe = v2.Compose([v2.RandomCrop(60), v2.ToImage()])
    ((inputs, found),) = suite.datamodule(generate.segmented(tmp_path, 4), recipe=recipe, num_workers=0).batches()
    assert torch.equal(inputs[:, 0] > 127, found == 1)


PAIR = {"a.jpg": None, "b.jpg": None}
METADATA = {
    "csv": PAIR | {"metadata.csv": "file_name,label\na.jpg,cat\nb.jpg,dog\n"},
    "its own column": PAIR
    | {"Metadata.CSV": "\ufeffFile_Name;breed;text\r\n\r\na.jpg;cat;A cat\r\nB.JPG;dog;A dog\r\n"},
    "jsonl": PAIR
    | {"metadata.jsonl": '\ufeff{"file_name": "a.jpg", "label": "cat"}\r\n\r\n{"label": "dog", "file_name": "b.jpg"}'},
    "in splits": {
        "data/train/x/a.jpg": None,
        "data/train/b.jpg": None,
        "data/test/c.jpg": None,
        "data/train/metadata.csv": "file_name,label\nx/a.jpg,cat\nb.jpg,dog",
        "data/test/metadata.csv": "file_name,label\nc.jpg,dog",
    },
    "above splits": {
        "train/a.jpg": None,
        "train/b.jpg": None,
        "test/c.jpg": None,
        "metadata.csv": "file_name,label\ntrain/a.jpg,cat\ntrain/b.jpg,dog\ntest/c.jpg,dog",
    },
}


@pytest.mark.parametrize("files", METADATA.values(), ids=METADATA)
def test_metadata(tmp_path, files):
    assert labels(tree(tmp_path, files)) == {"a.jpg": "cat", "b.jpg": "dog"}
    if "val" in open_source(tmp_path).splits:
        assert labels(tmp_path, "val") == {"c.jpg": "dog"}


def test_metadata_of_captions_says_that_it_has_no_labels(tmp_path):
    said = summary(tree(tmp_path, PAIR | {"metadata.jsonl": '{"file_name": "a.jpg", "text": "A cat, asleep"}'}))
    assert "no labels; 1 sample to train" in said and "Not used: 1 of the images" in said


def test_tiny_imagenet(tmp_path):
    files = {f"train/{name}/images/{name}_0.JPEG": None for name in ("n01", "n02")} | {"train/n01/n01_boxes.txt": "x"}
    files |= {"val/images/val_0.JPEG": None, "val/val_annotations.txt": "\ufeffval_0.JPEG\tn02\t0\t32\t44\t62\r\n\r\n"}
    root = tree(tmp_path / "tiny-imagenet-200", files | {"test/images/test_0.JPEG": None, "wnids.txt": "n01\nn02"})
    for place in (root, tmp_path):
        assert (labels(place), labels(place, "val")) == (
            {"n01_0.JPEG": "n01", "n02_0.JPEG": "n02"},
            {"val_0.JPEG": "n02"},
        )


@pytest.mark.parametrize(
    "files",
    [
        {"cat/a.jpg": None, "dog/b.jpg": None, "notes.csv": "path,label\ncat/a.jpg,cat", "download.tar": "x"},
        {"cat/a.jpg": None, "dog/b.jpg": None, "metadata.csv": "camera,year\nold,1999"},
        {"cat/a.jpg": None, "dog/b.jpg": None, "metadata.csv": "file_name,text\ncat/a.jpg,Asleep\ndog/b.jpg,Awake"},
        {"pets/train/cat/a.jpg": None, "pets/train/dog/b.jpg": None, "pets/val/dog/c.jpg": None},
        {"seg_train/seg_train/cat/a.jpg": None, "seg_train/seg_train/dog/b.jpg": None, "seg_test/dog/c.jpg": None},
    ],
)
def test_class_folders_among_other_things(tmp_path, files):
    assert labels(tree(tmp_path, files)) == {"a.jpg": "cat", "b.jpg": "dog"}


def test_a_class_may_be_called_mask(tmp_path):
    assert labels(tree(tmp_path, {"face/a.jpg": None, "face_mask/a.png": None})) == {
        "a.jpg": "face",
        "a.png": "face_mask",
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"JPEGImages/a.jpg": None, "Annotations/a.xml": "<annotation/>"}, "a.xml looks like annotations"),
        ({"cat/a.jpg": None, "cat/a.json": '{"shapes": []}'}, "a.json looks like annotations"),
        ({"train_images/17.jpg": None, "train.csv": "id,label\n17,cat"}, "train.csv .* give it as --data"),
        ({"train/a.jpg": None, "train/_annotations.csv": "filename,xmin\na.jpg,3"}, "looks like annotations"),
        ({"images/cat/a.jpg": None, "images/dog/b.jpg": None, "meta/x": "x"}, "classes of .* would be images"),
    ],
)
def test_signs_of_another_layout_stop_it_unless_the_layout_is_stated(tmp_path, files, message):
    with pytest.raises(suite.InputError, match=f"{message}.*--layout folders"):
        open_source(tree(tmp_path, files))
    assert len(open_source(tmp_path, "Folders").train) > 0


@pytest.mark.parametrize(
    ("files", "layout", "message"),
    [
        (PAIR, "yolo", "not laid out as yolo, which needs a data.yaml"),
        (PAIR, "yollo", "Did you mean 'yolo'"),
        ({"train.tfrecord": "x"}, None, "format that cannot be read"),
        ({"images/a.jpg": None, "masks/a.png": generate.encoded(generate.picture(0), "PNG")}, None, "in colour"),
        ({"images/a.jpg": None, "masks/b.png": mask()}, None, "Name them alike"),
        (PAIR | {"metadata.jsonl": '{"file_name": "a.jpg", "objects": {"bbox": []}}'}, None, "column 'objects'"),
        (PAIR | {"metadata.jsonl": '{"file_name": "a.jpg", "label": [1, 2]}'}, None, "several labels"),
        (PAIR | {"metadata.jsonl": '{"file_name": "a.jpg"}\n{"file_name":'}, None, "line 2 is not a JSON object"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, files, layout, message):
    with pytest.raises(suite.InputError, match=message):
        open_source(tree(tmp_path, files), layout)


def test_a_datamodule_says_how_it_read_the_data_and_what_it_left_out(tmp_path, capsys):
    deep = generate.encoded(Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)), "PNG")
    files = {
        "train/cat/a.jpg": None,
        "train/\x1b[2J/deep.png": deep,
        "train/cat/cut.jpg": JPEG[:300],
        "val/bird/c.jpg": None,
    }
    with pytest.warns(UserWarning) as caught:
        suite.datamodule(tree(tmp_path / "pets", files), num_workers=0).batches()
    assert capsys.readouterr().err == (
        "Read pets as folders: classification, 2 classes (\\x1b[2J, cat); 3 samples to train. "
        "Left out, as they are only in the validation data: bird.\n"
    )
    said = " ".join(str(warning.message) for warning in caught)
    assert "cut.jpg" in said and "\\x1b[2J/deep.png, have 16 bits" in said and "\x1b" not in said

"""Datasets as their publishers lay them out are read as they mean them, or refused with the option that chooses."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import suite
from suite.images.dataset import masks, roles
from suite.images.dataset.manifest import select

import generate
from layout_writers import (
    BOX,
    COLOURED,
    IMAGES,
    MASK,
    PHOTO,
    WRITERS,
    coco,
    each,
    mask,
    opened,
    parquet,
    read_back,
    tar,
)


def found(source):
    """The layout, the classes, and the number of samples in each split."""
    classes = source.train.classes[source.train.annotations.reserved_classes :]
    return source.layout, ",".join(classes), *map(len, source.splits.values())


VOC = {
    **each("JPEGImages/2007_{}.jpg", names="1234"),
    **each("Annotations/2007_{}.xml", "<annotation/>", "1234"),
    **each("SegmentationClass/2007_{}.png", mask(2, "P"), "123"),
    **each("SegmentationObject/2007_{}.png", mask(1, "P"), "123"),
    "ImageSets/Main/train.txt": "2007_4\n",
    "ImageSets/Main/val.txt": "2007_1\n",
    "ImageSets/Segmentation/train.txt": "2007_1\r\n2007_2\r\n",
    "ImageSets/Segmentation/trainval.txt": "2007_1\n2007_2\n2007_3\n",
    "ImageSets/Segmentation/val.txt": "2007_3\n",
}
CITIES = ("train/ulm/ulm_0_1", "train/ulm/ulm_0_2", "val/lindau/lindau_0_1", "test/bonn/bonn_0_1")
CITYSCAPES = {
    **each("leftImg8bit/{}_leftImg8bit.png", names=CITIES),
    **each("gtFine/{}_gtFine_labelIds.png", mask(2), CITIES),
    **each("gtFine/{}_gtFine_instanceIds.png", mask(9), CITIES),
    **each("gtFine/{}_gtFine_color.png", COLOURED, CITIES),
    **each("gtFine/{}_gtFine_polygons.json", '{"objects": []}', CITIES),
}
TRAIN_IDS = each("gtFine/{}_gtFine_labelTrainIds.png", MASK, CITIES)
PENN_FUDAN = each("PNGImages/FudanPed{}.png") | each("PedMasks/FudanPed{}_mask.png", MASK)
DRIVE = each("images/2{}_training.tif") | each("mask/2{}_training_mask.gif", MASK)
DRIVE |= each("1st_manual/2{}_manual1.gif", mask(2))
DARKNET = each("obj/{}.jpg", names="123") | each("obj/{}.txt", BOX, "123") | {"obj.names": "cat\n"}
LISTS = {"train.txt": "data/obj/1.jpg\ndata/obj/2.jpg\n", "test.txt": "C:\\darknet\\data\\obj\\3.jpg\n"}
YOLO = each("images/train/{}.jpg") | each("labels/train/{}.txt", BOX)
YOLO_VAL = each("images/val/{}.jpg", names="3") | each("labels/val/{}.txt", BOX, "3")
CLASSES = each("cat/{}.jpg") | each("dog/{}.jpg")
THREE_CLASSES = CLASSES | each("fox/{}.jpg")
PAIR = each("{}.jpg")
KAGGLE = each("train_images/{}.jpg", names="123") | {"test.csv": "id,label\n1,a\n2,b\n3,a\n"}
HUB = {"image": [PHOTO] * 2, "label": [0, 1]}
ROBOFLOW = [{"id": 0, "name": "pets", "supercategory": "none"}, {"id": 1, "name": "cat", "supercategory": "pets"}]


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def labelled(title, *names):
    rows = "".join(f"{number}.jpg,{name}\n" for number, name in enumerate(names))
    return each("{}.jpg", names=range(len(names))) | {"t.csv": f"filepaths,{title}\n{rows}"}


READ = {
    "Pascal VOC": (under("VOCdevkit/VOC2012", VOC), {}, ("masks", "0,1,2", 2, 1)),
    "Cityscapes": (CITYSCAPES, {}, ("masks", "0,1,2", 2, 1)),
    "Cityscapes' train ids": (CITYSCAPES | TRAIN_IDS, {"columns": "label=labelTrainIds"}, ("masks", "0,1", 2, 1)),
    "KITTI semantics": (
        each("training/image_2/{}_10.png")
        | each("training/semantic/{}_10.png", MASK)
        | each("training/instance/{}_10.png", mask(9))
        | each("training/semantic_rgb/{}_10.png", COLOURED)
        | each("testing/image_2/{}_10.png"),
        {},
        ("masks", "0,1", 2),
    ),
    "ISIC": (
        each("ISIC2018_Task1-2_Training_Input/ISIC_{}.jpg")
        | each("ISIC2018_Task1_Training_GroundTruth/ISIC_{}_segmentation.png", mask(255))
        | each("ISIC2018_Task1-2_Validation_Input/ISIC_{}.jpg", names="3")
        | each("ISIC2018_Task1_Validation_GroundTruth/ISIC_{}_segmentation.png", mask(255), "3"),
        {},
        ("masks", "0,1", 2, 1),
    ),
    "CamVid": (
        each("train/{}.png") | each("trainannot/{}.png", MASK) | each("val/{}.png") | each("valannot/{}.png", MASK),
        {},
        ("masks", "0,1", 2, 2),
    ),
    "DAVIS": (
        each("JPEGImages/480p/{}/0.jpg", names=("bear", "train", "cows"))
        | each("Annotations/480p/{}/0.png", MASK, ("bear", "train", "cows"))
        | {"ImageSets/2017/train.txt": "bear\ntrain\n", "ImageSets/2017/val.txt": "cows\n"},
        {},
        ("masks", "0,1", 2, 1),
    ),
    "Oxford pets": (
        each("images/pug_{}.jpg")
        | each("annotations/trimaps/pug_{}.png", MASK)
        | {"annotations/trainval.txt": "pug_1 26 2 16\n", "annotations/test.txt": "pug_2 26 2 16\n"},
        {},
        ("masks", "0,1", 1, 1),
    ),
    "DeepGlobe": (each("train/{}_sat.jpg") | each("train/{}_mask.png", MASK), {}, ("masks", "0,1", 2)),
    "Penn-Fudan, when told": (PENN_FUDAN, {"layout": "masks"}, ("masks", "0,1", 2)),
    "DRIVE, when told": (DRIVE, {"layout": "masks", "columns": "label=1st_manual/"}, ("masks", "0,1,2", 2)),
    "MSRA, when told": (PAIR | each("{}.png", MASK), {"layout": "masks", "columns": "label=.png"}, ("masks", "0,1", 2)),
    "an ending of one's own": (
        each("raw/{}.png") | each("drawn/{}_L.png", MASK),
        {"layout": "masks", "columns": "label=_L"},
        ("masks", "0,1", 2),
    ),
    "faces with masks": (each("mask/{}.jpg") | each("no_mask/{}.jpg"), {}, ("folders", "mask,no_mask", 4)),
    "drawn classes": (each("0/{}.png", MASK) | each("1/{}.png", MASK), {}, ("folders", "0,1", 4)),
    "DUTS": (
        each("DUTS-{0}/DUTS-{0}-Image/1.jpg", names=("TR", "TE"))
        | each("DUTS-{0}/DUTS-{0}-Mask/1.png", MASK, ("TR", "TE")),
        {},
        ("masks", "0,1", 1, 1),
    ),
    "MVTec": (
        each("train/good/{}.png") | each("test/crack/{}.png") | each("ground_truth/crack/{}_mask.png", MASK),
        {},
        ("folders", "good", 2),
    ),
    "Food-101": (
        under("images", CLASSES) | {"meta/train.txt": "cat/1\ndog/1\ndog/2", "meta/test.txt": "cat/2"},
        {},
        ("folders", "cat,dog", 3, 1),
    ),
    "valid and invalid": (each("valid/{}.jpg") | each("invalid/{}.jpg"), {}, ("folders", "invalid,valid", 4)),
    "kinds inside classes": (under("tame", CLASSES) | under("wild", CLASSES), {}, ("folders", "tame,wild", 8)),
    "train_val": (under("train_val", CLASSES) | under("test", CLASSES), {}, ("folders", "cat,dog", 4, 4)),
    "Darknet's training list": (DARKNET | {"train.txt": LISTS["train.txt"]}, {}, ("yolo", "cat", 2)),
    "a flag for test rows": (
        PAIR | {"t.csv": "image,label,test\n1,a,False\n2,a,True"},
        {"data": "t.csv"},
        ("table", "a", 1, 1),
    ),
    "captions": (CLASSES | each("cat/{}.txt", "A cat"), {}, ("folders", "cat,dog", 4)),
    "dev": (under("train", CLASSES) | under("dev", CLASSES), {}, ("folders", "cat,dog", 4, 4)),
    "Training Set": (under("Training Set", CLASSES) | under("Test Set", CLASSES), {}, ("folders", "cat,dog", 4, 4)),
    "no training split": (under("val", CLASSES) | under("test", CLASSES), {}, ("folders", "cat,dog", 4, 4)),
    "a test tube": (CLASSES | each("test tube/{}.jpg"), {}, ("folders", "cat,dog,test tube", 6)),
    "beside its README": (under("pets", CLASSES) | {"README.md": "Pets"}, {}, ("folders", "cat,dog", 4)),
    "EuroSAT": (
        CLASSES | {"train.csv": ",Filename\n0,cat/1.jpg\n1,dog/1.jpg\n2,dog/2.jpg", "test.csv": "0,cat/2.jpg"},
        {},
        ("folders", "cat,dog", 3, 1),
    ),
    "Darknet's lists": (DARKNET | LISTS, {}, ("yolo", "cat", 2, 1)),
    "Darknet's .data": (
        DARKNET | {"a.txt": LISTS["train.txt"], "b.txt": "obj/3.jpg", "obj.data": "train = data/a.txt\nvalid=b.txt"},
        {},
        ("yolo", "cat", 2, 1),
    ),
    "Darknet before its lists": (DARKNET | {"obj.data": "train = data/train.txt"}, {}, ("yolo", "cat", 3)),
    "COCO128": (YOLO | {"data.yaml": "train: images/train\nval: images/train\nnames: [cat]"}, {}, ("yolo", "cat", 2)),
    "validation inside training": (
        YOLO | YOLO_VAL | {"data.yaml": "train: images\nval: images/val\nnames: [cat]"},
        {},
        ("yolo", "cat", 2, 1),
    ),
    "a path in data.yaml": (
        under("big", YOLO)
        | each("images/train/{}.jpg", names="7")
        | {"a.yaml": "path: big\ntrain: images/train\nnc: 1"},
        {},
        ("yolo", "0", 2),
    ),
    "Roboflow's COCO": (PAIR | {"_annotations.coco.json": coco({"./1.jpg": 1}, ROBOFLOW)}, {}, ("coco", "cat", 1)),
    "one COCO file for two splits": (
        each("{}/1.jpg", names=("train", "test")) | {"coco.json": coco({"train/1.jpg": 1, "test/1.jpg": 1})},
        {},
        ("coco", "cat", 1, 1),
    ),
    "a test table": (KAGGLE | each("test_images/{}.jpg"), {"data": "test.csv"}, ("table", "a,b", 2)),
    "a class called test": (
        each("x/{}/1.jpg", names=("train", "test")) | {"t.csv": "x/train/1.jpg,train\nx/test/1.jpg,test"},
        {"data": "t.csv"},
        ("table", "test,train", 2),
    ),
    "HAM10000": (
        each("HAM_images_part_{0}/I{0}.jpg") | {"t.csv": "lesion_id,image_id,dx,age\nH1,I1,nv,5\nH2,I2,mel,7"},
        {"data": "t.csv", "columns": {"label": "DX"}},
        ("table", "mel,nv", 2),
    ),
    "named columns": (
        PAIR | {"t.csv": "a,b,c d,label\n1,2,train,x\n2,1,dev,x"},
        {"data": "t.csv", "columns": "path=b, split=c d"},
        ("table", "x", 1, 1),
    ),
    "sports": (labelled("labels", "air hockey", "hockey"), {"data": "t.csv"}, ("table", "air hockey,hockey", 2)),
    "fruit": (labelled("labels", "Peach", "Peach 2"), {"data": "t.csv"}, ("table", "Peach,Peach 2", 2)),
    "image_file_name": (
        PAIR | {"metadata.csv": "image_file_name,label\n1.jpg,a\n2.jpg,b"},
        {},
        ("metadata", "a,b", 2),
    ),
    "img2dataset": (
        {"00000.tar": tar({"0.jpg": PHOTO, "0.txt": b"A cat"}), "00000.parquet": parquet(key=["0"])},
        {},
        ("tar", "", 1),
    ),
    "a tar member of one's own": (
        {"0.tar": tar({"0.left.jpg": PHOTO, "0.right.jpg": PHOTO, "0.txt": b"cat"})},
        {"columns": "path=left.jpg,label=txt"},
        ("tar", "cat", 1),
    ),
    "shards in parts": (
        {"a/train-0.tar": tar({"0.jpg": PHOTO, "0.cls": b"0"}), "b/train-1.tar": tar({"1.jpg": PHOTO, "1.cls": b"0"})},
        {},
        ("tar", "0", 2),
    ),
    "CIFAR-100 on the hub": (
        {"train.parquet": parquet(img=[PHOTO], fine=["fox"], coarse=["animal"])},
        {"columns": "label=fine"},
        ("parquet", "fox", 1),
    ),
}


@pytest.mark.parametrize(("files", "options", "expected"), READ.values(), ids=READ)
def test_is_read_as_its_publisher_means_it(tmp_path, files, options, expected):
    source = opened(tmp_path, files, **options)
    assert found(source) == expected
    assert len(select(source.train)) == len(source.train)


REFUSED = {
    "Penn-Fudan": (PENN_FUDAN, "", "--layout masks .*--layout folders"),
    "MSRA": (PAIR | each("{}.png", MASK), "", "1.png looks like the mask of 1.jpg.*label=.png"),
    "CamVid in colour": (each("raw/{}.png") | each("approved/{}_L.png", COLOURED), "", "looks like the mask"),
    "CVC-ClinicDB": (each("Original/{}.tif") | each("Ground Truth/{}.tif", mask(255)), "", "looks like the mask"),
    "DRIVE": (DRIVE, "", "Both 1st_manual/.* and mask/.*--columns 'label=mask/'"),
    "Cityscapes with two kinds of ids": (CITYSCAPES | TRAIN_IDS, "", "--columns 'label=_labelTrainIds'"),
    "CHASE": (each("Image_0{}L.jpg") | each("Image_0{}L_1stHO.png", MASK), "", "looks like the mask"),
    "nnU-Net": (each("imagesTr/c_{}_0000.png") | each("labelsTr/c_{}.png", MASK), "", "looks like the mask"),
    "KITTI road": (each("image_2/um_{}.png") | each("gt_image_2/um_road_{}.png", COLOURED), "", "looks like the mask"),
    "training rows in test/": (each("test/{}.jpg") | {"train.csv": "id,label\n1,a"}, "train.csv", "only test/ has"),
    "splits inside a shard": (
        {"0.tar": tar({"train/0.jpg": PHOTO, "train/0.cls": b"0", "test/0.jpg": PHOTO, "test/0.cls": b"0"})},
        "",
        "mix training and held-out",
    ),
    "labelme": (PAIR | each("{}.json", '{"shapes": []}'), "", "looks like annotations"),
    "labelme's folders": (each("{}_json/img.png") | each("{}_json/label.png", MASK), "", "looks like the mask"),
    "KITTI objects": (each("training/image_2/{}.png") | each("training/label_2/{}.txt", "Car 0 0"), "", "annotations"),
    "KITTI stereo": (each("training/image_2/{}.png") | each("training/image_3/{}.png"), "", "would be image_2"),
    "pairs of photographs": (each("input/{}.jpg") | each("target/{}.jpg"), "", "would be input, target"),
    "Office-Home": (under("Art", THREE_CLASSES) | under("Clipart", THREE_CLASSES), "", "would be Art, Clipart"),
    "splits inside classes": (each("cat/train/{}.jpg") | each("cat/test/{}.jpg") | CLASSES, "", "held-out"),
    "test beside classes": (CLASSES | each("test/{}.jpg"), "", "test looks like held-out"),
    "CycleGAN": (each("{}/1.jpg", names=("trainA", "trainB", "testA", "testB")), "", "could be the training data"),
    "boxes and masks": (YOLO | each("masks/train/{}.png", MASK), "", "--layout yolo or --layout masks"),
    "two sets of lists": (
        DARKNET | {"train1.txt": "1", "val1.txt": "2", "train2.txt": "2", "val2.txt": "1"},
        "",
        "--columns split=train2.txt",
    ),
    "missing validation": (YOLO | {"data.yaml": "train: images\nval: ../valid/images\nnc: 1"}, "", "is not there"),
    "a test table without its images": (KAGGLE, "test.csv", "only train_images/ has"),
    "labels for the test split alone": (
        under("train", PAIR) | under("test", PAIR | {"metadata.csv": "file_name,label\n1.jpg,a"}),
        "",
        "held out, and would be trained on",
    ),
    "Planet": (labelled("tags", "haze primary", "clear water"), "t.csv", "several labels.*--columns 'label=tags'"),
    "a second image": (PAIR | {"metadata.csv": "file_name,depth_file_name\n1.jpg,2.jpg"}, "", "'depth_file_name'"),
    "configurations": (each("{}/train/0000.parquet", parquet(**HUB), ("160px", "320px")), "", "each hold a dataset"),
    "configurations without splits": (
        {"a/0.parquet": parquet(["x", "y"], **HUB), "b/0.parquet": parquet(["p", "q"], **HUB)},
        "",
        "two datasets",
    ),
    "two labels in a tar": ({"0.tar": tar({"0.jpg": PHOTO, "0.a.cls": b"0", "0.b.cls": b"1"})}, "", "label=a.cls"),
    "an unsorted tar": ({"0.tar": tar({"0.jpg": PHOTO, "1.jpg": PHOTO, "0.cls": b"0"})}, "", "--sort=name"),
}


@pytest.mark.parametrize(("files", "data", "message"), REFUSED.values(), ids=REFUSED)
def test_is_refused_with_its_cause(tmp_path, files, data, message):
    with pytest.raises(suite.InputError, match=message):
        opened(tmp_path, files, data)


@pytest.mark.parametrize(
    ("files", "data", "columns", "message"),
    [
        (labelled("breed", "a"), "t.csv", "label=bread", "Did you mean 'breed'"),
        (labelled("breed", "a"), "t.csv", "breed", "Write each once"),
        (labelled("breed", "a"), "t.csv", "lable=breed", "Did you mean 'label'"),
        (CLASSES, "", "label=breed", "cannot name the label"),
        (CLASSES, "", "split=fold", "No list of held-out images"),
    ],
)
def test_columns_that_name_nothing_are_refused(tmp_path, files, data, columns, message):
    with pytest.raises(suite.InputError, match=message):
        opened(tmp_path, files, data, columns=columns)


def test_a_title_in_columns_may_have_commas_and_spaces():
    assert roles.parse("Path = file name, label=kind, coarse") == {"path": "file name", "label": "kind, coarse"}


def test_another_label_column_of_the_same_files_is_other_data(tmp_path):
    files = {"0.parquet": parquet(image=[PHOTO] * 2, a=[0, 1], b=[1, 0])}
    manifests = [select(opened(tmp_path, files, columns={"label": name}).train, mix=False) for name in "ab"]
    assert [[record.target for record in manifest] for manifest in manifests] == [[0, 1], [1, 0]]


def test_the_summary_accounts_for_every_file(tmp_path):
    files = (
        under("train", CLASSES) | under("val", CLASSES) | under("test", PAIR) | {"train/cat/3.jpg": b"", "a.md": "."}
    )
    assert opened(tmp_path / "pets", files).summary("classification") == (
        "Read pets as folders: classification, 2 classes (cat, dog); 4 samples to train, 4 samples to validate. "
        "Skipped: 1 file, such as train/cat/3.jpg (empty file). Not used: 2 of the images, in test/. "
        "Not read: 1 other file, such as a.md."
    )


def soft(*greys):
    drawn = Image.new("L", (1600, 1200))
    for number, grey in enumerate(greys):
        ImageDraw.Draw(drawn).ellipse((100 + 700 * number, 100, 700 + 700 * number, 900), fill=grey)
    return generate.encoded(drawn.resize((400, 300), Image.Resampling.BILINEAR), "PNG")


def test_soft_edges_are_no_classes(tmp_path):
    photo = {"images/a.jpg": generate.encoded(generate.picture(0, (400, 300)))}
    (record,) = select(opened(tmp_path, photo | {"masks/a.png": soft(255)}).train)
    assert np.unique(masks.decoded(record.target)).tolist() == [0, 1]
    with pytest.raises(suite.InputError, match="edges are blurred"):
        opened(tmp_path, {"masks/a.png": soft(255, 128)})


def test_a_small_class_beside_ignored_pixels_is_no_soft_edge():
    values = np.zeros((100, 100), np.uint8)
    values[:30], values[50:54, 50:54] = 255, 40
    assert not masks.Mask(values, is_lossy=False).is_black_and_white


LABELS = st.lists(st.integers(0, 2), min_size=1, max_size=4)


@pytest.mark.parametrize("write", WRITERS)
@settings(max_examples=8)
@given(
    training=st.tuples(st.sampled_from(["train", "Train"]), LABELS.map(lambda labels: [2, 1, 0, *labels])),
    validation=st.tuples(st.sampled_from(["val", "valid", "validation", "dev", "test"]), LABELS),
    tested=st.one_of(st.just([]), LABELS),
)
def test_each_layout_gives_back_what_was_written(write, training, validation, tested):
    """Every split numbers its files from 0, so that only the layout tells them apart."""
    parts = [training, ("test", [] if validation[0] == "test" else tested), validation]
    named = [(split, name, label) for split, labels in parts for name, label in enumerate(labels)]
    samples = [(*sample, image) for sample, image in zip(named, IMAGES, strict=False)]
    with tempfile.TemporaryDirectory() as folder:
        source = opened(Path(folder), *write(samples))
        assert {use: read_back(listing) for use, listing in source.splits.items()} == {
            use: {image: label for split, _, label, image in samples if split == name}
            for use, name in (("train", training[0]), ("val", validation[0]))
        }

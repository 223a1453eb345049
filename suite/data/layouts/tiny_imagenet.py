"""Tiny ImageNet: class folders to train on, and a flat val/images/ whose classes val_annotations.txt has."""

from suite.data import files
from suite.data.layouts import folders, splits
from suite.data.layouts.root import Root
from suite.data.listing import Listing
from suite.values.errors import InputError

_ANNOTATIONS = "val/val_annotations.txt"


def recognises(root: Root) -> bool:
    """Many people have sorted val/ into class folders, and left the file there."""
    has_flat_images = any(
        [part.lower() for part in own.parts] == ["val", "images"] and own.images for own in root.nearby
    )
    return has_flat_images and all(map(root.find, (_ANNOTATIONS, "train")))


def read(root: Root) -> dict[str, Listing]:
    annotations, folder = root.find(_ANNOTATIONS), root.find("train")
    assert annotations and folder
    train = folders.list_folder(folder.path)
    val, numbers = Listing(root.path, train.classes), {name.casefold(): own for own, name in enumerate(train.classes)}
    for line, text in enumerate(files.text_of(annotations).splitlines(), 1):
        cells = text.strip("\x1a").split()
        if len(cells) == 1:
            raise InputError(f"{annotations.path}, line {line} has no class after its file. Restore the original.")
        if not cells:
            continue
        image = root.find(f"val/images/{cells[0]}")
        if image and cells[1].casefold() in numbers:
            val.add(root.relative(image.path), numbers[cells[1].casefold()], image)
        else:
            val.skip(f"val/images/{cells[0]}", "this class is not in the training data" if image else "no such image")
    return {splits.TRAIN: train, splits.VAL: val}

"""Reads Tiny ImageNet, which has class folders to train on, and val_annotations.txt for a flat val/images/."""

from suite.images.dataset.listing import NOT_IN_TRAINING, Listing
from suite.images.layouts import folders, splits
from suite.images.layouts.root import Root
from suite.values.errors import InputError

_ANNOTATIONS = "val/val_annotations.txt"


def recognises(root: Root) -> bool:
    """Ask for flat images too: many people have sorted val/ into class folders, and left the file there."""
    has_flat_images = any(
        [part.lower() for part in folder.parts] == ["val", "images"] and folder.images for folder in root.nearby
    )
    return has_flat_images and all(map(root.find, (_ANNOTATIONS, "train")))


def read(root: Root) -> dict[str, Listing]:
    annotations, folder = root.find(_ANNOTATIONS), root.find("train")
    assert annotations and folder
    train = folders.list_folder(root, folder.path)
    val = Listing(root.path, train.classes)
    numbers = {name.casefold(): number for number, name in enumerate(train.classes)}
    for line, text in enumerate(root.text(annotations).splitlines(), 1):
        cells = text.strip("\x1a").split()
        if len(cells) == 1:
            raise InputError(f"{annotations.path}, line {line} has no class after its file. Restore the original.")
        if not cells:
            continue
        image = root.find(f"val/images/{cells[0]}")
        if image and cells[1].casefold() in numbers:
            val.add(root.relative(image.path), numbers[cells[1].casefold()], image)
        else:
            val.skip(f"val/images/{cells[0]}", NOT_IN_TRAINING if image else "no such image")
    return {splits.TRAIN: train, splits.VAL: val}

"""What every library must do. These run in the library's own environment, and use torchvision as the reference."""

import io
import math
import os
import shutil

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

import suite
from suite.catalog.libraries import LIBRARIES
from suite.catalog.recipes import MEAN, STD
from suite.system import cache
from suite.system.machine import allowed_cores
from suite.trial import comparison

import generate
import lightning_contract


def module(library, data, recipe, seed=0, **settings):
    workers = min(3, len(allowed_cores())) if library == "ffcv" else 3
    return suite.datamodule(
        data, library, recipe=recipe, seed=seed, **{"batch_size": 8, "num_workers": workers} | settings
    )


def reference(file):
    image = Image.open(file)
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return transforms.Compose(steps)(image.convert("RGBA").convert("RGB"))


def whole_epoch(datamodule, expected):
    """Of these ids, or this many. Checked only after the last batch, so that a buffer that was used twice shows."""
    expected = list(range(expected)) if isinstance(expected, int) else expected
    loader, manifest = datamodule.batches(), datamodule.manifest("train")
    kept = list(loader.with_ids())
    assert len(kept) == len(loader) == math.ceil(len(expected) / 8), (len(kept), len(loader))
    assert [len(batch.inputs) for batch in kept[:-1]] == [8] * (len(kept) - 1)
    ids = [int(id) for batch in kept for id in batch.ids]
    assert sorted(ids) == expected, sorted(ids)
    for inputs, targets, batch_ids in kept:
        assert inputs.dtype == torch.float32 and inputs.is_contiguous() and targets.dtype == torch.int64
        for image, target, id in zip(inputs, targets, batch_ids, strict=True):
            path = manifest.path(id)
            assert os.path.relpath(path, manifest.root).split("/")[0] == datamodule.classes[target], path
            error = comparison.error(image, reference(io.BytesIO(manifest[id].data)))
            assert error <= comparison.TOLERANCE, (path, error)
    return ids


def delivers_every_sample(library, data, settings):
    """101 samples at batch 8 with 3 workers, in a single shard."""
    torch.set_num_threads(1)
    datamodule = module(library, data, "eval", **settings)
    first, second = whole_epoch(datamodule, 101), whole_epoch(datamodule, 101)
    assert np.mean(np.array(first) == np.array(second)) < 0.2, "the order is not new"
    assert datamodule.batches().dataset[0][0].shape == (3, 224, 224), "a model warms up on the source files"
    next(iter(datamodule.batches()))  # the Trainer leaves epochs unfinished too
    whole_epoch(datamodule, 101)


def delivers_less_than_a_batch(library, data):
    datamodule = module(library, data, "eval")
    for _ in range(2):
        whole_epoch(datamodule, 5)


def augments_and_follows_the_seed(library, data):
    def epochs(seed, count):
        loader = module(library, data, "imagenet", seed).batches()
        return [batch for _ in range(count) for batch in loader.with_ids()]

    def order(batches):
        return np.concatenate([batch.ids for batch in batches[:13]]).tolist()

    batches = epochs(seed=1, count=6)
    if LIBRARIES[library].repeatable:
        assert order(epochs(seed=1, count=1)) == order(batches)
    assert order(epochs(seed=2, count=1)) != order(batches)

    pixels = torch.cat([batch.inputs for batch in batches]) * torch.tensor(STD).view(3, 1, 1)
    across = (pixels[:, 0, :, -8].mean(1) - pixels[:, 0, :, 7].mean(1)) * 224 / 209
    down = (pixels[:, 1, -8].mean(1) - pixels[:, 1, 7].mean(1)) * 224 / 209
    torch.manual_seed(0)
    draws = [
        transforms.RandomResizedCrop.get_params(torch.empty(3, 240, 320), (0.08, 1), (3 / 4, 4 / 3))
        for _ in range(3000)
    ]
    heights, widths = (torch.tensor(draws)[:, 2:] / torch.tensor([240, 320])).T
    area, expected = across.abs() * down, heights * widths
    assert abs((across < 0).float().mean() - 0.5) < 0.1, "half are flipped"
    assert abs(area.mean() - expected.mean()) < 0.06, (area.mean(), expected.mean())
    assert abs(area.std() - expected.std()) < 0.05, (area.std(), expected.std())
    assert abs((across.abs() / down).log().std() - (widths / heights).log().std()) < 0.04, "aspect ratios vary as much"
    assert len(set(np.round(area.numpy(), 4))) > 400, "workers or epochs repeat their draws"


def keeps_only_the_classes(library, data):
    datamodule = module(library, data, "eval", classes=["class1", "3"])
    manifest = datamodule.manifest("train")
    wanted = [id for id in range(101) if "/class1/" in manifest.path(id) or "/class3/" in manifest.path(id)]
    assert whole_epoch(datamodule, wanted) != whole_epoch(datamodule, wanted)


def reads_from_s3(library, data, store, settings):
    """With the local copy gone, so that it cannot have read that."""
    datamodule = module(library, data, "eval", store=store, **settings)
    location = datamodule.converted("train") or datamodule.manifest("train").root
    assert location.startswith("s3://")
    shutil.rmtree(cache.root() / "converted" / location.split("/")[-2], ignore_errors=True)
    assert whole_epoch(datamodule, 101) != whole_epoch(datamodule, 101)


def moves_boxes_with_the_image(library, data):
    """See `generate.coco`: a box covers just the pixels that are painted in its label's colour."""
    for classes, images, boxes in ((), 24, 33), (["pizza"], 11, 11):
        if classes and "filter" in LIBRARIES[library].cannot:
            continue
        batches = list(module(library, data, None, classes=classes, num_workers=2).batches())
        inputs, targets = torch.cat([batch[0] for batch in batches]), [own for batch in batches for own in batch[1]]
        assert inputs.shape == (images, 3, 512, 512) and sum(len(own["boxes"]) for own in targets) == boxes
        lefts = []
        for image, target in zip(inputs, targets, strict=True):
            assert (target["boxes"].dtype, target["labels"].dtype) == (torch.float32, torch.int64)
            for box, label in zip(target["boxes"], target["labels"], strict=True):
                rows, columns = torch.nonzero(image[label - 1] > 0.2).T
                painted = torch.tensor([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
                assert (box - painted).abs().max() < 8, (box, painted)
                lefts.append(bool(box[0] < 256))
        assert classes or len(set(lefts)) == 2, "some are flipped, and some are not"


def moves_masks_with_the_image(library, data):
    """See `generate.segmented`."""
    batches = list(module(library, data, None, num_workers=2).batches())
    inputs, masks = (torch.cat(parts) for parts in zip(*batches, strict=True))
    assert (inputs.shape, masks.shape, masks.dtype) == ((24, 3, 256, 256), (24, 256, 256), torch.int64)
    painted = (inputs[:, 0] > 0.1) + 2 * (inputs[:, 1] > 0.2)
    assert (painted == masks).float().mean(dim=(1, 2)).min() > 0.98
    assert len(set(masks[:, :, :128].amax(dim=(1, 2)).tolist())) == 2, "some are flipped, and some are not"


def reads_packed_images(library, data, in_place):
    """See `generate.tar_shards`: each picture follows from its number, and so does its label."""
    torch.set_num_threads(1)
    datamodule = module(library, data, "eval")
    assert (datamodule.converted("train") is None) == in_place
    sources = [generate.encoded(generate.picture(index, (120 + index % 9, 100))) for index in range(101)]
    expected = torch.stack([reference(io.BytesIO(source))[:, ::8, ::8] for source in sources]).flatten(1)
    orders = []
    for _ in range(2):
        inputs, labels = (torch.cat(parts) for parts in zip(*datamodule.batches(), strict=True))
        distances, numbers = torch.cdist(inputs[:, :, ::8, ::8].flatten(1), expected, p=1).min(1)
        assert sorted(numbers.tolist()) == list(range(101)) and distances.max() / expected.shape[1] < 0.1
        assert torch.equal(labels, 4 * numbers // 101)
        orders.append(numbers.tolist())
    assert orders[0] != orders[1]


def obeys_lightning_as_a_dataloader_does(library, data):
    def plain(split=""):
        return lightning_contract.Plain(os.path.join(data, split))

    def ours(split=""):
        return module(library, os.path.join(data, split), "eval", seed=None, batch_size=4, num_workers=2)

    expected, found = lightning_contract.observe(plain), lightning_contract.observe(ours)
    if not LIBRARIES[library].repeatable:
        del expected["the same seed gives the same order"], found["the same seed gives the same order"]
    assert found == expected, {name: (found[name], expected[name]) for name in found if found[name] != expected[name]}

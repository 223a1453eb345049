"""A plain script for each library, in its own idiom, with nothing of the suite's adapters.

Each reads the files that the suite converted, and ends at the same finish line:
normalised float32 NCHW. Those that transform in Python use torchvision's stock Pillow recipe.
"""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info
from torchvision import datasets as folders
from torchvision import transforms
from torchvision.io import decode_image
from torchvision.transforms import v2

from harness import Epoch

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]) * 255, torch.tensor([0.229, 0.224, 0.225]) * 255
BATCH = 64
RECIPE = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN / 255, STD / 255),
    ]
)


def sample(data: bytes, target: Any) -> tuple[torch.Tensor, int]:
    return RECIPE(Image.open(io.BytesIO(data)).convert("RGB")), int(target)


def from_row(row: Any) -> tuple[torch.Tensor, int]:
    return sample(row["data"], row["target"])


def from_tuple(row: Any) -> tuple[torch.Tensor, int]:
    return sample(row[1], row[2])


def dataloader(dataset: Any, workers: int, **options: Any) -> Epoch:
    loader = DataLoader(dataset, num_workers=workers, persistent_workers=workers > 0, **{"batch_size": BATCH} | options)
    return lambda: loader


def plain_torch(folder: str, workers: int, **options: Any) -> Epoch:
    return dataloader(folders.ImageFolder(folder, RECIPE), workers, shuffle=True, **options)


def users_loader(folder: str, workers: int, randaugment: bool, persistent: bool = False) -> DataLoader:
    start = [transforms.RandomResizedCrop(192, scale=(0.2, 1)), transforms.RandomHorizontalFlip()]
    end = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
    recipe = transforms.Compose([*start, *([transforms.RandAugment()] if randaugment else []), *end])
    dataset = folders.ImageFolder(folder, recipe)
    return DataLoader(dataset, BATCH, shuffle=True, num_workers=workers, persistent_workers=persistent)


def plain_own(folder: str, workers: int, randaugment: bool) -> Epoch:
    loader = users_loader(folder, workers, randaugment, persistent=True)
    return lambda: loader


def plain_uint8(folder: str, workers: int) -> Epoch:
    """The most that plain PyTorch gives: torchvision's decoder, and uint8 until the batch."""
    recipe = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
    dataset = folders.ImageFolder(folder, recipe, loader=lambda file: decode_image(file, "RGB"))
    epoch = dataloader(dataset, workers, shuffle=True)
    torch.set_num_threads(1)  # PyTorch's threads would spin on the cores that the workers need
    mean, scale = MEAN.view(3, 1, 1), 1 / STD.view(3, 1, 1)
    return lambda: ((x.float().sub_(mean).mul_(scale), y) for x, y in epoch())


def plain_deeplake(folder: str, workers: int) -> Epoch:
    from suite.system import offline

    offline.refuse_web_requests(from_python=True)
    import deeplake

    return dataloader(deeplake.open_read_only(folder).pytorch(transform=from_row), workers, shuffle=True)


def plain_webdataset(folder: str, workers: int) -> Epoch:
    import webdataset as wds

    shards = wds.WebDataset(sorted(map(str, Path(folder).glob("*.tar"))), shardshuffle=100).shuffle(500)
    batches = shards.map(lambda row: sample(row["image"], row["cls"])).batched(BATCH, collation_fn=default_collate)
    loader = wds.WebLoader(batches, batch_size=None, num_workers=workers, persistent_workers=True)
    return lambda: loader


def plain_torchdata(folder: str, workers: int) -> Epoch:
    from torchdata import nodes

    dataset = folders.ImageFolder(folder, RECIPE)
    node = nodes.Batcher(nodes.SamplerWrapper(torch.utils.data.RandomSampler(dataset)), BATCH, drop_last=False)
    torch.set_num_threads(1)
    loader = nodes.Loader(nodes.ParallelMapper(node, lambda ids: default_collate([dataset[id] for id in ids]), workers))
    return lambda: loader


def plain_spdl(folder: str, workers: int) -> Epoch:
    from spdl.pipeline import PipelineBuilder

    dataset = folders.ImageFolder(folder, RECIPE)
    torch.set_num_threads(1)

    def epoch() -> Iterator[Any]:
        builder = PipelineBuilder().add_source(torch.randperm(len(dataset)).tolist())
        builder = builder.pipe(dataset.__getitem__, concurrency=workers).aggregate(BATCH).pipe(default_collate)
        pipeline = builder.add_sink(2).build(num_threads=workers)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch


def plain_huggingface(folder: str, workers: int) -> Epoch:
    import datasets

    def transform(rows: dict[str, Any]) -> dict[str, Any]:
        return {"pair": list(map(sample, rows["data"], rows["target"]))}

    dataset = datasets.Dataset.from_file(f"{folder}/data.arrow").with_transform(transform)
    return dataloader(
        dataset, workers, shuffle=True, collate_fn=lambda rows: default_collate([row["pair"] for row in rows])
    )


def plain_litdata(folder: str, workers: int) -> Epoch:
    from litdata import StreamingDataLoader, StreamingDataset

    dataset = StreamingDataset(folder, shuffle=True, transform=from_tuple)
    loader = StreamingDataLoader(dataset, batch_size=BATCH, num_workers=workers, persistent_workers=True)
    return lambda: loader


def plain_mosaic(folder: str, workers: int) -> Epoch:
    from streaming import StreamingDataset

    class Images(StreamingDataset):
        def __getitem__(self, index: int) -> Any:
            return from_row(super().__getitem__(index))

    return dataloader(Images(local=folder, shuffle=True, batch_size=BATCH, num_canonical_nodes=1), workers)


def plain_squirrel(folder: str, workers: int) -> Epoch:
    from squirrel.driver import MessagepackDriver

    class Images(IterableDataset):
        def __iter__(self) -> Iterator[Any]:
            driver = MessagepackDriver(folder)
            keys = sorted(driver.keys())[get_worker_info().id :: workers]
            rows = driver.get_iter(keys_iterable=keys, max_workers=1, shuffle_key_buffer=100, shuffle_item_buffer=500)
            return iter(rows.map(from_tuple))

    return dataloader(Images(), workers)


def plain_hub(folder: str, workers: int) -> Epoch:
    from suite.system import offline

    offline.refuse_web_requests(from_python=True)
    import hub

    def transform(row: Any) -> tuple[Any, Any]:
        image, label = sample(row["data"].tobytes(), json.loads(np.asarray(row["key"]).tobytes())[1])
        return image, np.array([label])

    loader = hub.load(folder, read_only=True, verbose=False).pytorch(
        transform=transform, batch_size=BATCH, num_workers=workers, shuffle=True, buffer_size=64, return_index=False
    )
    return lambda: loader


def plain_dali(folder: str, workers: int, prefetch: int = 2) -> Epoch:
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

    @pipeline_def(batch_size=BATCH, num_threads=workers, device_id=None, prefetch_queue_depth=prefetch)
    def pipeline() -> Any:
        encoded, labels = fn.readers.file(file_root=folder, random_shuffle=True, pad_last_batch=True, name="reader")
        image = fn.resize(fn.decoders.image_random_crop(encoded, random_area=(0.08, 1.0)), size=(224, 224))
        normalise = {"mean": MEAN.tolist(), "std": STD.tolist(), "dtype": types.FLOAT}
        return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), **normalise), labels

    loader = DALIGenericIterator(
        pipeline(), ["x", "y"], reader_name="reader", last_batch_policy=LastBatchPolicy.PARTIAL, auto_reset=True
    )
    return lambda: ((batch["x"], batch["y"]) for (batch,) in loader)


def plain_ffcv(folder: str, workers: int, prefetch: int = 2) -> Epoch:
    """It normalises with its own compiled operator, in its own threads, and delivers channels last."""
    import ffcv
    from ffcv.fields import RGBImageField, decoders
    from ffcv.transforms import NormalizeImage, RandomHorizontalFlip, ToTensor, ToTorchImage

    image = [decoders.RandomResizedCropRGBImageDecoder((224, 224)), RandomHorizontalFlip()]
    image += [NormalizeImage(MEAN.numpy(), STD.numpy(), np.float32), ToTensor(), ToTorchImage()]
    loader = ffcv.Loader(
        f"{folder}/data.beton",
        BATCH,
        workers,
        order=ffcv.loader.OrderOption.RANDOM,
        batches_ahead=prefetch,
        drop_last=False,
        custom_fields={"image": RGBImageField},
        pipelines={"image": image, "target": [decoders.IntDecoder(), ToTensor()], "id": None},
    )
    torch.set_num_threads(1)  # PyTorch's threads would spin on the cores that FFCV's need
    return lambda: loader

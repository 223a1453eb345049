"""Unpacks CIFAR-10's Python or binary batches, once, into class folders of lossless PNGs."""

import io
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from suite.images.dataset.listing import Listing
from suite.images.layouts import folders
from suite.images.layouts.root import Root
from suite.system import cache, files, progress
from suite.values.errors import InputError

NAME = "cifar10"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_FOLDERS = ("cifar-10-batches-py", "cifar-10-batches-bin")
_SPLITS = {f"data_batch_{number}": "train" for number in range(1, 6)} | {"test_batch": "val"}
_IMAGE_BYTES = 3 * 32 * 32


def download() -> str:
    def fetch(folder: Path) -> None:
        progress.report("Downloading CIFAR-10 through torchvision", 0, 1)
        script = "import sys, torchvision; torchvision.datasets.CIFAR10(sys.argv[1], download=True)"
        done = subprocess.run([sys.executable, "-P", "-c", script, folder], capture_output=True, text=True)
        if done.returncode:
            raise InputError(
                f"Could not download CIFAR-10 ({done.stderr.strip().splitlines()[-1]}). "
                "Give --data a folder that holds its Python or binary batches."
            )

    return str(cache.entry("generated", "cifar10-download", NAME, fetch, about=NAME))


def recognises(root: Root) -> bool:
    return bool(_batch_files(root))


def read(root: Root) -> dict[str, Listing]:
    batches = _batch_files(root)
    root.account_for(batch.path for batch in batches)
    key = [(batch.path, *files.version(batch)) for batch in batches]
    unpacked = cache.entry("generated", NAME, key, partial(_write, batches), about=batches[0].path)
    return folders.read(Root(str(unpacked)))


def _batch_files(root: Root) -> list[files.Entry]:
    inner = next((path for name, path in root.folders.items() if name in _FOLDERS), None)
    entries = root.listed(inner) if inner else root.entries
    return [entry for entry in entries if entry.name.removesuffix(".bin") in _SPLITS]


def _write(batches: list[files.Entry], folder: Path) -> None:
    if all(batch.name.startswith("test") for batch in batches):
        raise InputError(f"There is no data_batch_1 beside {batches[0].path}. Unpack the whole of CIFAR-10 there.")
    for batch in batches:
        name = batch.name.removesuffix(".bin")
        labels, pixels = _read(batch.path)
        for index in progress.track(range(len(labels)), f"Unpacking {name}", len(labels)):
            file = folder / _SPLITS[name] / CLASSES[labels[index]] / f"{name}_{index:05}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[index]).save(file, compress_level=1)


def _read(path: str) -> tuple[np.ndarray, np.ndarray]:
    content = files.read(path)
    try:
        if path.endswith(".bin"):
            rows = np.frombuffer(content, np.uint8).reshape(-1, 1 + _IMAGE_BYTES)
            labels, pixels = rows[:, 0], rows[:, 1:]
        else:
            loaded = _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
            fields = {key.decode() if isinstance(key, bytes) else key: value for key, value in loaded.items()}
            labels, pixels = np.array(fields["labels"], int), np.asarray(fields["data"], np.uint8)
        if labels.min() < 0 or labels.max() >= len(CLASSES):
            raise ValueError("its labels are not 0 to 9")
        return labels, pixels.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1)
    except Exception as error:  # a damaged pickle raises all kinds
        raise InputError(f"{path} is not a CIFAR-10 batch ({error}). Download it again.") from None


class _ArraysOnly(pickle.Unpickler):
    """This loads only NumPy arrays, because a pickle can run any code that it names."""

    def find_class(self, module: str, name: str) -> object:
        numpys = module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if not numpys and (module, name) != ("_codecs", "encode"):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)

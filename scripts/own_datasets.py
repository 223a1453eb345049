"""Five Datasets as users write them, for bench_speed.py. Each is costly and fixed at first, and random after that."""

import os
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas
import torch
from PIL import Image
from scipy import signal
from scipy.io import wavfile
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from suite.system import cache

import harness

_DISTINCT_FILES = 32  # the others are hard links to these
_NORMALISED = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]


def _generated(name: str, count: int, suffix: str, write: Callable[[Path, np.random.Generator], None]) -> list[Path]:
    def build(folder: Path) -> None:
        for number in range(count):
            file = folder / f"{number}{suffix}"
            if number < _DISTINCT_FILES:
                write(file, np.random.default_rng(number))
            else:
                os.link(folder / f"{number % _DISTINCT_FILES}{suffix}", file)

    return sorted(cache.entry("generated", name, count, build).glob(f"*{suffix}"))


class Photographs(Dataset):
    def __init__(self, transform: transforms.Compose) -> None:
        paths = sorted(map(str, Path(harness.photographs(2048)).glob("*/*")))
        self.table, self.transform = pandas.DataFrame({"path": paths, "label": 1}), transform

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        row = self.table.iloc[index]
        image = Image.open(row.path).convert("RGB")
        return self.transform(image), int(row.label)


class Speech(Dataset):
    def __init__(self) -> None:
        def write(file: Path, generator: np.random.Generator) -> None:
            wavfile.write(file, 44_100, (generator.normal(size=44_100 * 8) * 3000).astype("int16"))

        self.paths = _generated("speech", 1536, ".wav", write)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        _, wave = wavfile.read(self.paths[index])
        wave = torch.from_numpy(signal.resample_poly(wave / 32_768, 160, 441)).float()
        spectrum = torch.stft(wave, 400, 160, window=torch.hann_window(400), return_complex=True).abs().log1p()
        band = random.randrange(180)
        spectrum[band : band + 20] = 0
        start = random.randrange(spectrum.shape[1] - 200)
        return spectrum[:, start : start + 200].clone(), index


class Volumes(Dataset):
    def __init__(self) -> None:
        def write(file: Path, generator: np.random.Generator) -> None:
            np.savez_compressed(file, scan=generator.integers(0, 900, (96, 128, 128), dtype="int16"))

        self.paths = _generated("volumes", 320, ".npz", write)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        scan = np.load(self.paths[index])["scan"].astype("float32")
        scan = (scan - scan.mean()) / scan.std()
        z, y, x = np.random.randint(0, 64, 3)
        return scan[z : z + 32, y : y + 32, x : x + 32].copy(), index


class WideTable(Dataset):
    def __init__(self) -> None:
        self.columns = [f"c{number}" for number in range(168)]
        self.table = pandas.DataFrame(np.random.default_rng(0).random((20_000, 168)), columns=self.columns)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        row = self.table.iloc[index]
        values = torch.tensor([row[column] for column in self.columns])
        return values * (torch.rand(168) > 0.25), index


def _cropped() -> Dataset:
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    return Photographs(transforms.Compose([*steps, *_NORMALISED]))


def _resized() -> Dataset:
    steps = [transforms.Resize((128, 128)), transforms.RandomCrop(112)]
    return Photographs(transforms.Compose([*steps, *_NORMALISED]))


# With the batch size of each.
DATASETS: dict[str, tuple[Callable[[], Dataset], int]] = {
    "csv": (_cropped, 32),
    "resized": (_resized, 32),
    "audio": (Speech, 32),
    "volumes": (Volumes, 8),
    "table": (WideTable, 128),
}


def loader(name: str, workers: int) -> DataLoader:
    make, batch_size = DATASETS[name]
    return DataLoader(make(), batch_size, shuffle=True, num_workers=workers)


def epochs(name: str, workers: int, batch_size: int) -> harness.Epoch:
    """As good as plain PyTorch gets, with workers that stay."""
    plain = DataLoader(DATASETS[name][0](), batch_size, shuffle=True, num_workers=workers, persistent_workers=True)
    return lambda: plain

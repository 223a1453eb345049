"""Datasets as users write them, for bench_speed.py. Each is costly and fixed at first, and random after that.

No two files are equal, as the cache would store those once. A plain epoch of each takes over 5 seconds on 2 cores.
"""

import os
import random
import subprocess
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas
import torch
from PIL import Image
from scipy.io import wavfile
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from suite.system import cache

import harness

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # it would ask PyPI on import


def _generated(name: str, count: int, suffix: str, write: Callable[[Path, int], None]) -> list[str]:
    def build(folder: Path) -> None:
        for number in range(count):
            write(folder / f"{number}{suffix}", number)

    return sorted(map(str, cache.entry("generated", f"distinct-{name}", count, build).glob(f"*{suffix}")))


def _photographs(count: int) -> list[str]:
    def write(file: Path, number: int) -> None:
        file.write_bytes(originals[number % len(originals)].read_bytes() + str(number).encode())  # after the image

    originals = sorted((harness.real_data() / "photos").glob("*/*"))
    return _generated("photographs", count, ".jpg", write)


class Files(Dataset):
    paths: list[str]

    def __len__(self) -> int:
        return len(self.paths)


class Listed(Files):
    def __init__(self) -> None:
        self.paths = _photographs(3072)
        self.table = pandas.DataFrame({"path": self.paths, "label": 1})
        steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        self.transform = transforms.Compose([*steps, transforms.Normalize([0.5] * 3, [0.25] * 3)])

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        row = self.table.iloc[index]
        image = Image.open(row.path).convert("RGB")
        return self.transform(image), int(row.label)


class Augmented(Files):
    def __init__(self) -> None:
        import albumentations as steps
        import cv2
        from albumentations.pytorch import ToTensorV2

        self.paths, self.cv2 = _photographs(3072), cv2
        crop = steps.RandomResizedCrop((224, 224))
        self.transform = steps.Compose([crop, steps.HorizontalFlip(), steps.Normalize(), ToTensorV2()])

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = self.cv2.cvtColor(self.cv2.imread(self.paths[index]), self.cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], index


class Speech(Files):
    def __init__(self) -> None:
        import librosa

        def write(file: Path, number: int) -> None:
            wavfile.write(file, 44_100, np.random.default_rng(number).integers(-3000, 3000, 44_100 * 8, "int16"))

        self.paths, self.librosa = _generated("speech", 1024, ".wav", write), librosa

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        wave, rate = self.librosa.load(self.paths[index], sr=16_000)
        spectrum = self.librosa.feature.melspectrogram(y=wave, sr=rate)
        band, start = random.randrange(108), random.randrange(spectrum.shape[1] - 100)
        spectrum[band : band + 20] = 0
        return spectrum[:, start : start + 100].copy(), index


class Volumes(Files):
    def __init__(self) -> None:
        def write(file: Path, number: int) -> None:
            if number:
                file.write_bytes(file.with_stem("0").read_bytes())
            else:
                np.savez_compressed(file, scan=np.random.default_rng(0).integers(0, 900, (96, 128, 128), "int16"))
            with zipfile.ZipFile(file, "a") as archive:
                archive.comment = str(number).encode()

        self.paths = _generated("volumes", 512, ".npz", write)

    def load(self, index: int) -> np.ndarray:
        scan = np.load(self.paths[index])["scan"].astype("float32")
        return (scan - scan.mean()) / scan.std()

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        z, y, x = np.random.randint(0, 64, 3)
        return self.load(index)[z : z + 32, y : y + 32, x : x + 32].copy(), index


class Clips(Files):
    """Eight evenly spaced frames of four seconds of H.264."""

    def __init__(self) -> None:
        from torchcodec.decoders import VideoDecoder

        def write(file: Path, number: int) -> None:
            if number:
                file.write_bytes(file.with_stem("0").read_bytes() + b"\0\0\0\x0cfree" + number.to_bytes(4))
            else:
                source = ["-f", "lavfi", "-i", "testsrc2=size=320x240:rate=30:duration=4,noise=alls=12:allf=t"]
                subprocess.run(["ffmpeg", "-v", "error", *source, "-pix_fmt", "yuv420p", file], check=True)

        self.paths, self.decoder = _generated("clips", 128, ".mp4", write), VideoDecoder

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        decoder = self.decoder(self.paths[index])
        frames = decoder.get_frames_at(list(range(0, len(decoder), len(decoder) // 8))).data
        top, left = random.randrange(128), random.randrange(208)
        return frames[..., top : top + 112, left : left + 112] / 255, index


# With the batch size of each.
DATASETS: dict[str, tuple[Callable[[], Dataset], int]] = {
    "csv": (Listed, 32),
    "opencv": (Augmented, 32),
    "audio": (Speech, 32),
    "volumes": (Volumes, 8),
    "video": (Clips, 8),
}


def loader(name: str, workers: int, persistent: bool = False) -> DataLoader:
    make, batch_size = DATASETS[name]
    return DataLoader(make(), batch_size, shuffle=True, num_workers=workers, persistent_workers=persistent)


def epochs(name: str, workers: int) -> harness.Epoch:
    """As good as plain PyTorch gets, with workers that stay."""
    plain = loader(name, workers, persistent=True)
    return lambda: plain

"""Generates the files that the frameworks' scripts train on. No two are alike, since the cache goes by content."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = 4


def _places(folder: Path, count: int, suffix: str) -> Iterator[tuple[Path, np.random.Generator]]:
    for number in range(count):
        file = folder / str(number % CLASSES) / f"{number}{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        yield file, np.random.default_rng(number)


def _picture(width: int, height: int, draws: np.random.Generator) -> Image.Image:
    """Makes colours with grain, which take about as many bytes for each pixel as a photograph does."""
    colours = Image.fromarray(draws.integers(32, 224, (height // 16, width // 16, 3), np.uint8))
    grain = draws.integers(0, 20, (height, width, 1), np.uint8)
    return Image.fromarray(np.asarray(colours.resize((width, height), Image.Resampling.BILINEAR)) + grain)


def photographs(folder: Path, count: int) -> None:
    for file, draws in _places(folder / "train", count, ".jpg"):
        _picture(640, 480, draws).save(file, quality=90)


def scenes(folder: Path, count: int) -> None:
    """Writes images of 1280 × 720 with three boxes each, in the YOLO layout."""
    width, height = 1280, 720
    for number in range(count + count // 20):
        split, draws, lines = "train" if number < count else "val", np.random.default_rng(number), []
        image = _picture(width, height, draws)
        for label in draws.integers(CLASSES, size=3):
            (x, y), (across, down) = draws.uniform(0.2, 0.8, 2), draws.uniform(0.1, 0.2, 2)
            corners = [(x - across) * width, (y - down) * height, (x + across) * width, (y + down) * height]
            ImageDraw.Draw(image).rectangle(corners, outline=("red", "green", "blue", "white")[label], width=20)
            lines.append(f"{label} {x:.4f} {y:.4f} {2 * across:.4f} {2 * down:.4f}\n")
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        image.save(folder / "images" / split / f"{number}.jpg", quality=90)
        (folder / "labels" / split / f"{number}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [red, green, blue, white]\n")


def recordings(folder: Path, count: int) -> None:
    """Writes five seconds of a tone in noise, as FLAC at 44.1 kHz."""
    import soundfile

    times = np.arange(5 * 44_100) / 44_100
    for file, draws in _places(folder / "train", count, ".flac"):
        tone = 0.3 * np.sin(2 * np.pi * 220 * (1 + int(file.parent.name)) * times)
        soundfile.write(file, tone + draws.normal(0, 0.02, len(times)), 44_100)


def scans(folder: Path, count: int) -> None:
    """Writes volumes of 128 × 128 × 64 with a bright block, and its mask."""
    import nibabel

    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        draws, mask = np.random.default_rng(number), np.zeros((128, 128, 64), np.uint8)
        x, y, z = draws.integers(8, 40, 3)
        mask[x : x + 40, y : y + 40, z : z + 16] = 1
        volume = draws.integers(0, 64, mask.shape, np.int16) + 128 * mask
        for name, voxels in (("image", volume), ("label", mask)):
            nibabel.save(nibabel.Nifti1Image(voxels, np.diag([0.8, 0.8, 1.5, 1])), folder / f"{number}-{name}.nii.gz")


def videos(folder: Path, count: int) -> None:
    """Writes two seconds of a pan over a picture, as H.264 at 320 × 240."""
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "320x240", "-r", "24", "-i", "-"]
    for file, draws in _places(folder, count, ".mp4"):
        picture = np.asarray(_picture(416, 240, draws))
        frames = b"".join(picture[:, left : left + 320].tobytes() for left in range(0, 96, 2))
        encoding = ["-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p"]
        subprocess.run(["ffmpeg", "-loglevel", "error", "-y", *raw, *encoding, file], input=frames, check=True)

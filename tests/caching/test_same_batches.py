"""Whatever a Dataset does with its calls, and whatever changes between epochs, the batches are plain PyTorch's.

For a long run, set SUITE_EXAMPLES to 20.
"""

import io
import os
import random
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image
from scipy import signal
from scipy.signal import resample_poly
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import suite
from suite.caching import keys, results, store
from suite.system import cache

from remembered_calls import Tally, described, seed, write

EXAMPLES = int(os.environ.get("SUITE_EXAMPLES", 3))
SAMPLES = 6


def painted(data, index, values):
    image = Image.open(data.file(index, "png"))
    image.paste((random.randrange(256),) * 3, (0, 0, 4, 4))
    return values + np.asarray(image).ravel()[:64]


def composed(data, index, values):
    image = Image.open(data.file(index, "png")).convert("RGB")
    if index % 2:
        image.putpixel((20, 20), (random.randrange(256),) * 3)
    return values + data.transform(image).numpy().ravel()[:64]


def unzipped(data, index, values):
    scan = np.load(data.file(index, "npz"))["scan"]
    scan //= 2
    return values + scan.ravel()[:64]


def transformed(data, index, values):
    spectrum = torch.stft(torch.from_numpy(values), 16, data.rate, window=data.window, return_complex=True)
    return np.resize(spectrum.mul_(2).abs().log1p().numpy(), 64).astype(float)


def counted(data, index, values):
    data.reads += 1
    return values + data.reads


def doubled_in_place(data, index, values):
    data.table[index] *= 2
    return values


def resampled_in_place(data, index, values):
    """With a ratio of 1, a library may return its very input."""
    same = signal.resample(data.table[index], 64)
    same += 1
    return values + same


STEPS = [
    *(painted, composed, unzipped, transformed, counted, doubled_in_place, resampled_in_place),
    lambda data, index, values: values + np.asarray(Image.open(io.BytesIO(data.file(index, "png").read_bytes()))).sum(),
    lambda data, index, values: values + np.asarray(Image.open(data.file(random.randrange(SAMPLES), "png"))).sum(),
    lambda data, index, values: np.resize(resample_poly(values, data.rate, 3), 64),
    lambda data, index, values: values + np.resize(data.resample(data.table[index], 2, data.rate), 64),
    lambda data, index, values: np.roll(values, np.random.randint(64)),
    lambda data, index, values: values + torch.rand(1).item() * (index == 4),
    lambda data, index, values: data.kept(values, data.rate),
    lambda data, index, values: values + data.kept_in_place(values),
]


class Drawn(Dataset):
    def __init__(self, folder, steps):
        self.folder, self.steps, self.resample = folder, steps, signal.resample_poly
        self.rate, self.reads, self.window = 4, 0, torch.hann_window(16, dtype=torch.float64)
        self.table = np.random.default_rng(0).random((SAMPLES, 64))
        self.transform = transforms.Compose([transforms.Resize(12), transforms.RandomCrop(8), transforms.ToTensor()])

    def __len__(self):
        return SAMPLES

    def file(self, index, suffix):
        return self.folder / f"{index}.{suffix}"

    def kept(self, values, rate):
        return np.cumsum(values)[::-1] / rate

    def kept_in_place(self, values):
        values[0] += 1
        return values.sum()

    def __getitem__(self, index):
        values = np.arange(64.0) + index
        for step in self.steps:
            values = step(self, index, values)
        return values.copy()


def swap_files(data, number):
    first, second, spare = (
        data.file(number % SAMPLES, "png"),
        data.file((number + 1) % SAMPLES, "png"),
        data.folder / "_",
    )
    first.rename(spare), second.rename(first), spare.rename(second)


def damage_the_store(data, number):
    for file in sorted(cache.files(cache.folder("calls")))[number % 2 :: 2]:
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2] + b"?" * 9 * (number % 3) + content[len(content) // 2 + 9 :])


CHANGES_OUTSIDE = [
    lambda data, number: write(data.file(number % SAMPLES, "png"), 100 + number),
    lambda data, number: write(data.file(number % SAMPLES, "npz"), 100 + number),
    lambda data, number: shutil.rmtree(cache.folder("calls")),
    swap_files,
    damage_the_store,
]
CHANGES_OF_THE_DATASET = [
    lambda data, number: setattr(data, "rate", 2 + number % 3),
    lambda data, number: setattr(data.transform.transforms[0], "size", 10 + number % 4),
    lambda data, number: setattr(data, "resample", lambda values, up, down: values * down),
    lambda data, number: data.table[number % SAMPLES].fill(number),
    lambda data, number: data.window.mul_(0.9),
]
changes = st.lists(st.tuples(st.sampled_from(CHANGES_OUTSIDE + CHANGES_OF_THE_DATASET), st.integers(0, 11)), max_size=2)


@settings(max_examples=20 * EXAMPLES, deadline=None)
@given(
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=4),
    st.lists(changes, min_size=2, max_size=4),
    st.sampled_from([0] * 9 + [2]),
)
@example(STEPS, [[(change, 1)] for change in CHANGES_OUTSIDE + CHANGES_OF_THE_DATASET], 0)
def test_the_batches_are_those_of_plain_pytorch(steps, between_epochs, workers):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUITE_CACHE_DIR", f"{name}/cache")
        folder, tally = Path(name), Tally(patch)
        for index in range(SAMPLES):
            write(folder / f"{index}.png", index), write(folder / f"{index}.npz", index)
        plain, theirs = (DataLoader(Drawn(folder, steps), 2, shuffle=True, num_workers=workers) for _ in range(2))
        tuned = suite.datamodule(theirs, cache=True, keep="Drawn.kept,Drawn.kept_in_place").train_dataloader()
        for epoch, changes_now in enumerate([[], [], *between_epochs]):
            for change, number in changes_now:
                for dataset in [plain.dataset, theirs.dataset][: 1 + (change in CHANGES_OF_THE_DATASET)]:
                    change(dataset, number)
            seed(epoch)
            expected = described([*plain, random.random(), torch.rand(1)])
            seed(epoch)
            assert described([*tuned, random.random(), torch.rand(1)]) == expected
        assert tally["hits"] or workers or not {painted, composed, unzipped} & set(steps)


@st.composite
def views(draw):
    whole = draw(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=4)))
    view = whole.transpose(draw(st.permutations(range(whole.ndim))))[
        (*map(draw, map(st.slices, [4] * whole.ndim)), ...)
    ]
    if draw(st.booleans()) and view.dtype.kind in "bif" and view.dtype.isnative and min(view.strides, default=0) >= 0:
        return torch.from_numpy(view)
    view.flags.writeable = draw(st.booleans())
    return view


@settings(max_examples=300, deadline=None)
@given(views(), views())
def test_any_array_comes_back_with_its_layout_and_has_a_key_of_its_own(tmp_path_factory, first, second):
    if keys.digest(first) == keys.digest(second):
        assert described(first) == described(second)
    if pieces := results.pack({"both": (first, second)}):
        (stored := store.Store()).put(b"a key", b"an owner", pieces)
        assert described(stored.get(b"a key", results.unpack)) == described({"both": (first, second)})
    else:  # only a view with wide gaps may be refused
        assert not all(np.asarray(view).flags.forc for view in (first, second))

"""The fast paths for the user's own pipeline give what that pipeline gives."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ks_2samp
from torch.utils.data import DataLoader, Subset, TensorDataset, WeightedRandomSampler
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode, v2

import suite
from suite.catalog.libraries import LIBRARIES
from suite.images import pixel_check
from suite.system import draws
from suite.transforms import compose, fusion
from suite.transforms import reference as image_files
from suite.transforms.decoders import Decoding, TensorTransform
from suite.trial import comparison
from suite.user_loader.tuning import Tuning

import generate
from helpers import study

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)
BICUBIC = InterpolationMode.BICUBIC
ENDINGS = {
    v1: [v1.ToTensor(), v1.Normalize(MEAN, STD)],
    v2: [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)],
}
STARTS = {
    "random resized crop": lambda t: [t.RandomResizedCrop(48), t.RandomHorizontalFlip()],
    "with its own ranges": lambda t: [t.RandomResizedCrop((40, 56), (0.5, 0.9), (0.5, 1.0), BICUBIC)],
    "resize and centre crop": lambda t: [t.Resize(64), t.CenterCrop(48), t.RandomHorizontalFlip(0.2)],
    "resize and random crop": lambda t: [t.Resize(64, BICUBIC), t.RandomCrop((40, 48))],
    "resize to a shape": lambda t: [t.Resize((40, 56)), t.RandomHorizontalFlip()],
    "nested": lambda t: [t.Compose([t.RandomResizedCrop(48), t.RandomHorizontalFlip()])],
}
PIPELINES = [
    *(
        pytest.param(package.Compose([*start(package), *ending]), id=f"{name}, {package.__name__}")
        for name, start in STARTS.items()
        for package, ending in ENDINGS.items()
    ),
    pytest.param(v2.Compose([v2.ToImage(), v2.RandomResizedCrop(48), *ENDINGS[v2][1:]]), id="on tensors"),
]


def fast(transform):
    return TensorTransform(compose.recognise(transform), Decoding("turbojpeg", as_float=True, downscales=True))


@pytest.mark.parametrize("transform", PIPELINES)
def test_crops_are_distributed_alike(tmp_path, transform):
    data = next(generate.gradients(tmp_path, 1).rglob("*.jpg")).read_bytes()
    image, ours = image_files.decode(data), fast(transform)
    torch.manual_seed(0)
    draws.seed(0)

    def corners(crop):
        """Red is x and green is y."""
        return (torch.stack([crop[0, 9, 2], crop[0, 9, -3], crop[1, 2, 9], crop[1, -3, 9]]) * 0.2).numpy()

    theirs = np.array([corners(transform(image)) for _ in range(400)])
    own = np.array([corners(ours(data)) for _ in range(400)])
    for one, other in zip(own.T, theirs.T, strict=True):
        # A fixed crop's corner may be a level off, which would part two point masses altogether.
        blur = np.random.default_rng(0).normal(0, 0.03, 400)
        assert ks_2samp(one + blur, other + blur).statistic < 0.14


@pytest.mark.parametrize("transform", PIPELINES)
@pytest.mark.parametrize("between", [[], [v2.RandAugment()], [v1.ColorJitter(0.3, 0.3), lambda image: image]])
def test_pixels_are_within_the_audits_tolerance(transform, between):
    closing = 2 if isinstance(transform, v1.Compose) or len(transform.transforms) == 4 else 3
    steps = transform.transforms
    transform = pixel_check.without_chance(v1.Compose([*steps[:-closing], *between, *steps[-closing:]]), seed=4)
    for seed, size in enumerate([(500, 375), (90, 130)]):
        data = generate.encoded(generate.picture(seed, size))
        error = comparison.error(fast(transform)(data), transform(image_files.decode(data)), STD)
        assert error <= comparison.TOLERANCE


class Mine(v1.RandomResizedCrop):
    pass


@pytest.mark.parametrize(
    ("steps", "obstacle"),
    [
        ([Mine(8)], "starts with Mine"),
        ([v1.RandomRotation(5), v1.RandomResizedCrop(8)], "starts with RandomRotation"),
        ([v1.Resize(8, InterpolationMode.NEAREST), v1.CenterCrop(8)], "nearest interpolation"),
        ([v1.Resize(8), v1.RandomCrop(8, padding=2)], "unpadded RandomCrop"),
    ],
)
def test_what_stands_in_the_way_is_named(steps, obstacle):
    with pytest.raises(compose.Obstacle, match=obstacle):
        compose.recognise(v1.Compose([*steps, v1.ToTensor()]))


def folder_loader(images, dataset_class=ImageFolder, **options):
    dataset = dataset_class(images / "train", v1.Compose([v1.Resize(40), v1.CenterCrop(32), *ENDINGS[v1]]))
    return DataLoader(Subset(dataset, range(0, 240, 5)), 7, **options)


@pytest.mark.parametrize("settings", [{"decoder": "turbojpeg", "normalize": "batch"}, {"storage": "decoded"}])
@pytest.mark.parametrize("sampling", [{"shuffle": True}, {"sampler": WeightedRandomSampler(range(1, 49), 30)}])
def test_an_image_folder_keeps_its_order_and_its_batches(images, settings, sampling):
    theirs = folder_loader(images, drop_last=True, **sampling)
    tuned = suite.datamodule(theirs, num_workers=2, **settings).train_dataloader()
    assert type(tuned) is DataLoader and tuned.dataset is theirs.dataset
    epochs = []
    for loader in (theirs, tuned):
        torch.manual_seed(0)
        epochs.append([*loader, *loader])
    for expected, batch in zip(*epochs, strict=True):
        assert type(batch) is type(expected) and torch.equal(batch[1], expected[1])
        assert max(comparison.error(*pair, STD) for pair in zip(batch[0], expected[0], strict=True)) < 3


def test_a_transform_that_changes_between_epochs_is_followed(images):
    theirs = folder_loader(images)
    tuned = suite.datamodule(theirs, num_workers=1, storage="decoded").train_dataloader()
    assert next(iter(tuned))[0].shape[2:] == (32, 32)
    theirs.dataset.dataset.transform = v1.Compose([v1.Resize((20, 24)), v1.ToTensor()])
    assert next(iter(tuned))[0].shape[2:] == (20, 24)


def test_a_subclass_keeps_the_plain_path(images):
    class Own(ImageFolder):
        def __getitem__(self, index):
            return *super().__getitem__(index), index

    with pytest.raises(suite.InputError, match="Own is a subclass of ImageFolder"):
        suite.datamodule(folder_loader(images, Own), storage="decoded")


def test_validation_never_draws(images):
    def validation(*steps, **options):
        datamodule = suite.datamodule(images, recipe=v1.Compose([*steps, *ENDINGS[v1]]), num_workers=0, **options)
        return next(iter(datamodule.batches(split="val")))[0]

    stated = validation(v1.RandomResizedCrop(16), val_recipe=v1.Compose([v1.Resize((8, 8)), *ENDINGS[v1]]))
    assert stated.shape[-1] == 8
    central = validation(v1.Resize(18), v1.CenterCrop(16))
    assert (validation(v1.RandomResizedCrop(16), v1.RandomHorizontalFlip()) - central).abs().max() < 0.05
    with pytest.raises(suite.InputError, match="Your recipe draws at random"):
        validation(v1.RandomResizedCrop(16), v1.ColorJitter(0.3))


def tables():
    import datasets

    rows = TensorDataset(torch.rand(50, 3), torch.arange(50))
    columns = datasets.Dataset.from_dict({"x": torch.rand(50, 3).tolist(), "y": list(range(50))})
    return [rows, Subset(rows, range(49, 0, -2)), columns.with_format("torch")]


@pytest.mark.full
def test_whole_batches_are_the_same_batches():
    for dataset in tables():
        theirs, epochs = DataLoader(dataset, 8, shuffle=True), []
        for loader in (theirs, suite.datamodule(theirs, fetch="batch").train_dataloader()):
            torch.manual_seed(0)
            epochs.append(str(list(loader)))
        assert epochs[0] == epochs[1]


def test_whole_batches_are_left_out_where_they_might_differ():
    class Scaled(TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index] / self.tensors[0][index].max()

    theirs = DataLoader(Scaled(torch.rand(50, 3)), 8)
    with pytest.warns(UserWarning, match="fetch=batch needs a Dataset that does nothing but index"):
        tuned = suite.datamodule(theirs, fetch="batch").train_dataloader()
    assert str(list(tuned)) == str(list(theirs))


@pytest.mark.full
def test_a_recipe_that_resizes_late_is_audited_on_images_of_unequal_size(tmp_path):
    (tmp_path / "photos/cat").mkdir(parents=True)
    for side in range(40, 56):
        Image.linear_gradient("L").convert("RGB").resize((side, side)).save(tmp_path / f"photos/cat/{side}.jpg")
    (tmp_path / "late.py").write_text(
        "from torchvision.transforms import *\n"
        "recipe = Compose([RandomHorizontalFlip(), Resize((32, 32)), ToTensor()])\n"
    )
    options = ["--data", tmp_path / "photos", "--recipe", f"{tmp_path}/late.py:recipe", "--libraries", "torch"]
    (trial,) = study(tmp_path, "check", *options, "--batch-size", 4)["trials"]
    assert trial["status"] == "ok" and trial["metrics"]["pixel_error"] < 3


@pytest.mark.parametrize(("step", "persists"), [(v1.RandAugment(), True), (v1.Lambda(lambda image: image), False)])
def test_workers_persist_only_around_steps_in_which_a_change_would_be_seen(images, step, persists):
    folder = ImageFolder(images / "train", v1.Compose([v1.RandomResizedCrop(32), step, v1.ToTensor()]))
    tuning = Tuning(LIBRARIES["torch"], {"num_workers": 2, "persistent_workers": True, "decoder": "turbojpeg"})
    assert tuning.plan(DataLoader(folder, 8, shuffle=True)).settings["persistent_workers"] == persists


def test_a_sample_that_draws_is_never_cached():
    class RareClassIsAugmented(list):
        def __getitem__(self, index):
            return torch.rand(()) if index == 37 else torch.tensor(float(index))

    tuned = suite.datamodule(DataLoader(RareClassIsAugmented(range(100)), 100), cache=True).train_dataloader()
    assert len({float(next(iter(tuned))[37]) for _ in range(3)}) == 3


def test_a_worker_initialiser_finds_the_users_image_folder(images):
    def initialise(worker):
        torch.utils.data.get_worker_info().dataset.transform.transforms[1].fill = 255

    class Filled:
        fill = 0

        def __call__(self, image):
            return Image.new("RGB", image.size, (self.fill,) * 3)

    folder = ImageFolder(images / "train", v1.Compose([v1.Resize((8, 8)), Filled(), v1.ToTensor()]))
    theirs = DataLoader(folder, 4, num_workers=1, worker_init_fn=initialise)
    assert next(iter(suite.datamodule(theirs, decoder="turbojpeg").train_dataloader()))[0].min() == 1


def test_a_folder_of_16_bit_images_keeps_the_plain_path(tmp_path):
    (tmp_path / "scans").mkdir()
    Image.fromarray(np.full((8, 8), 200, np.uint16)).save(tmp_path / "scans" / "0.png")
    theirs = DataLoader(ImageFolder(tmp_path, v1.Compose([v1.ToTensor()])), num_workers=1)
    tuned = suite.datamodule(theirs, storage="decoded", reuse_buffers=True).train_dataloader()
    with pytest.warns(UserWarning, match="more than 8 bits"):
        assert torch.equal(next(iter(tuned))[0], next(iter(theirs))[0])


@pytest.mark.parametrize("transform", [*PIPELINES, v1.Compose([v1.RandomCrop(40, 4), *ENDINGS[v1]])])
@pytest.mark.parametrize("between", [[], [v1.ColorJitter(0.3, 0.3)]])
def test_a_fused_compose_draws_what_it_would_have_and_gives_its_type(transform, between):
    steps = compose.steps_of(transform)
    end = len(steps) - len(compose.sections_of(steps).closing)
    steps, image = [*steps[:end], *between, *steps[end:]], generate.picture(1, (130, 90))
    for seed in range(5):
        results = []
        for apply in (compose.run_steps, fusion.apply):
            torch.manual_seed(seed)
            results.append((apply(steps, image), float(torch.rand(1))))
        (expected, their_next_draw), (ours, our_next_draw) = results
        assert (type(ours), ours.shape, our_next_draw) == (type(expected), expected.shape, their_next_draw)
        resamples = compose.sections_of(steps).resize is not None
        assert (ours - expected).abs().mean() <= (0.01 if resamples else 0)


@settings(max_examples=300)
@given(
    st.sampled_from([v1, v2]),
    st.tuples(st.integers(2, 900), st.integers(2, 900)),
    st.sampled_from([(0.08, 1.0), (0.9, 1), (9.0, 9.0)]),
    st.sampled_from([(3 / 4, 4 / 3), (1, 1), (1, 2), (0.3, 0.7)]),
    st.integers(0, 999),
)
def test_a_fused_crop_draws_torchvisions_box(version, size, scale, ratio, seed):
    step, image = version.RandomResizedCrop(8, scale, ratio), torch.empty((3, size[1], size[0]), device="meta")
    torch.manual_seed(seed)
    top, left, height, width = step.get_params(image, scale, ratio)
    expected = (left, top, width, height), torch.rand(1).item()
    torch.manual_seed(seed)
    assert (fusion.Crop(step).box(*size), torch.rand(1).item()) == expected


def test_a_compose_is_fused_wherever_it_is_held_and_only_meanwhile():
    hidden, image = v2.Compose([v2.Resize((8, 8)), *ENDINGS[v2]]), generate.picture(1, (30, 20))
    before = v1.Compose.__call__, v2.Compose.forward
    assert fusion.acts_on(lambda: hidden(image))
    assert not fusion.acts_on(lambda: (hidden(image.convert("L").convert("RGB"), image), hidden(torch.rand(3, 9, 9))))
    assert (v1.Compose.__call__, v2.Compose.forward) == before


def steps_from(version):
    modes = st.sampled_from([InterpolationMode.BILINEAR, InterpolationMode.BICUBIC, InterpolationMode.NEAREST])
    any_step = st.one_of(
        st.builds(version.RandomResizedCrop, st.sampled_from([9, (8, 12)]), interpolation=modes),
        st.builds(version.RandomCrop, st.just(7), st.sampled_from([None, 2])),
        st.builds(version.CenterCrop, st.sampled_from([8, 31])),
        st.sampled_from([version.RandomHorizontalFlip(), version.Resize(10), version.ColorJitter(0.3)]),
    )
    normalize = version.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.7])
    to_floats = [[v1.ToTensor()], [version.PILToTensor(), version.ConvertImageDtype(torch.float32)]]
    closings = [*to_floats, *([*steps, normalize] for steps in to_floats)]
    return st.builds(list.__add__, st.lists(any_step, max_size=3), st.sampled_from(closings))


@settings(max_examples=200)
@given(steps_from(v1) | steps_from(v2), st.integers(0, 99))
def test_the_exact_savings_change_no_bit_and_no_draw(steps, seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (20, 27, 3), np.uint8)

    def outcome(apply, image):
        torch.manual_seed(seed)
        sample = apply(steps, image)
        return sample.tolist(), sample.stride(), type(sample), torch.rand(1).item()

    theirs = outcome(compose.run_steps, Image.fromarray(pixels))
    assert outcome(fusion.apply_exactly, Image.fromarray(pixels)) == theirs

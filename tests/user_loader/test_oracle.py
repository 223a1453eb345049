"""Any loader, any settings, any use: the tuned loader gives what its level promises, with PyTorch as the oracle.

Each knob gets more examples under --all. For a longer run still, set SUITE_EXAMPLES to their number.
"""

import os

import pytest
import torch
from hypothesis import HealthCheck, example, given, seed, settings
from hypothesis import strategies as st

import suite
from suite.catalog import knobs
from suite.catalog.libraries import LIBRARIES
from suite.user_loader import levels
from suite.user_loader.tuning import starter_of

import users_loaders
from users_loaders import ORDERS, STREAMS, USES, UsersLoader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PLAIN_EXAMPLES, ALL_EXAMPLES = 2, 6  # for each knob's value
PIXEL_TOLERANCE = 6 / 255 / users_loaders.STD  # an image's mean; another crop or image is several times as far
FUSED = {"decoder": "turbojpeg", "normalize": "batch"}
PYTORCHS_OWN = ("num_workers", "batch_size", "prefetch", "pin_memory")  # a plain run only draws these beside others
SMALL_VALUES = {"num_workers": [1, 2, 0], "batch_size": [3, 5], "cache_mb": [1], "shuffle_buffer": [5]}


def values_of(knob):
    values = SMALL_VALUES.get(knob.name, knob.values)
    return [value for value in values if value >= knob.minimum] if knob.name in SMALL_VALUES else values


def knobs_of(library):
    found = levels.for_objects(LIBRARIES[library]).knobs
    return {name: knob for name, knob in found.items() if not knob.remote}


def settings_of(library):
    return st.fixed_dictionaries({}, optional={n: st.sampled_from(values_of(k)) for n, k in knobs_of(library).items()})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return users_loaders.write_files(tmp_path_factory.mktemp("files"))


@pytest.fixture
def drawing(request):
    """Runs a Hypothesis test, with so many times a knob's examples and a seed of its own."""
    usual = ALL_EXAMPLES if request.config.getoption("--all") else PLAIN_EXAMPLES
    examples = int(os.environ.get("SUITE_EXAMPLES", usual))

    def run(test, times=1):
        limited = settings(max_examples=times * examples, suppress_health_check=list(HealthCheck))(test)
        seed(request.node.name)(limited)()

    return run


def check(files, theirs, library, stated, use):
    """Returns the level that was reached, or None for a refusal."""
    original = theirs.build(files)
    try:
        tuned = suite.datamodule(original, library, **stated).train_dataloader()
    except suite.InputError:
        return None
    kept = ("dataset", "sampler", "collate_fn", "generator", "worker_init_fn")
    assert all(getattr(tuned, name) is getattr(original, name) for name in kept) and type(tuned) is type(original)
    start = starter_of(tuned)
    pipeline = start.plan.pipeline if start else None
    if pipeline and theirs.persists and use in ("second iterator", "changed"):
        use = "epochs"  # their own workers would lose the epoch, or miss the change
    reseeds = pipeline is not None and (theirs.draws or use == "break")
    arguments = {"num_workers": tuned.num_workers, "prefetch_factor": tuned.prefetch_factor}
    arguments |= {"batch_size": tuned.batch_size} if original.batch_size else {}
    arguments["persistent_workers"] = theirs.persists if pipeline else tuned.persistent_workers
    if pipeline and theirs.persists and not tuned.num_workers:  # it keeps their order, which their workers decide
        arguments |= {"num_workers": original.num_workers, "prefetch_factor": original.prefetch_factor}
    expected = users_loaders.run(use, theirs.build(files, **arguments), reseeds)
    delivered = users_loaders.run(use, tuned, reseeds)

    has_their_order = pipeline != levels.OWN_ORDER and tuned.in_order
    if pipeline and theirs.draws and use == "second iterator":
        has_their_order = False  # without worker processes, their draws come between the two iterators' seeds
    has_their_draws = has_their_order and not pipeline
    for ours, right in zip(delivered, expected, strict=True):
        if has_their_order:
            assert [targets_of(batch) for batch in ours] == [targets_of(batch) for batch in right]
        elif len(right) > 1 and theirs.order in ("shuffle", "sequential", *STREAMS) and not original.drop_last:
            assert sorted(sum(map(targets_of, ours), [])) == sorted(sum(map(targets_of, right), []))
        assert len(ours) == len(right) or not tuned.in_order
        assert {form_of(batch) for batch in ours} <= {form_of(batch) for batch in right}
        if has_their_draws or not theirs.draws:
            resamples = theirs.has_images and start is not None and (pipeline or knobs.leave_stock(start.plan.settings))
            assert_same_content(ours, right, PIXEL_TOLERANCE if resamples else 0, in_turn=has_their_order)
    return start.plan.level if start else levels.Level.ARGUMENTS


def targets_of(batch):
    return torch.as_tensor(batch[1]).reshape(-1).tolist()


def form_of(batch):
    is_batched = torch.as_tensor(batch[1]).dim() == 1
    return type(batch), type(batch[0]), batch[0].dtype, batch[0].shape[is_batched:], type(batch[1])


def samples_of(batches):
    for batch in batches:
        yield from zip(targets_of(batch), batch[0] if torch.as_tensor(batch[1]).dim() else batch[0][None], strict=True)


def assert_same_content(ours, right, tolerance, in_turn):
    by_target = dict(samples_of(right))
    for (target, value), (_, in_its_place) in zip(samples_of(ours), samples_of(right), strict=in_turn):
        expected = in_its_place if in_turn else by_target.get(target, value)
        assert float((value - expected).abs().mean()) <= tolerance, f"sample {target}"


def knob_values():
    for library in ("torch", "torchdata", "spdl", "webdataset"):
        for name, knob in knobs_of(library).items():
            marks = [] if library == "torch" and name not in PYTORCHS_OWN else [pytest.mark.full]
            if library == "torch" or name in ("num_workers", "method"):
                for value in values_of(knob)[name not in ("decoder", *SMALL_VALUES) :]:
                    yield pytest.param(library, {name: value}, id=f"{library} {name}={value}", marks=marks)


@pytest.mark.parametrize(("library", "pinned"), list(knob_values()))
def test_a_tuned_loader_keeps_the_promise_of_its_level(files, drawing, library, pinned):
    is_for_images = LIBRARIES[library].converts or knobs_of(library)[next(iter(pinned))].images_only
    datasets = ["folder", "subset", "photographs"] if is_for_images else users_loaders.DATASETS

    @given(
        users_loaders.loaders(datasets, orders=[*ORDERS, *STREAMS]),
        st.just(FUSED if is_for_images else {}) | settings_of(library),
        st.sampled_from(USES),
    )
    def keeps_it(theirs, stated, use):
        check(files, theirs, library, stated | pinned, use)

    drawing(keeps_it)


def test_a_tuned_stream_keeps_it(files, drawing):
    names = ("batch_size", "prefetch", "persistent_workers", "in_order", "worker_threads")  # those that act on a stream
    values = {name: st.sampled_from(values_of(knob)) for name, knob in knobs_of("torch").items()}

    @given(
        users_loaders.loaders(orders=list(STREAMS)),
        st.fixed_dictionaries({"num_workers": values["num_workers"]}, optional={name: values[name] for name in names}),
        st.sampled_from(USES),
    )
    def keeps_it(theirs, stated, use):
        level = check(files, theirs, "torch", stated, use)
        assert level is not None or (not theirs.is_batched and "batch_size" in stated)

    drawing(keeps_it, times=4)


@pytest.mark.full
@pytest.mark.parametrize("library", ["spdl", "torchdata"])
@pytest.mark.parametrize(
    ("dataset", "accept", "level"),
    [("lazy file", (), 1), ("noisy", (), 1), ("noisy", "threads", 3), ("arrays", (), 3), ("folder", (), 3)],
)
def test_threads_that_are_set_by_hand_read_only_what_is_safe_or_vouched_for(files, library, dataset, accept, level):
    theirs = UsersLoader(dataset, workers=0)
    assert check(files, theirs, library, {"num_workers": 4, "accept": accept}, "epochs").number == level


REUSED = FUSED | {"reuse_buffers": True}


def test_the_likeliest_winners_keep_it(files, drawing):
    @given(
        users_loaders.loaders(),
        st.sampled_from([REUSED, FUSED, {"cache": True}, {"fetch": "batch"}]),
        st.sampled_from(USES),
    )
    @example(UsersLoader(order="batches"), REUSED, "epochs")
    @example(UsersLoader(transform="after normalize"), REUSED, "epochs")
    @example(UsersLoader(transform="lambda"), {"decoder": "nvjpeg"}, "epochs")
    @example(UsersLoader("lazy file"), {"cache": True}, "changed")
    @example(UsersLoader("rare gaps"), {"fetch": "batch"}, "epochs")
    @example(UsersLoader(extras=frozenset({"persistent"})), REUSED, "epochs")
    @example(UsersLoader(), FUSED | {"persistent_workers": True}, "second iterator")
    @example(UsersLoader(), REUSED, "changed")
    @example(UsersLoader(workers=1, extras=frozenset({"generator", "persistent"})), {"storage": "device"}, "epochs")
    @example(UsersLoader(transform="crops"), {"storage": "decoded"}, "pickled")
    def keeps_it(theirs, stated, use):
        check(files, theirs, "torch", stated, use)

    drawing(keeps_it, times=4)


@pytest.mark.full
@pytest.mark.parametrize("stated", [FUSED | {"cache": True}, {"storage": "decoded"}])
def test_spawned_workers_keep_it(files, stated):
    theirs = UsersLoader(transform="crops", workers=1, extras=frozenset({"spawn", "persistent", "initialiser"}))
    assert check(files, theirs, "torch", stated, "epochs") is levels.Level.CHEAPER_SAMPLES


@pytest.mark.parametrize(
    ("theirs", "stated", "level"),
    [
        (UsersLoader(), REUSED, 3),
        (UsersLoader(order="weighted"), REUSED, 3),
        (UsersLoader(order="episodes"), REUSED, 2),
        (UsersLoader(extras=frozenset({"collate"})), {"storage": "decoded"}, 2),
        (UsersLoader("photographs", "crops"), FUSED, 2),
        (UsersLoader("arrays"), {"fetch": "batch"}, 2),
        (UsersLoader("rare gaps"), {"fetch": "batch"}, 1),
    ],
)
def test_neither_a_refusal_nor_the_lowest_level_is_the_way_to_pass(files, theirs, stated, level):
    assert check(files, theirs, "torch", stated, "epochs").number == level

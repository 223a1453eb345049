"""Loaders whose iterators are made early, last for all epochs or are reset, against the same without the suite."""

import gc
import multiprocessing
import pickle

import cloudpickle
import pytest
import torch
from torch.utils.data import DataLoader

from suite.script.inside import announcer, applier, hooks, real_run
from suite.script.inside.iteration import EndOfPass, PassListener
from suite.script.inside.messages import Instructions, Target
from suite.user_loader import inspection
from suite.values.script import LoaderKey


class Rows:
    scale = 1

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return index * self.scale, torch.rand(()), getattr(torch.utils.data.get_worker_info(), "num_workers", 0)


class Repeated:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


def kind_of(name):
    """Defines the class now, as a script does: after the suite has entered it."""

    class Counting:
        def __iter__(self):
            if self.running is None:
                self.running = self.make()
            for _ in range(len(self)):
                yield next(self.running)

    class Lasting(Counting, DataLoader):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            vars(self)["batch_sampler"] = Repeated(self.batch_sampler)
            self.reset()

        def make(self):
            return DataLoader.__iter__(self) if name == "through the base" else self._get_iterator()

        def reset(self):
            self.running = self.make() if name == "early" else None

        def __len__(self):
            return len(self.batch_sampler.sampler)

    return DataLoader if name == "plain" else Lasting


KINDS = ["plain", "early", "late", "through the base"]


@pytest.fixture(autouse=True)
def entered(tmp_path, monkeypatch):
    monkeypatch.setattr(announcer, "_prefix", str(tmp_path / "said"))
    yield
    hooks.remove_all()


def enter_with(**settings):
    run = real_run._Run(Instructions("run", [Target(LoaderKey(None, "", "Rows", 24, True), settings=settings)]))
    hooks.listen(run)
    return run


def trained(kind, **arguments):
    """Three epochs, of which the last is of a changed Dataset."""
    torch.manual_seed(0)
    loader, seen = kind_of(kind)(Rows(), 4, True, generator=torch.Generator().manual_seed(1), **arguments), []
    for epoch in range(3):
        if epoch == 2:
            loader.dataset.scale = 0
            getattr(loader, "reset", list)()
        seen += [[part.tolist() for part in batch] for batch in loader]
    return seen


@pytest.mark.parametrize("own", [0, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_the_winner_gives_what_pytorch_gives_with_its_arguments(kind, own):
    expected, run = trained(kind, num_workers=2), enter_with(num_workers=2)
    assert trained(kind, num_workers=own) == expected and expected[0][2] == [2] * 4 and expected[-1][0] == [0] * 4
    run._meter.end_epoch()
    assert "in 3 epochs" in run._meter.summary(None)


def test_workers_that_the_winner_keeps_are_kept_from_the_first_epoch():
    expected = trained("plain", num_workers=1, persistent_workers=True)
    enter_with(persistent_workers=True)
    assert trained("plain", num_workers=1) == expected


def test_an_iterator_that_lasts_sees_a_change_if_it_had_no_workers():
    enter_with(num_workers=2)
    loader = kind_of("early")(Rows(), 4, True)
    first = sum(int(batch[0].sum()) for batch in loader)
    loader.dataset.scale = 2
    assert sum(int(batch[0].sum()) for batch in loader) == 2 * first and loader.num_workers == 0


def test_a_loader_whose_position_is_saved_keeps_its_workers_whatever_the_study_saw(capsys):
    enter_with(num_workers=2)

    class Resumable(DataLoader):
        def state_dict(self):
            return {"workers": self.num_workers}

    assert next(iter(Resumable(Rows(), 4, True)))[2][0] == 0 and "position that can be saved" in capsys.readouterr().err


def test_the_script_gets_pytorchs_own_iterator_whose_workers_end_with_it():
    enter_with(num_workers=2)
    gc.collect()
    before, batches = set(multiprocessing.active_children()), iter(DataLoader(Rows(), 4, True, num_workers=1))
    assert type(batches).__module__.startswith("torch.") and next(batches)[2][0] == 2
    del batches
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("kind", KINDS)
def test_a_validation_loader_is_told_from_the_training_one(kind):
    loaders = [kind_of(kind)(Rows(), 4, shuffle) for shuffle in (True, False)]
    assert [applier.key_of(loader).shuffles for loader in loaders] == [True, False]
    assert inspection.runs_on(loaders[0]) == (kind != "plain")


class CutsShort(PassListener):
    """Ends each pass after two batches."""

    def __init__(self):
        super().__init__()
        self.passes = []

    def begin(self, running):
        running.start()
        self.passes.append(0)
        return self.next_batch

    def next_batch(self, running):
        if self.passes[-1] == 2:
            raise EndOfPass
        self.passes[-1] += 1
        return next(running.inner)


@pytest.mark.parametrize("arguments", [{}, {"num_workers": 1, "persistent_workers": True}])
@pytest.mark.parametrize("kind", KINDS)
def test_each_pass_begins_when_it_is_read_and_can_be_ended(kind, arguments):
    hooks.listen(listener := CutsShort())
    loader = kind_of(kind)(Rows(), 4, **arguments)
    assert listener.passes == []
    starts = [[int(batch[0][0]) for batch in loader] for _ in range(2)]
    assert listener.passes == [2, 2] and starts == [[0, 4], [0, 4] if kind == "plain" else [8, 12]]


def test_a_class_that_is_pickled_by_value_takes_none_of_our_hooks():
    hooks.listen(CutsShort())

    class Own(kind_of("late")):
        def _get_iterator(self):
            return super()._get_iterator()

    stored = cloudpickle.dumps(Own(range(24), 4))
    hooks.remove_all()
    assert b"suite.script" not in stored and len(list(pickle.loads(stored))) == 6

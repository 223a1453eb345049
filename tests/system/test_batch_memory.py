"""A batch's memory is used again, but never while anything still holds that batch."""

import os
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

from suite.system import batch_memory, internals

LARGE = 40_000
Pair = namedtuple("Pair", "left right")


class Numbered:
    """Batches of 4 differ in size."""

    def __len__(self):
        return 200

    def __getitem__(self, index):
        return torch.full((LARGE + index // 4 % 3,), float(index))


def loader(dataset, collate=batch_memory.collate):
    return DataLoader(dataset, 4, num_workers=1, collate_fn=collate)


def test_a_few_blocks_serve_an_epoch():
    blocks = {os.fstat(internals.descriptor_of(batch.untyped_storage())).st_ino for batch in loader(Numbered())}
    assert len(blocks) < 15  # of 50 batches


@pytest.mark.parametrize("hold", [lambda batch: batch, lambda batch: batch[:, :9], lambda batch: batch.numpy()[:, 3:]])
@pytest.mark.parametrize("every", [1, 7])
def test_a_batch_that_is_held_stays_as_it_was(hold, every):
    held = {number: hold(batch) for number, batch in enumerate(loader(Numbered())) if number % every == 0}
    for number, batch in held.items():
        assert (np.asarray(batch) == 4 * number + np.arange(4)[:, None]).all()


def test_a_batch_that_only_another_process_holds_stays_as_it_was():
    batches, (listening, telling) = iter(loader(Numbered())), os.pipe()
    first = next(batches).numpy()
    if (child := os.fork()) == 0:
        os.read(listening, 1)
        os._exit(int((first != np.arange(4)[:, None]).any()))
    del first
    assert sum(1 for _ in batches) == 49
    os.write(telling, b"!")
    assert os.waitpid(child, 0)[1] == 0


def test_it_gives_what_default_collate_gives():
    def sample(index):
        strided = torch.rand(200, 200, 3).permute(2, 0, 1)
        return {"a": Pair(strided, np.full(LARGE, index)), "b": [strided.bfloat16(), index, torch.rand(2)]}

    samples = [sample(index) for index in range(24)]
    for ours, right in zip(loader(samples), loader(samples, default_collate), strict=True):
        torch.testing.assert_close(ours, right, rtol=0, atol=0, check_stride=True)
        assert type(ours["a"]) is Pair and ours["a"].left.untyped_storage().nbytes() == right["a"].left.nbytes
    with pytest.raises(RuntimeError, match="equal size"):
        list(loader([torch.zeros(LARGE), torch.zeros(LARGE + 1)] * 2))

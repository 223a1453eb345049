"""Texts of varying length, padded by a collate function. Try: suite tune --data docs/examples/text.py:loader"""

import random
import zlib

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset


class Reviews(Dataset):
    def __len__(self):
        return 20_000

    def __getitem__(self, index):
        rng = random.Random(index)
        text = " ".join(rng.choices(["a", "fine", "dull", "film", "with", "no", "plot"], k=rng.randint(20, 400)))
        return torch.tensor([1 + zlib.crc32(word.encode()) % 30_000 for word in text.split()]), index % 2


def pad(samples):
    tokens, labels = zip(*samples, strict=True)
    return {"tokens": pad_sequence(tokens, batch_first=True), "labels": torch.tensor(labels)}


def loader():
    return DataLoader(Reviews(), batch_size=32, shuffle=True, collate_fn=pad)

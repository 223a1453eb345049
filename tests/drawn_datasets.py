"""Datasets whose `__getitem__` Hypothesis writes, from statements on an array `x` and an index `i`."""

import hashlib
import importlib.util
import sys
import textwrap
from dataclasses import dataclass

from hypothesis import strategies as st

FIXED = [
    "x = x + load(i)",
    "x = x * 0.5 + load(i + 1)[::-1]",
    "x = x + self.offset",
    "x = x + self.table[i]",
    "x = np.maximum(x, SCALE)",
    "y = load(i + 2)",
    "y = x",
    "y = x[:2]",
    "y = self.table[i]",
    "x = x + y.sum()",
    "x = x + (self.offset or i % 2 or load(i))",
    "x = x + len(self.seen or load(i))",
    "x = x + sum(load(k)[0] for k in range(i % 3))",
]
DRAWS = [
    "x = x + random.random()",
    "x = x + np.random.rand(4)",
    "x = x + torch.rand(4).numpy()",
    "x = x + self.generator.random()",
    "x = x + np.random.default_rng(random.getrandbits(32)).random()",
    "x = x + load(random.randrange(3))",
    "x = x + rarely_draws(i)",
    "x = x + (random.random() if i == 11 else 0)",
    "x = x + (i % 3 or random.random())",
    "x = x + (random.randrange(2) or load(i))",
    "random.random()",
]
CHANGES = [
    "x += 1",
    "y *= 2",
    "x[i % 4] = -1",
    "x.sort()",
    "np.negative(x, out=x)",
    "self.count += 1; x = x + self.count",
    "self.seen.append(i); x = x + len(self.seen)",
    "x = x + self.next_number()",
    "self.table[i] += 1",
]
BLOCKS = [
    "if i % 3 == 0:\n{0}",
    "if i == 11:\n{0}",
    "if self.offset:\n{0}\nelse:\n{1}",
    "if random.random() < 0.3:\n{0}",
    "if i % 4 == 1:\n{0}\n    return x",
    "for _ in range(2):\n{0}",
    "for k in range(3):\n{0}\n    if k == i % 3:\n        break",
    "with open(__file__) as file:\n{0}",
    "with torch.no_grad():\n{0}",
    "try:\n{0}\n    1 / (i % 2)\nexcept ZeroDivisionError:\n{1}",
    "try:\n{0}\nfinally:\n{1}",
]
_MODULE = """\
import random
import time

import numpy as np
import torch

SCALE = 0.25


def load(i):
    time.sleep(0.0003)
    return np.arange(4.0) + i


def rarely_draws(i):
    return load(i) + (random.random() if i == 9 else 0)


class Drawn(torch.utils.data.Dataset):
    offset = 0

    def __init__(self, samples):
        self.table, self.generator = np.ones((samples, 4)), np.random.default_rng(0)
        self.count, self.seen = 0, []

    def __len__(self):
        return len(self.table)

    def next_number(self):
        self.count += 1
        return self.count

    def helper(self, x, i):
        y = np.ones(4)
{helper}
        return x

    def compute(self, i):
        x, y = load(i), np.ones(4)
{body}
        return x

    def __getitem__(self, i):
        return torch.tensor(self.compute(i)), i
"""


@dataclass(frozen=True)
class Code:
    body: str
    helper: str = "pass"
    has_source: bool = True

    def dataset(self, folder, samples):
        text = _MODULE.format(body=textwrap.indent(self.body, " " * 8), helper=textwrap.indent(self.helper, " " * 8))
        name = f"drawn_{hashlib.sha1(repr(self).encode()).hexdigest()}"
        if name not in sys.modules:
            (file := folder / f"{name}.py").write_text(text)
            module = sys.modules[name] = importlib.util.module_from_spec(
                importlib.util.spec_from_file_location(name, file)
            )
            exec(compile(text, str(file) if self.has_source else "<stdin>", "exec"), vars(module))
        return sys.modules[name].Drawn(samples)


def _bodies(statements):
    def lines(parts):
        return st.lists(parts, min_size=1, max_size=4).map("\n".join)

    def blocks(parts):
        inside = lines(parts).map(lambda text: textwrap.indent(text, " " * 4))
        return st.builds(str.format, st.sampled_from(BLOCKS), inside, inside)

    simple = st.one_of(*map(st.sampled_from, statements))
    return lines(st.recursive(simple, blocks, max_leaves=6))


def codes():
    calls = ["x = self.helper(x, i)", "y = self.helper(load(i), i)"]
    has_source = st.sampled_from([True, True, True, False])
    return st.builds(Code, _bodies([FIXED, DRAWS, CHANGES, calls]), _bodies([FIXED, DRAWS, CHANGES]), has_source)

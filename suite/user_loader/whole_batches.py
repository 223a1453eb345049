"""Implements `fetch=batch`: one indexing call a batch, for Datasets known to treat many rows as they treat one."""

import ast
import inspect
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate

from suite.system import source
from suite.user_loader import inspection
from suite.user_loader.aliases import Samples, UserBatch

# What acts on each element by itself, given at most a dtype.
_CONVERSIONS = (torch.tensor, torch.as_tensor, torch.from_numpy)
_CASTS = ("float", "double", "long", "int", "bool", "half", "to", "astype", "clone", "copy")


class WholeBatches:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def __getitems__(self, keys: Sequence[int]) -> UserBatch:
        rows = np.asarray(keys)
        for subset in inspection.layers(self._dataset):
            rows = np.array([int(subset.indices[row]) for row in rows])
        return _collated(inspection.innermost(self._dataset)[rows])


def as_it_is(batch: Samples) -> UserBatch:
    return batch


def _collated(columns: object) -> UserBatch:
    if isinstance(columns, Mapping):
        return {name: _collated(column) for name, column in columns.items()}
    if type(columns) is tuple:
        return list(map(_collated, columns))
    return default_collate(columns) if isinstance(columns, list) else torch.as_tensor(columns).contiguous()


def is_known_to_be_safe(loader: DataLoader) -> bool:
    """Tells whether a batch can be read in one call. It reads no sample: no spot check speaks for the rare rows."""
    dataset = inspection.innermost(loader.dataset)
    if loader.batch_sampler is None or loader.collate_fn is not default_collate:
        return False
    if _is_array(dataset) or _is_plain_table(dataset):
        return True
    read = getattr(type(dataset), "__getitem__", None)
    if hasattr(dataset, "__getitems__") or not inspect.isfunction(read) or hasattr(read, "__wrapped__"):
        return False
    if read is TensorDataset.__getitem__:
        return all(map(_is_array, dataset.tensors))
    definition = _definition(read)
    return definition is not None and _Indexing(dataset, read, definition).is_all_that_it_does()


def _is_array(thing: Any) -> bool:
    if type(thing) is torch.Tensor:
        return thing.layout == torch.strided and not thing.is_nested
    return type(thing) in (np.ndarray, np.memmap) and thing.dtype.kind in "biuf"


def _is_plain_table(dataset: Dataset) -> bool:
    """Tells a Hugging Face table without a transform or gaps. A gap would turn a whole column's integers to floats."""
    datasets = sys.modules.get("datasets")
    if type(dataset) is not getattr(datasets, "Dataset", None):
        return False
    return dataset.format["type"] in (None, "torch") and not any(column.null_count for column in dataset.data.columns)


@cache
def _definition(function: FunctionType) -> ast.FunctionDef | None:
    """Returns the syntax tree of a method, if that takes only a key."""
    definition = source.definition_of(function)
    return definition if definition and len(definition.args.args) == 2 else None


class _Indexing:
    """Reads a `__getitem__` that only takes a row of its arrays, casts those, and returns them."""

    def __init__(self, dataset: Dataset, function: FunctionType, definition: ast.FunctionDef) -> None:
        self._dataset, self._globals, self._body = dataset, function.__globals__, definition.body
        self._self, self._index = (argument.arg for argument in definition.args.args)
        self._rows: set[str] = set()  # the local variables that hold one

    def is_all_that_it_does(self) -> bool:
        for statement in self._body:
            match statement:
                case ast.Expr(ast.Constant()):  # a docstring
                    pass
                case ast.Assign([ast.Name(name)], value) if name not in (self._self, self._index):
                    if not self._is_row(value):
                        return False
                    self._rows.add(name)
                case ast.Return(ast.Tuple(values)):
                    return all(map(self._is_row, values))
                case ast.Return(ast.Dict(keys, values)):
                    return all(isinstance(key, ast.Constant) for key in keys) and all(map(self._is_row, values))
                case ast.Return(value):
                    return self._is_row(value)
                case _:
                    return False
        return False

    def _is_row(self, node: ast.expr | None) -> bool:
        match node:
            case ast.Name(name):
                return name in self._rows
            case ast.Subscript(ast.Attribute(ast.Name(self._self), attribute), ast.Name(self._index)):
                return _is_array(vars(self._dataset).get(attribute))
            case ast.Call(function, [argument], keywords) if self._library_name(function) in _CONVERSIONS:
                return self._is_row(argument) and all(keyword.arg == "dtype" for keyword in keywords)
            case ast.Call(ast.Attribute(row, method), arguments, []) if method in _CASTS:
                return self._is_row(row) and all(self._library_name(dtype) is not None for dtype in arguments)
        return False

    def _library_name(self, node: ast.expr) -> object:
        """Returns what `torch.x` or `np.x` stands for, or None for any other expression."""
        match node:
            case ast.Attribute(ast.Name(module), name) if any(self._globals.get(module) is m for m in (torch, np)):
                return getattr(self._globals[module], name, None)
        return None

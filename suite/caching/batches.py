"""A Dataset's own `__getitems__` may give for one key what depends on the others. These are known not to."""

import ast
from functools import cache
from types import FunctionType
from typing import Any

from suite.caching import source


def is_sample_by_sample(dataset: Any) -> bool:
    """Whether `dataset.__getitems__(keys)` is `[dataset[key] for key in keys]`."""
    method = getattr(dataset.__getitems__, "__func__", None)
    if type(method) is not FunctionType:
        return False
    if method.__module__ == "datasets.arrow_dataset":  # Hugging Face. A format or a transform sees the whole batch
        return dataset.format["type"] is None
    return _only_loops(method)


@cache
def _only_loops(method: FunctionType) -> bool:
    definition = source.definition_of(method.__code__, method.__qualname__, method.__globals__)
    if definition is None or len(definition.args.args) != 2:
        return False
    this, keys = (argument.arg for argument in definition.args.args)
    match definition.body[1:] if ast.get_docstring(definition) else definition.body:
        case [ast.Return(value=ast.ListComp(generators=[ast.comprehension(target=ast.Name(id=key))]) as loop)]:
            reads = (f"{this}[{key}]", f"{this}.__getitem__({key})")
            return ast.unparse(loop) in [f"[{read} for {key} in {keys}]" for read in reads]
    return False

"""What `--step` may say."""

from typing import Any

from suite.system import references
from suite.tasks.catalog import MODELS
from suite.values import units
from suite.values.errors import InputError, unknown

PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}  # with Lightning's names
_PER_SAMPLE = "/sample"
_PRETRAINED = "+pretrained"


def check(step: Any) -> str:
    if not isinstance(step, str) or references.is_reference(step):
        return references.name(step)
    if step != "none" and model(step) is None and emulated_seconds(step, 1) is None:
        raise unknown("step", step, ["none", "50ms", "2ms/sample", *MODELS, "module:callable"])
    return step


def model(step: str) -> str | None:
    name = step.removesuffix(_PRETRAINED)
    return name if name in MODELS else None


def may_be_model(step: str) -> bool:
    return step != "none" and emulated_seconds(step, 1) is None


def is_pretrained(step: str) -> bool:
    return step.endswith(_PRETRAINED)


def emulated_seconds(step: str, batch_size: int) -> float | None:
    """A batch's time under `50ms` or `2ms/sample`; None for any other kind of step."""
    if not step[:1].isdigit() or references.is_reference(step):
        return None
    time = step.removesuffix(_PER_SAMPLE).removesuffix("/batch")
    if time[-1].isdigit():
        raise InputError(f"--step {step} has no unit. Write {time}ms for a batch, or {time}ms/sample.")
    return units.parse_seconds(time, "--step") * (batch_size if step.endswith(_PER_SAMPLE) else 1)


def is_per_batch(step: str) -> bool:
    return emulated_seconds(step, 1) is not None and not step.endswith(_PER_SAMPLE)

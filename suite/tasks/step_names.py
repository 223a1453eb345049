"""What `--step` may say."""

from typing import Any

from suite.system import references
from suite.tasks.catalog import MODELS
from suite.values import units
from suite.values.errors import InputError, unknown
from suite.values.stages import Cost

PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}  # with Lightning's names
_CPU = ",cpu="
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
    emulated_cpu(step)
    time = step.partition(_CPU)[0].removesuffix(_PER_SAMPLE).removesuffix("/batch")
    if time[-1].isdigit():
        raise InputError(f"--step {step} has no unit. Write {time}ms for a batch, or {time}ms/sample.")
    return units.parse_seconds(time, "--step") * (batch_size if step.endswith(_PER_SAMPLE) else 1)


def emulated_cpu(step: str) -> float:
    """The CPU time of a batch under `50ms,cpu=80ms`."""
    time, _, cpu = step.partition(_CPU)
    if cpu and time.endswith(_PER_SAMPLE):
        raise InputError(f"--step {step}: cpu= goes with the time of a batch, as in 50ms,cpu=80ms.")
    return units.parse_seconds(cpu, "cpu= of --step") if cpu else 0.0


def emulating(cost: Cost) -> str:
    wall = f"{max(0.001, 1000 * cost.wall):.3f}ms"
    return f"{wall}{_CPU}{1000 * cost.cpu:.3f}ms" if cost.cpu > 1e-5 else wall


def is_per_batch(step: str) -> bool:
    return emulated_seconds(step, 1) is not None and not step.endswith(_PER_SAMPLE)

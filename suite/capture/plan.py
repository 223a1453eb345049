"""What the suite asks of the script's processes. It reaches them all through an environment variable."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from suite.values.script import LoaderKey
from suite.values.spec import Settings

_VARIABLE = "SUITE_SCRIPT_PLAN"
STARTUP_FOLDER = Path(__file__).with_name("startup")  # goes first on the script's path, for its sitecustomize


@dataclass(frozen=True)
class Target:
    """One of the script's loaders."""

    key: LoaderKey
    library: str = "torch"
    settings: Settings = field(default_factory=dict)  # none: it stays as it is
    measured_ranks: int | None = None  # on a machine, in the study
    timed_batches: int | None = None  # in a pass, if this run is to time it; 0 where that is not known
    draws: int = 1  # that the script makes together


@dataclass(frozen=True)
class Plan:
    task: Literal["capture", "time", "run"]
    targets: list[Target] = field(default_factory=list)  # the training loader comes first
    report: str = ""  # the file to write
    loader: str | None = None  # to capture, as --loader names it
    window_seconds: float = 0.0  # for which to time the training
    new_iterator_for_each_step: bool = False
    applied: str = ""  # the line to print

    def variables(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}


def received() -> Plan | None:
    if _VARIABLE not in os.environ:
        return None
    fields = json.loads(os.environ[_VARIABLE])
    targets = [Target(**target | {"key": LoaderKey(**target["key"])}) for target in fields["targets"]]
    return Plan(**fields | {"targets": targets})

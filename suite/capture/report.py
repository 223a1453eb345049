"""What the script's process tells the suite."""

from dataclasses import dataclass, field

from suite.values.stages import Cost

LOADER_VARIABLE = "SUITE_CAPTURE_LOADER"
FILE = "report.pickle"


@dataclass
class Report:
    loaders: list[str]  # each one that the script has made, in words
    is_stopped: bool  # and waits to be ended
    taken: int | None = None  # its position among those
    reference: str = ""
    step: Cost = Cost(0.0, 0.0)  # of one batch
    steps: int = 0
    ranks: int = 1  # on this machine
    is_stream: bool = False
    log_folders: list[str] = field(default_factory=list)
    problem: str | None = None

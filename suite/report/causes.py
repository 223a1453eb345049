"""What slows the loader, what would cure it, and the most that a cure could gain."""

from suite.report.prose import STAGES
from suite.search.bench import FED
from suite.values import units
from suite.values.metrics import Metric
from suite.values.result import Row, StudyResult
from suite.values.stages import Stages

_NEXT = {
    "read": "Faster storage, a local copy or more workers would help next.",
    "decode": "More cores, smaller source images or storage=decoded would help next.",
    "transform": "More cores, or moving the transform to the GPU, would help next.",
    "getitem": "More cores, or computing that ahead of time, would help next.",
    "collate": "A cheaper collate function would help next.",
    "transfer": "More cores, or a GPU to normalise on, would help next.",
    "restart": "Workers that persist, or longer epochs, would help next.",
    "step": "Only a faster step would help.",
}
_ABOVE_THE_CEILING = 1.05  # it is measured once, so noise can take the winner this far past it


def feeds_the_step(row: Row) -> bool:
    return row.metrics.get(Metric.UTILISATION, 0) >= FED


def lines(result: StudyResult, best: Row) -> list[str]:
    found, remaining = result.diagnosis, result.diagnosis.winner_bottleneck
    lines = [f"The baseline's bottleneck is {_stage_text(found.stages, found.bottleneck)}."]
    if found.hottest and found.bottleneck in ("getitem", "read"):
        lines.append("Hottest: " + ", ".join(f"{hot.function} {hot.share:.0%}" for hot in found.hottest) + ".")
    if found.ceiling and found.share_of_ceiling and found.share_of_ceiling < _ABOVE_THE_CEILING:
        share = f"{found.share_of_ceiling:.0%} of" if found.share_of_ceiling < 1 else "about"
        line = f"The winner runs at {share} its ceiling, {units.rate(found.ceiling)} samples/s"
    else:
        line = f"The winner keeps {found.cores_used:.1f} of {result.machine.cpus} CPUs busy"
    if remaining:
        share = f", which takes {found.restart_share:.0%} of it" if remaining == "restart" else ""
        line += f"; its bottleneck is {STAGES[remaining]}{share}. {_NEXT[remaining]}"
    lines.append(line if remaining else f"{line}.")
    if found.cores_to_feed_step and remaining not in ("step", "restart"):
        lines.append(
            f"The step is busy {best.metrics[Metric.UTILISATION]:.0%} of the time. "
            f"Feeding it takes the CPU time of about {found.cores_to_feed_step} of these cores."
        )
    return lines


def _stage_text(stages: Stages, name: str) -> str:
    if name not in stages:
        return STAGES[name]
    own, total = (units.two_digits(1e3 * wall) for wall in (stages[name].wall, sum(c.wall for c in stages.values())))
    return f"{STAGES[name]}: {own} of the {total} ms that a sample takes"

"""Holds the one set of figures from which the verdict's sentences about time and gains are made."""

from dataclasses import dataclass

from suite.catalog import steps
from suite.search.confirm import FED
from suite.values import stats
from suite.values.metrics import Metric
from suite.values.result import Row, StudyResult
from suite.values.script import ScriptLoader

_STEP_DOMINATES = 0.8  # the share of the time from which the step may be called the bottleneck


@dataclass(frozen=True)
class Figures:
    busy_before: float | None  # the share of the time in which the step computes, under the baseline
    busy_after: float | None  # and under the winner
    most_gain: float | None  # the factor that any loader could add to the winner, where the step leaves little
    others_tried: list[Row]  # the leaderboard's rows but for the baseline

    @property
    def is_fed(self) -> bool:
        return self.busy_after is not None and self.busy_after >= FED

    @property
    def step_dominates_before(self) -> bool:
        return (self.busy_before or 0) >= _STEP_DOMINATES


def busy_share(training: ScriptLoader, tuned: bool) -> float:
    pace = training.tuned_pace if tuned else training.pace
    step = max(steps.named(training.step).stated_seconds, pace.step if pace else 0.0)  # beside workers it is slower
    return min(1.0, step * training.rate(tuned) / training.batch_samples)


def of(result: StudyResult, best: Row) -> Figures:
    """Take a script's own figures where there are any, and else the trials'."""
    training = result.script.training if result.script else None
    if training and training.pace and training.tuned_pace:
        before, after = (busy_share(training, tuned) for tuned in (False, True))
        return Figures(before, after, _most_gain(result, best, after), _others(result))
    of_baseline = result.baseline.metrics.get(Metric.UTILISATION) if result.baseline else None
    of_winner = best.metrics.get(Metric.UTILISATION)
    return Figures(of_baseline, of_winner, _most_gain(result, best, of_winner), _others(result))


def _others(result: StudyResult) -> list[Row]:
    return [row for row in result.leaderboard if not row.is_baseline]


def _most_gain(result: StudyResult, best: Row, busy: float | None) -> float | None:
    step = result.diagnosis.stages.get("step")
    if not (busy and step):
        return None
    # A step that shares the CPUs with the workers is busy for longer than it would be alone.
    most = max(1 / busy, result.options.ranks / step.wall / best.rate)
    is_exceeded = any(gain(row, best) > most for row in result.leaderboard)
    return most if most <= 1 / _STEP_DOMINATES and not is_exceeded else None


def gain(row: Row, winner: Row) -> float:
    """Return a row's rate over the winner's, from the rounds that both ran if there were any."""
    return row.gain or row.rate / winner.rate


def gains(row: Row, winner: Row) -> bool:
    return gain(row, winner) > 1 + stats.NEGLIGIBLE

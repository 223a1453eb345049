"""`suite check` of a script: one audited trial of its loader as it stands, and a profile. There is no search."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from suite.report import script_check
from suite.runner import environments
from suite.runner.runner import Runner
from suite.script.other_loaders import pace_of
from suite.study import diagnosis
from suite.study.data import StudyData
from suite.system.redact import without_secrets
from suite.user_loader.study import ObjectData
from suite.values import stages
from suite.values.errors import JobError
from suite.values.metrics import Metric
from suite.values.notices import notice
from suite.values.options import CHECK
from suite.values.result import Diagnosis, Row, StudyResult
from suite.values.script import ScriptResult
from suite.values.spec import TrialSpec
from suite.values.trial import Trial

SECONDS = 28.0  # from the script's first batch to the answer
_WINDOW_SECONDS = 1.5
_LEAST_TRIAL_SECONDS = 12.0  # however long the rest has taken


@dataclass(frozen=True)
class _Deadline:
    at: float  # on the monotonic clock

    def __call__(self) -> None:
        if time.monotonic() > self.at:
            raise JobError("timeout", "its batches are too slow for the time of a check; a longer --budget would do")


def check(data: ObjectData, script: ScriptResult, runner: Runner, deadline: float) -> StudyResult:
    data.look(runner)
    data.measure_stages(runner)
    spec = TrialSpec(data.workload, data.baseline, data.options.seed, _WINDOW_SECONDS, audited=True)
    guard = _Deadline(max(deadline, time.monotonic() + _LEAST_TRIAL_SECONDS))
    trial = runner.run(spec, data.torch, data.options.trial_timeout, guard)
    trial.phase = "check"
    if trial.rankable:
        script.training.pace = script.training.tuned_pace = pace_of(trial, script.training, data.options.ranks)
    result = StudyResult(
        run_id="",
        command=CHECK.name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        interrupted=False,
        succeeded=trial.status == "ok",
        options=without_secrets(data.options),
        machine=data.machine,
        versions={"torch": environments.version(data.torch)},
        dataset=data.describe(),
        baseline=_row(trial),
        by_batch_size=[],
        diagnosis=_diagnosis(data, trial),
        trials=[trial],
        report="",
        warnings=[*data.notices, *([notice("repeated-draws")] if trial.metrics.get(Metric.REPEATED_DRAWS) else [])],
        script=script,
        worker_hazards=data.worker_hazards(),
    )
    result.verdict = script_check.verdict(result, script)
    return result


def _row(trial: Trial) -> Row | None:
    if not trial.rankable:
        return None
    return Row(**vars(trial), is_baseline=True)


def _diagnosis(data: StudyData, trial: Trial) -> Diagnosis:
    costs, workload = data.profile.stages, data.workload
    if trial.rankable:
        bottleneck = diagnosis.measured_bottleneck(trial, costs, workload.population, workload.ranks)
    else:
        bottleneck = stages.bottleneck(costs, data.share.cpu_quota, data.baseline.workers)
    return Diagnosis(costs, bottleneck, data.profile.hottest, causes=data.profile.causes)

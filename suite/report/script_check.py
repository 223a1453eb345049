"""Words the answer of `suite check` for a script: is loading the bottleneck, where does it go, is the data right?"""

import shlex

from suite.report import causes, script_verdict
from suite.report.prose import STAGES
from suite.values import units
from suite.values.metrics import Metric
from suite.values.result import StudyResult
from suite.values.script import ScriptResult

_WORTH_TUNING = 0.1  # of the time, spent waiting


def verdict(result: StudyResult, script: ScriptResult) -> str:
    if script.new_iterator_at:
        return f"Loading is the bottleneck. {script_verdict.about_new_iterators(script)}"
    waiting = script_verdict.waiting_share(script)
    if waiting is None:
        negation = " not" if result.diagnosis.bottleneck == "step" else ""
        return f"Loading is probably{negation} the bottleneck, by the costs of a sample and of the step alone."
    opening = "Loading is the bottleneck" if waiting >= _WORTH_TUNING else "Loading is not the bottleneck"
    return f"{opening}: the step waits for data {waiting:.0%} of the time, in a trial with a stand-in for the step."


def explanation(result: StudyResult, script: ScriptResult) -> list[str]:
    lines = [
        *causes.with_costliest_lines(_about_the_time(result), result),
        *causes.findings(result),
        _about_the_data(result),
    ]
    if result.worker_hazards:
        lines.append(f"More workers would change training, because {result.worker_hazards[0].why}.")
    if script.others or script.has_unseen_validation:
        lines.append("Only the training loader was checked.")
    waiting = script_verdict.waiting_share(script)
    if result.succeeded and waiting and waiting >= _WORTH_TUNING:
        lines.append(f"To search for a faster loader: {shlex.join(['suite', 'tune', '--', *result.options.script])}")
    return lines


def _about_the_time(result: StudyResult) -> str:
    costs = {name: cost.wall for name, cost in result.diagnosis.stages.items() if name != "step"}
    total = sum(costs.values())
    shares = sorted(((seconds / total, name) for name, seconds in costs.items()), reverse=True)
    parts = ", ".join(f"{share:.0%} for {STAGES[name]}" for share, name in shares if share >= 0.01)
    line = f"A sample takes {units.short_duration(total)} to load: {parts}."
    if result.diagnosis.bottleneck == "restart":
        line += f" But most of the waiting is for {STAGES['restart']}."
    return line


def _about_the_data(result: StudyResult) -> str:
    (trial,) = result.trials
    if trial.status == "invalid":
        return f"The data is wrong: {trial.reason}"
    if trial.status != "ok":
        return f"The data was not audited, as the trial ended early: {trial.reason}"
    if trial.metrics.get(Metric.REPEATED_DRAWS):
        return "The data is not right: its random draws repeat."
    if not trial.candidate.workers:
        return "The data is right as far as workers go: there are none to repeat a draw or to share a file."
    compared = trial.metrics.get(Metric.CONTENT_COMPARED, 1)
    if result.dataset.is_stream:
        return "The data is right: the audit found no share of the stream that the workers repeat."
    if compared < 1:
        return (
            f"The audit found nothing wrong, but could compare only {compared:.0%} of a batch's parts with what one "
            "process reads: no seed fixes the others."
        )
    return "The data is right: the workers give what one process reads, and no draws were seen to repeat."

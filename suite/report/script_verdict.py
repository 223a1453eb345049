"""Words the answer for a training script. Its figures are the script's own, or are called a prediction."""

from suite.report import figures
from suite.report.prose import candidate_text, rate_text, settings_text
from suite.values import units
from suite.values.conditions import TRAINING_THREADS
from suite.values.result import Row, StudyResult
from suite.values.script import FewerThreads, ScriptLoader, ScriptResult
from suite.values.spec import Candidate

LEAST_GAIN = 1.03  # between two runs of a script; less may be noise
LEAST_GAIN_BY_THREADS = 1.1  # between two single runs, for a change that needs the user's word
_DISAGREEMENT = 1.15  # between the script and the trials
_RESTART_MATTERS = 0.25  # of a pass


def of(result: StudyResult, script: ScriptResult, of_trials: str) -> str:
    """Words the verdict's line on the winner, given what the trials alone would say."""
    best = result.best
    assert best
    if script.new_iterator_at:
        return _new_iterator(script, best)
    if script.overruled:
        return _overruled(script)
    if best.is_baseline and (changed := [other for other in script.counted() if other.changes]):
        verdict = (
            f"Keep the training loader as it is, and give the one at {changed[0].key.built_at} {_changes(changed[0])}"
        )
        if script.speedup:
            verdict += f": an epoch with its validation is then {script.speedup:.1f}× as fast"
        is_measured = script.training.is_measured and changed[0].is_measured
        return f"{verdict}, {'as measured in the script itself' if is_measured else 'by a prediction from trials'}."
    if script.samples_per_s is None:
        return f"{of_trials} This is a prediction from trials: {script.not_measured}."
    return _measured(result, script, best, of_trials)


def _measured(result: StudyResult, script: ScriptResult, best: Row, of_trials: str) -> str:
    assert script.samples_per_s and script.tuned_samples_per_s
    before, after, baseline = script.samples_per_s, script.tuned_samples_per_s, result.baseline
    if best.is_baseline:
        if _predicts(best, after):
            return f"{of_trials} The script itself trains at {units.rate(before)} samples/s."
        return (
            f"Keep the script's loader. The script itself trains at {units.rate(before)} "
            f"samples/s. That contradicts the trials, which made {rate_text(best)}, and it is the figure that counts."
        )
    name = candidate_text(best.candidate, baseline.candidate if baseline else None)
    opening = f"Use {name}: with it" if script.training.gain >= LEAST_GAIN else f"With {name}, as you asked,"
    when = " from its second epoch on" if script.training.first_tuned_pace else ""
    verdict = (
        f"{opening} the script itself trains at {units.rate(after)} samples/s{when}, "
        f"{after / before:.2f}× the {units.rate(before)} that it makes as it stands."
    )
    if not (baseline and baseline.rate) or (_predicts(best, after) and _predicts(baseline, before)):
        return verdict
    theirs = f"{rate_text(best)} against {rate_text(baseline)}"
    if _agree(after / before, best.rate / baseline.rate):
        return f"{verdict} The trials, which only emulate its step, show a like gain: {theirs}."
    return f"{verdict} That contradicts the trials, which made {theirs}, and the script's figures are those that count."


def _predicts(row: Row, rate: float) -> bool:
    return _agree(rate, row.rate) or (row.ci95 is not None and row.ci95[0] <= rate <= row.ci95[1])


def _agree(rate: float, other: float) -> bool:
    return max(rate, other) <= _DISAGREEMENT * min(rate, other)


def _overruled(script: ScriptResult) -> str:
    verdict = (
        f"Keep the script's loader as it is. The trials favoured {script.overruled}, but {script.overruled_because}"
    )
    if script.samples_per_s and script.tuned_samples_per_s:
        verdict += f": {units.rate(script.tuned_samples_per_s)} samples/s against {units.rate(script.samples_per_s)}"
    return f"{verdict}. The script contradicts the trials, and it is what counts."


def about_new_iterators(script: ScriptResult) -> str:
    return (
        f"At {script.new_iterator_at} the script makes a new iterator for each step, as next(iter(loader)) does, and "
        f"each step waits {units.short_duration(script.new_iterator_seconds)} for its batch. "
        "Make the iterator once, outside the loop."
    )


def _new_iterator(script: ScriptResult, best: Row) -> str:
    now = f", where the script now makes {units.rate(script.samples_per_s)}" if script.samples_per_s else ""
    return f"{about_new_iterators(script)} The trials, which do so, predict {rate_text(best)} samples/s{now}."


def trials_explain_it(script: ScriptResult) -> bool:
    """Tells whether what the trials show of the winner's bottleneck holds for the script."""
    return not (script.overruled or script.new_iterator_at)


def about_time(script: ScriptResult) -> list[str]:
    """Says where an epoch's time goes, and what those figures leave out."""
    others = map(_about_another_loader, script.others)
    return [*_about_the_epoch(script), *others, *_about_what_is_unseen(script), *_about_threads(script)]


def _about_threads(script: ScriptResult) -> list[str]:
    sleeping = (
        "The winner's figures are with OMP_WAIT_POLICY=PASSIVE, which `suite run` sets, so that the step's idle "
        "threads leave their cores to the workers. It changes no result."
    )
    return [sleeping] * script.threads_sleep + _about_fewer_threads(script.threads)


def _about_fewer_threads(fewer: FewerThreads | None) -> list[str]:
    if fewer is None or fewer.gain < LEAST_GAIN_BY_THREADS:
        return []
    setting = f"torch.set_num_threads({fewer.count}) in the training process, whose threads compete with the workers"
    if fewer.is_applied:
        return [f"These figures include {setting}. That alone gains {fewer.gain:.2f}×."]
    return [f"--accept {TRAINING_THREADS}: {setting}, gained {fewer.gain:.2f}×. It may change a loss's last bits."]


def waiting_share(script: ScriptResult) -> float | None:
    """Returns the share of its training for which the script, as it stands, waits for batches."""
    if script.training.pace is None or (script.new_iterator_at and not script.training.is_measured):
        return None
    return 1 - figures.busy_share(script.training, tuned=False)


def _about_the_epoch(script: ScriptResult) -> list[str]:
    training, waiting = script.training, waiting_share(script)
    if waiting is None:
        return []
    line = f"Now the step waits for data {waiting:.0%} of the time"
    before, after = script.epoch_seconds(tuned=False), script.epoch_seconds(tuned=True)
    if not (before and after):
        return [f"{line}."]
    if validation := script.validation_seconds(tuned=False):
        parts = f"{units.duration(before - validation)} of training and {units.duration(validation)} of validation"
        line += f", and an epoch takes {units.duration(before)}: {parts}"
    else:
        line += f", and the training of an epoch takes {units.duration(before)}"
    if after != before:
        line += f". With the winner it takes {units.duration(after)}"
    if training.first_tuned_pace and training.batches:
        first = training.first_tuned_pace.seconds(training.batches) + script.validation_seconds(tuned=True)
        line += f", and {units.duration(first)} in the first epoch, which fills the cache"
        if epochs := training.epochs_until_ahead():
            line += f". It is ahead after {units.counted(epochs, 'epoch')}"
    return [f"{line}."]


def _about_another_loader(other: ScriptLoader) -> str:
    name = f"{'Validation, by the' if other.passes else 'The'} loader at {other.key.describe()}"
    before, after = other.seconds(tuned=False), other.seconds(tuned=True)
    if other.pace is None:
        why = other.left_out or "it was not timed"
        return f"{name}, {'' if other.passes else 'which may validate, '}is left out of these figures, as {why}."
    line = f"{name}{',' if other.passes else ''} "
    line += f"takes {units.duration(before)} for a pass" if before else "is a stream of unknown length"
    if other.changes:
        line += f", and {units.duration(after)} with {_changes(other)}" if after else f", and gets {_changes(other)}"
    if before and not other.is_measured:
        line += ", as trials predict"
    if other.every_seconds:
        line += f". It runs by the clock, after each {units.duration(other.every_seconds)} of training"
    if _restart_matters(other):
        assert other.tuned_pace
        line += (
            f". Each pass restarts its workers, which takes {units.short_duration(other.tuned_pace.start)}: "
            "persistent_workers=True would keep them, if its Dataset does not change"
        )
    if other.left_out:
        line += f". It was not tuned, as {other.left_out}"
    if not (other.passes and before):
        line += ". It is left out of an epoch's time: how often the script would validate with it was not seen"
    return f"{line}."


def _restart_matters(other: ScriptLoader) -> bool:
    pace, seconds = other.tuned_pace, other.seconds(tuned=True)
    restarts = other.restarts_workers or bool(other.changes)
    return bool(restarts and other.passes and pace and seconds and pace.start > _RESTART_MATTERS * seconds)


def _about_what_is_unseen(script: ScriptResult) -> list[str]:
    if script.has_unseen_validation:
        return ["Its Trainer validates, but that was out of reach, and is left out of these figures."]
    if script.others or script.framework:
        return []
    return ["It had built no other loader by then, so any validation is left out of these figures."]


def _changes(loader: ScriptLoader) -> str:
    return settings_text(Candidate("torch", loader.changes))

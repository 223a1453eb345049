"""Tunes a script's other loaders before a study's search, and after it times the script itself for the headline."""

import math
import time
from dataclasses import asdict, replace

from pydantic import TypeAdapter

from suite.catalog import knobs, steps
from suite.report import prose, script_verdict, verdict
from suite.script import capturing, other_loaders, run
from suite.script.inside.messages import Capture, Instructions, Target, Timing
from suite.script.other_loaders import pace_of
from suite.study import ranking
from suite.study.study import Study
from suite.user_loader.study import ObjectData
from suite.values import conditions, units
from suite.values.result import Row, StudyResult
from suite.values.script import FewerThreads, Pace, ScriptLoader, ScriptResult

_MOST_OF_THE_BUDGET = 0.5  # for the script's two runs
_OTHER_LOADERS_SHARE = 0.25  # of the budget
_SECONDS_FOR_ANOTHER_LOADER = 20.0
_MOST_SECONDS_WITHOUT_A_BUDGET = 600.0
_WINDOWS_IN_A_BUDGET = 20
_SHORTEST_WINDOW, _LONGEST_WINDOW = 2.0, 8.0  # seconds
_WARM_UP_BATCHES = 5
_SECONDS_TO_START_AND_END = 1.0
_COMPUTING, _SEVERAL_THREADS = 0.5, 1.1  # a step's CPU time over its length
_PATIENCE = 5  # times a run's expected length


class ScriptStudy:
    def __init__(self, study: Study, script: capturing.Script, captured: Capture | None) -> None:
        """Without `captured` the study is a resumed one, whose command may have lost its secrets and cannot be run."""
        self._study, self._script, self._captured = study, script, captured
        stored = study.log.journal.header.get("script")
        self.found = captured.script if captured else TypeAdapter(ScriptResult | None).validate_python(stored)
        budget = study.options.budget or math.inf
        self._window = min(_LONGEST_WINDOW, max(_SHORTEST_WINDOW, budget / _WINDOWS_IN_A_BUDGET))
        self._reserved = 0.0
        if self.found:
            self.found.not_measured = "the study ended before the script was run again"
            self._store()

    def _store(self) -> None:
        assert self.found
        self._study.log.journal.update(script=asdict(self.found))

    def before_the_search(self) -> None:
        if not (self._captured and self.found):
            return
        self._tune_other_loaders(self._captured, self.found)
        self._store()
        clock, needed = self._study.log.clock, 2 * self._run_seconds(self.found)
        if clock.budget and self._has_the_scripts_step() and needed <= _MOST_OF_THE_BUDGET * clock.budget:
            may_use_threads = conditions.TRAINING_THREADS in self._study.options.accept
            self._reserved = needed + (self._run_seconds(self.found) if may_use_threads else 0)
            clock.budget -= self._reserved

    def _tune_other_loaders(self, captured: Capture, found: ScriptResult) -> None:
        study = self._study
        share = min(_OTHER_LOADERS_SHARE * (study.options.budget or math.inf), study.remaining())
        deadline = time.monotonic() + min(share, _SECONDS_FOR_ANOTHER_LOADER * len(found.others))
        for other, reference in zip(found.others, captured.other_references, strict=True):
            if reference and time.monotonic() < deadline:
                study.log.live.say(f"Tuning the loader at {other.key.describe()}")
                other_loaders.tune(other, reference, study.data, study.measurer.runner, deadline)
            elif reference:
                other.left_out = "the budget had no room for it"

    def _has_the_scripts_step(self) -> bool:
        return self.found is not None and self._study.options.step == self.found.training.step

    def _run_seconds(self, found: ScriptResult) -> float:
        data, draws = self._study.data, steps.named(found.training.step).draws
        baseline = data.baseline
        batch = baseline.batch_size * data.workload.ranks / data.ceiling(baseline.workers)
        training = max(self._window, 2 * batch * steps.batches_in_a_cycle(baseline.workers, draws))
        validation = self._window / 2 * sum(other.passes > 0 for other in found.others)
        warm_up = max(_WARM_UP_BATCHES, draws) * batch
        return found.start_up_seconds + _SECONDS_TO_START_AND_END + warm_up + training + validation

    def after_the_search(self) -> None:
        """Runs the script as it stands, and then with the winners."""
        study, found = self._study, self.found
        winner = ranking.rank(study).best
        if not (found and winner):
            return
        as_it_stands = [Target(loader.key) for loader in (found.training, *found.others)]
        options, settings = study.options, run.settings_of(winner, is_their_own=winner.is_baseline)
        has_set_workers = study.data.worker_hazards() and knobs.WORKERS.name in options.set
        accept = [*options.accept, *([conditions.WORKERS] if has_set_workers else [])]
        training = Target(found.training.key, winner.library, settings, accept=accept, keep=list(options.keep))
        tuned = [training, *run.other_targets(found.others, options.accept)]
        has_changes = any(target.settings for target in tuned)
        found.not_measured = self._why_not_to_run(found, winner, 2 if has_changes else 1)
        if found.not_measured:
            return
        study.log.live.say("Timing the script itself, as it stands" + (" and with the winner" if has_changes else ""))
        found.not_measured = "the study ended before the script had been timed"
        before = self._time(found, as_it_stands)
        if isinstance(before, str):
            found.not_measured = f"run again, the script {before}"
            return
        threads_sleep = bool(settings) and self._compete_for_cores(found, winner)
        after = self._time(found, tuned, threads_sleep) if has_changes else before
        if isinstance(after, str):
            found.not_measured = f"with the winner, the script {after}"
            return
        found.not_measured, found.threads_sleep = None, threads_sleep
        self._keep_paces(found, before, after)
        self._try_fewer_threads(found, winner, tuned, before)

    def _try_fewer_threads(self, found: ScriptResult, winner: Row, tuned: list[Target], before: Timing) -> None:
        """Runs the script once more with the winner, leaving to its workers the cores that they can use."""
        if not (self._compete_for_cores(found, winner) and self._has_busy_threads(found)):
            return
        count = self._free_cores(winner)
        is_accepted = conditions.TRAINING_THREADS in self._study.options.accept
        if self._study.options.budget and not is_accepted and self._room() < self._run_seconds(found):
            return
        self._study.log.live.say(f"Timing it with {units.counted(count, 'thread')} in the training process")
        timing = self._time(found, tuned, found.threads_sleep, count)
        if isinstance(timing, str):
            return
        gain = replace(found.training, tuned_pace=timing.paces[0]).rate(tuned=True) / found.training.rate(tuned=True)
        found.threads = FewerThreads(count, gain, is_accepted and gain >= script_verdict.LEAST_GAIN_BY_THREADS)
        if found.threads.is_applied:
            self._keep_paces(found, before, timing)

    def _compete_for_cores(self, found: ScriptResult, winner: Row) -> bool:
        assert self._captured
        step = steps.named(found.training.step).emulation()
        computes = step is not None and step.cpu > _COMPUTING * step.wall and not step.asynchronous
        return computes and winner.candidate.workers > 0 and self._captured.threads > self._free_cores(winner)

    def _free_cores(self, winner: Row) -> int:
        return max(1, self._study.data.share.cpus - winner.candidate.workers)

    def _has_busy_threads(self, found: ScriptResult) -> bool:
        """Tells whether the step keeps several threads busy. One that waits for a GPU does not."""
        step = steps.named(found.training.step).emulation()
        return step is not None and step.cpu > _SEVERAL_THREADS * step.wall and not found.is_prefetched

    def _room(self) -> float:
        return self._study.remaining() + self._reserved

    def _why_not_to_run(self, found: ScriptResult, winner: Row, count: int) -> str | None:
        study = self._study
        if self._captured is None:
            return "a resumed study does not run the script again"
        if not self._has_the_scripts_step():
            return f"they fed --step {study.options.step}, and not the script's own step"
        if winner.candidate.batch_size != study.data.baseline.batch_size:
            return "the winner has another batch size than the script"
        if study.library(winner.library).needs_conversion(winner.settings):
            return "the script would first have to convert the whole dataset"
        needed = count * self._run_seconds(found)
        room = study.remaining() if study.options.budget else _MOST_SECONDS_WITHOUT_A_BUDGET
        if self._reserved or needed <= room:
            return None
        enough = units.whole_minutes(2 * self._run_seconds(found) / _MOST_OF_THE_BUDGET)
        start_up = units.duration(found.start_up_seconds)
        return f"the script takes {start_up} to start, and to time it again needs --budget {enough}"

    def _time(
        self, found: ScriptResult, wanted: list[Target], threads_sleep: bool = False, threads: int | None = None
    ) -> Timing | str:
        """Runs the script with these targets. Returns its timing, or what it did instead, in words."""
        assert self._captured
        draws = steps.named(found.training.step).draws
        data = self._study.data
        cached = math.ceil(data.fewest_cached / found.training.batch_samples) if isinstance(data, ObjectData) else 0
        timed = [replace(wanted[0], timed_batches=found.training.batches or 0, draws=draws, fewest_cached=cached)]
        reaches_validation = self._captured.ranks == 1 and not (found.is_prefetched or found.new_iterator_at)
        for target, other in zip(wanted[1:], found.others, strict=True):
            timed.append(replace(target, timed_batches=other.batches if other.passes and reaches_validation else None))
        instructions = Instructions(
            "time", timed, window_seconds=self._window, new_iterator_for_each_step=bool(found.new_iterator_at)
        )
        timeout = max(_PATIENCE * self._run_seconds(found), self._study.options.trial_timeout)
        outcome = capturing.run(
            self._script, replace(instructions, threads_sleep=threads_sleep, threads=threads), timeout
        )
        timing = outcome.report if isinstance(outcome.report, Timing) else None
        if timing and 0 in timing.paces and not timing.problem:
            return timing
        if timing and not timing.problem:
            return "had too short an epoch to be timed"
        if timing:
            failure = f"had a loader that did not take it ({timing.problem})"
        elif outcome.status:
            failure = f"failed with exit status {outcome.status} ({outcome.last_output.splitlines()[-1]})"
        else:
            failure = "did not train on that loader" if outcome.status == 0 else f"hung for {units.duration(timeout)}"
        if threads is None and any(target.settings for target in wanted):
            found.overruled_because = f"with it the script {failure}"
        return failure

    def _keep_paces(self, found: ScriptResult, before: Timing, after: Timing) -> None:
        for position, loader in enumerate([found.training, *found.others]):
            if position in before.paces and position in after.paces:
                loader.pace, loader.tuned_pace, loader.is_measured = before.paces[position], after.paces[position], True
        training = found.training
        training.first_tuned_pace = after.first_pace
        if found.is_prefetched:  # a thread that still fills its queue draws faster than the script trains
            training.pace, training.tuned_pace = (
                _no_faster_than_the_step(training, timing) for timing in (before, after)
            )
        for other in found.others:
            if not (other.changes and other.gain > script_verdict.LEAST_GAIN):
                other.changes, other.tuned_pace = {}, other.pace

    def concluded(self, result: StudyResult) -> StudyResult:
        """Adds the script's figures to the trials' result. Where the two disagree on the winner, the script decides."""
        found, best, baseline = self.found, result.best, result.baseline
        if not (found and best):
            return result
        training, ranks = found.training, result.options.ranks
        if training.is_measured:
            _note_measured_rates(found, best, ranks)
            result.warnings = [warning for warning in result.warnings if warning.code != "unconfirmed"]
            found.overruled_because = _why_the_winner_gains_nothing(found, best)
        elif baseline and baseline.rate and self._has_the_scripts_step():  # the trials predict the script's pace
            training.pace, training.tuned_pace = pace_of(baseline, training, ranks), pace_of(best, training, ranks)
        if found.overruled_because:
            self._overrule(result, found)
        found.speedup = _speedup(found)
        result.script = found
        result.verdict = verdict.of(result)
        return result

    def _overrule(self, result: StudyResult, found: ScriptResult) -> None:
        """Makes the baseline the winner, unless the user asked for other settings and the script ran with them."""
        best, baseline = result.best, result.baseline
        assert best
        has_failed = not found.training.is_measured
        was_asked_for = self._study.options.set or self._study.data.baseline.library not in self._study.libraries
        if has_failed:  # any of the changes may be the cause
            for other in found.others:
                other.changes, other.tuned_pace = {}, other.pace
        elif was_asked_for:
            found.overruled_because = None
            return
        if baseline and baseline.rate:
            found.overruled = prose.candidate_text(best.candidate, baseline.candidate)
            found.training.tuned_pace, found.training.first_tuned_pace = found.training.pace, None
            found.threads, found.threads_sleep = None, False
            result.warnings = [warning for warning in result.warnings if warning.code != "cached"]
            best.role, baseline.role, result.best = "", "winner", baseline


def _note_measured_rates(found: ScriptResult, best: Row, ranks: int) -> None:
    training = found.training
    if best.is_baseline and not (found.threads and found.threads.is_applied):
        training.tuned_pace = training.pace  # both runs had the same loader, so any difference is noise
    found.samples_per_s = ranks * training.rate(tuned=False)
    found.tuned_samples_per_s = ranks * training.rate(tuned=True)


def _why_the_winner_gains_nothing(found: ScriptResult, best: Row) -> str | None:
    """Says how the script's own timings speak against the trials' winner, if they do."""
    training = found.training
    if not best.is_baseline and training.gain < script_verdict.LEAST_GAIN:
        return "the script itself was no faster with it"
    fills_a_cache = training.first_tuned_pace is not None
    needed = training.epochs_until_ahead() if fills_a_cache else None
    if needed and found.epochs and needed > found.epochs:
        return (
            f"the script ends after {units.counted(found.epochs, 'epoch')}, and with the cache to fill "
            f"it would take {needed} to get ahead"
        )
    return None


def _speedup(found: ScriptResult) -> float | None:
    """Returns the gain on an epoch with its validation, or on training alone where an epoch has no known end."""
    before, after = found.epoch_seconds(tuned=False), found.epoch_seconds(tuned=True)
    if before and after:
        return before / after
    return found.training.gain if found.training.pace else None


def _no_faster_than_the_step(training: ScriptLoader, timing: Timing) -> Pace:
    pace = timing.paces[0]
    return replace(pace, batch=max(pace.batch, steps.named(training.step).stated_seconds), step=0.0)

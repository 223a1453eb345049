"""Decides what `tune`, `bench` and `check` measure, and how `tune` divides its time.

A budget is a limit, of which a share is kept for confirmation. Without one, the clock has no end for the trials
that a study requires, and sweeps that are still open get what is left of about a minute for each library.
"""

import math
from dataclasses import dataclass
from itertools import starmap

from suite.catalog import steps
from suite.catalog.knobs import BATCH_SIZE, WORKERS
from suite.runner.job import SLOW_REMEDY
from suite.search import confirm, sweeper
from suite.search.confirm import is_fed
from suite.search.explore import Explorer
from suite.search.space import Space
from suite.search.sweeper import Sweeper
from suite.study import sweeps, what_ifs
from suite.study.budget import USUAL_BUDGET, Shortfall
from suite.study.study import Study
from suite.values import stages, units
from suite.values.errors import InputError
from suite.values.notices import notice
from suite.values.options import BENCH, CHECK, TUNE
from suite.values.spec import Candidate
from suite.values.trial import Trial

_LIBRARY_SECONDS, _COMMON_SECONDS = 55.0, 60.0  # what a whole study takes for each library, and besides
_REFINING_SECONDS = 2.0  # for each library
_CONFIRMING_SECONDS = 20.0  # at least
_SLACK = 1.05  # so that no finalist is left out for a small error in the estimates
_SAMPLE_SECONDS, _MOST_SAMPLE_SECONDS = 2.0, 6.0  # a larger sample takes too long to check, convert and audit
_MARGIN = 1.5  # on a budget that is advised: a longer one also takes a larger sample, and longer trials


def sample_seconds(study: Study) -> float:
    """Return how many seconds of the baseline's work the sample is to hold."""
    return min(_MOST_SAMPLE_SECONDS, _SAMPLE_SECONDS * _relative_budget(study.options.budget, len(study.libraries)))


def _relative_budget(budget: float | None, libraries: int) -> float:
    """Return the budget over that of a usual study. Trials get longer only once every sweep has ample time."""
    if not budget:
        return 1.0
    return max(min(1.0, budget / USUAL_BUDGET), budget / (2 * _usual_seconds(libraries)))


def _usual_seconds(libraries: int) -> float:
    return max(USUAL_BUDGET, _COMMON_SECONDS + _LIBRARY_SECONDS * libraries)


@dataclass(frozen=True)
class Schedule:
    """This divides the time of `tune` among searching, refining, sweeping and confirming."""

    study: Study
    spaces: list[Space]

    def begin(self) -> None:
        log, budget = self.study.log, self.study.options.budget
        log.clock.set_window(_relative_budget(budget, len(self.spaces)))
        if not budget:
            spent_on_trials = sum(trial.seconds for trial in self.study.trials)  # before a study was resumed
            seconds = max(_LIBRARY_SECONDS, self._full_seconds() - spent_on_trials + log.clock.elapsed())
            libraries = "the library" if len(self.spaces) == 1 else f"{len(self.spaces)} libraries"
            minutes = round(max(seconds, _usual_seconds(len(self.spaces))) / 60)
            log.live.say(f"Searching {libraries} will take up to about {minutes} min. --budget sets a limit.")

    def reserve(self, essential: bool = False) -> float:
        """Return the seconds to leave for confirmation, which are fewer if the next trial is essential."""
        pair = self._leader_and_baseline()
        two_rounds = 2 * sum(map(self.study.expected_seconds, pair)) + confirm.audit_seconds(self.study, pair)
        return two_rounds if essential else max(two_rounds, confirm.SHARE * (self.study.options.budget or 0))

    def reserve_less(self, share: float) -> float:
        """Return the reserve without this share of what it has beyond the essential."""
        return self.reserve() - share * (self.reserve() - self.reserve(essential=True))

    def reserve_with_sweeps(self, essential: bool) -> float:
        for_all = _SLACK * self._sweeping_seconds()
        sweeping = sweeper.seconds_to_keep(self.study.options.budget or 0, for_all / (1 + len(self.spaces)), for_all)
        return self.reserve(essential) + (0 if essential else sweeping)

    def allow(self, seconds: float) -> None:
        """Give the next part of a study without a budget this long."""
        if not self.study.options.budget:
            self.study.log.clock.end_after(seconds)

    def refining_seconds(self) -> float:
        return len(self.spaces) * _REFINING_SECONDS

    def spare_seconds(self) -> float:
        """Return what is left of the time that a study without a budget usually takes."""
        return _usual_seconds(len(self.spaces)) - self.study.log.clock.elapsed()

    def shortfall(self, explorer: Explorer, swept: Sweeper) -> Shortfall:
        budget = self.study.options.budget
        if not budget:  # whatever is missing then, more time would not bring
            return Shortfall()
        untried = [start.short_library for start in explorer.left_out] + explorer.untried_values()
        only_screened = list(dict.fromkeys(pipeline.start.short_library for pipeline in swept.unswept()))
        enough = max(_usual_seconds(len(self.spaces)), _MARGIN * self._full_seconds(), _MARGIN * budget)
        return Shortfall(untried, only_screened, enough)

    def _full_seconds(self) -> float:
        """Estimate how long the trials take that a study without a budget requires."""
        study = self.study
        first = [study.data.baseline, *(start for space in self.spaces for start in space.starts()[:1])]
        confirming = confirm.ROUNDS * (self._seconds_for_one_of_each() + study.expected_seconds(study.data.baseline))
        return sum(map(study.expected_seconds, first)) + self.refining_seconds() + self._sweeping_seconds() + confirming

    def _sweeping_seconds(self) -> float:
        takes_turns = self.study.can_take_turns([self.study.data.baseline])
        return (sweeper.TRIALS_IN_TURNS if takes_turns else sweeper.TRIALS) * self._seconds_for_one_of_each()

    def _seconds_for_one_of_each(self) -> float:
        """Estimate how long a trial of the plain DataLoader and one of each library take."""
        study = self.study
        starts = [(space.library, start) for space in self.spaces for start in space.starts()[:1]]
        return study.expected_seconds(study.data.baseline) + sum(starmap(study.estimates.reading_seconds, starts))

    def _leader_and_baseline(self) -> list[Candidate]:
        study, baseline = self.study, self.study.data.baseline
        fastest = max((trial for trial in study.trials if trial.rankable), key=lambda trial: trial.rate, default=None)
        leader = fastest.candidate if fastest else baseline
        return [leader] if baseline in confirm.disqualified(study.trials) else [leader, baseline]


def conduct(study: Study) -> None:
    {TUNE: tune, BENCH: bench, CHECK: check}[study.command](study)


def tune(study: Study) -> None:
    _say_if_too_slow(study)
    _take_sample(study, sample_seconds(study))
    spaces = study.open_spaces("search")
    schedule = Schedule(study, spaces)
    schedule.begin()
    first = _measure_baseline(study)
    if not any(space.listed for space in spaces) and baseline_feeds_the_step(study, first):
        return
    explorer = study.explorer = Explorer(study, spaces, study.data.ceiling_of, study.options.seed, study.fleet)
    explorer.cover(schedule.reserve, _earlier_winners(study))
    schedule.allow(schedule.refining_seconds() + schedule.reserve())
    explorer.refine(schedule.reserve_with_sweeps)
    _note_fleet(study)

    study.log.live.say("Sweeping workers, batch size and prefetch")
    schedule.allow(math.inf)
    swept = study.sweeper = Sweeper(study, sweeps.pipelines(study, spaces, explorer), study.options.seed)
    # Under a short budget, these get a share of the confirmation's time, but leave it its first rounds.
    swept.begin(lambda essential: schedule.reserve_less(1 if essential else 1 / 3))
    promising = what_ifs.measure(study, spaces, sweeps.ranking(study, explorer, swept), schedule.reserve_less(2 / 3))
    confirming = confirm.seconds_needed(study, sweeps.finalists(study, explorer, swept, promising))
    schedule.allow(max(schedule.spare_seconds(), confirming))
    swept.settle(max(confirming, schedule.reserve()))

    study.log.live.say("Measuring the finalists again")
    finalists = sweeps.finalists(study, explorer, swept, promising)
    schedule.allow(max(_CONFIRMING_SECONDS, _SLACK * confirm.seconds_needed(study, finalists)))
    confirm.confirm(study, confirm.affordable(study, finalists))
    if explorer.use_leftover_time():
        confirm.confirm(study, confirm.affordable(study, sweeps.finalists(study, explorer, swept, promising)))
    study.shortfall = schedule.shortfall(explorer, swept)


def _say_if_too_slow(study: Study) -> None:
    baseline, timeout = study.data.baseline, study.options.trial_timeout
    batch = study.estimates.round_seconds(baseline)
    trial = study.estimates.least_seconds(baseline)
    if trial > timeout and not steps.named(study.options.step).is_built_in:
        each = units.short_duration(stages.worker_seconds(study.data.profile.stages))
        raise InputError(
            f"The data is slow, not stuck: a sample takes {each}, so a trial at batch {baseline.batch_size} needs "
            f"about {units.duration(trial)}, over the timeout of {units.duration(timeout)}. {SLOW_REMEDY}"
        )
    least = study.log.clock.elapsed() + 2 * trial
    if study.options.budget and least > study.options.budget and not study.trials:
        times = {"batch": units.short_duration(batch), "least": units.duration(least)}
        study.log.warn_now(notice("slow-data", **times, enough=units.whole_minutes(least + 10 * trial)))


def baseline_feeds_the_step(study: Study, first: Trial) -> bool:
    """Tell whether the baseline already keeps the step busy. One trial may be luck, so it is measured again."""
    if not (is_fed(first) and study.allows(first)):
        return False
    confirm.confirm(study, [first.candidate], most_rounds=confirm.ROUNDS)
    repeats = confirm.repeats(study.trials).get(first.candidate, [first])
    return len(list(filter(is_fed, repeats))) > len(repeats) / 2


def bench(study: Study) -> None:
    options, baseline = study.options, study.data.baseline
    workers = max(map(int, options.set.get(WORKERS.name, [baseline.workers])))
    batch_size = max(map(int, options.set.get(BATCH_SIZE.name, [baseline.batch_size])))
    _take_sample(study, 3.0, largest_round=workers * batch_size)
    if options.epochs and steps.named(options.step).runs_code:
        study.data.take_validation()
    grid = _grid(study)
    for repeat in range(options.repeats):
        for candidate in confirm.back_and_forth(grid, repeat):
            done = [trial for trial in study.trials if trial.candidate == candidate and not trial.disturbed]
            if len(done) > repeat or candidate in confirm.disqualified(done):
                continue
            is_first = repeat == 0 and candidate == grid[0]
            if study.remaining() < study.expected_seconds(candidate) and not is_first:
                _note_unmeasured(study, grid)
                return
            study.measure(candidate, "bench")


def check(study: Study) -> None:
    study.data.take_for_check()
    for space in study.open_spaces("check"):
        for candidate in space.grid():
            if all(trial.candidate != candidate for trial in study.trials):
                study.measure(candidate, "check")


def _grid(study: Study) -> list[Candidate]:
    grid = []
    for space in study.open_spaces("bench"):
        for candidate in space.grid():
            if study.points and (candidate.workers, candidate.batch_size) not in study.points:
                continue
            if study.limits.can_run(space.library, candidate):
                grid.append(candidate)
            else:
                study.log.refuse(candidate, "bench", "it would not fit in the free memory, shared memory or open files")
    return grid


def _take_sample(study: Study, epoch_seconds: float, largest_round: int = 0) -> None:
    data, journal = study.data, study.log.journal
    if "sample_size" not in journal.header:  # a resumed study keeps its sample
        fitting = data.sample_size(list(study.libraries.values()), epoch_seconds, largest_round)
        journal.update(sample_size=study.options.samples if data.has_stated_epoch else fitting)
    data.take(journal.header["sample_size"])


def _measure_baseline(study: Study) -> Trial:
    data = study.data
    while not data.baseline_is_users and data.baseline.workers and not study.limits.can_run(data.torch, data.baseline):
        fewer = data.baseline.changed(num_workers=data.baseline.workers // 2)  # as a user would, after the first crash
        data.baseline = data.torch.candidate(fewer.settings)
    earlier = [trial for trial in study.trials if trial.phase == "baseline" and not trial.disturbed]
    return earlier[0] if earlier else study.measure(data.baseline, "baseline")


def _earlier_winners(study: Study) -> list[Candidate]:
    tags = study.log.journal.header["tags"]
    earlier = study.log.recorder.earlier_result({key: tags[key] for key in ("machine.fingerprint", "dataset.key")})
    return [row.candidate for row in earlier.leaderboard[:3]] if earlier else []


def _note_fleet(study: Study) -> None:
    if study.fleet:
        study.log.live.say(f"The search learnt from {study.fleet.received} trials of the shared study")
        if study.fleet.error:
            study.log.notices.append(notice("fleet-lost", error=study.fleet.error))


def _note_unmeasured(study: Study, grid: list[Candidate]) -> None:
    unmeasured = len(set(grid) - {trial.candidate for trial in study.trials})
    enough = 20 + study.options.repeats * sum(map(study.expected_seconds, grid))
    left_out = f"{unmeasured} of the settings" if unmeasured else "all the repeats"
    study.log.notices.append(notice("budget-too-short", libraries=left_out, budget=units.whole_minutes(enough)))

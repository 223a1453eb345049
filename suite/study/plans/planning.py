"""How `tune` divides its time.

A budget is a limit, of which a share is kept for confirmation. Without one, the clock has no end until the search
has made all the trials that it owes. Refining and confirming then get a set time for each library.
"""

from dataclasses import dataclass

from suite.search import confirm, coverage
from suite.search.explore import Explorer
from suite.search.space import Space
from suite.study.measuring.budget import USUAL_BUDGET, Shortfall
from suite.study.measuring.study import Study

_LIBRARY_SECONDS = 60.0  # what a whole study takes for each library, on two cores
_REFINING_SECONDS, _CONFIRMING_SECONDS = 10.0, 15.0  # of those
_FEWEST_SHARES = 2  # one library alone still has the baseline and its own storages to compare
_SAMPLE_SECONDS, _MOST_SAMPLE_SECONDS = 2.0, 6.0  # a larger sample takes too long to check, convert and audit
_MARGIN = 1.5  # on a budget that is advised: a longer one also takes a larger sample, and longer trials


def sample_seconds(study: Study) -> float:
    """How much of the baseline's work the sample is to hold."""
    return min(_MOST_SAMPLE_SECONDS, _SAMPLE_SECONDS * _ease(study.options.budget, len(study.libraries)))


def _ease(budget: float | None, libraries: int) -> float:
    """The budget, over that of a usual study. Trials get longer only once every library can be searched."""
    return budget / max(USUAL_BUDGET, _LIBRARY_SECONDS * libraries) if budget else 1.0


@dataclass(frozen=True)
class Plan:
    study: Study
    spaces: list[Space]

    def begin(self) -> None:
        log, budget = self.study.log, self.study.options.budget
        log.clock.set_window(_ease(budget, len(self.spaces)))
        if not budget:
            spent_on_trials = sum(trial.seconds for trial in self.study.trials)  # before a study was resumed
            seconds = max(_LIBRARY_SECONDS, self._full_seconds() - spent_on_trials + log.clock.elapsed())
            libraries = "the library" if len(self.spaces) == 1 else f"{len(self.spaces)} libraries"
            log.live.say(f"Searching {libraries} will take about {round(seconds / 60)} min. --budget sets a limit.")

    def reserve(self, essential: bool) -> float:
        """The seconds to leave for confirmation."""
        two_rounds = 2 * self._pair_seconds()
        return two_rounds if essential else max(two_rounds, self._confirming_seconds())

    def before_refining(self) -> None:
        if not self.study.options.budget:
            self.study.log.clock.end_after(self._shares() * _REFINING_SECONDS + self._confirming_seconds())

    def before_what_ifs(self) -> None:
        if not self.study.options.budget:
            self.study.log.clock.budget = None

    def before_confirming(self) -> None:
        if not self.study.options.budget:
            self.study.log.clock.end_after(self._confirming_seconds())

    def shortfall(self, explorer: Explorer) -> Shortfall:
        budget = self.study.options.budget
        if not budget:  # whatever is missing then, more time would not bring
            return Shortfall()
        untried = [start.short_library for start in explorer.left_out] + explorer.unvaried_kinds()
        only_screened = list(dict.fromkeys(step.short_library for step in explorer.missing_steps()))
        enough = max(_LIBRARY_SECONDS * len(self.spaces), _MARGIN * self._full_seconds(), _MARGIN * budget)
        return Shortfall(untried, only_screened, enough)

    def _full_seconds(self) -> float:
        """Of all the trials of a study without a budget."""
        study = self.study
        seconds = study.expected_seconds(study.data.baseline)
        for space in self.spaces:
            for start in space.starts()[:1]:
                later = study.estimates.reading_seconds(space.library, start)
                seconds += study.expected_seconds(start) + (coverage.owed_trials(space) - 1) * later
        return seconds + self._shares() * _REFINING_SECONDS + self._unhurried_confirming_seconds()

    def _confirming_seconds(self) -> float:
        budget = self.study.options.budget
        return confirm.SHARE * budget if budget else self._unhurried_confirming_seconds()

    def _unhurried_confirming_seconds(self) -> float:
        # A round more than is aimed for, as each finalist's first repeat is also audited.
        return max(self._shares() * _CONFIRMING_SECONDS, (confirm.ROUNDS + 1) * self._pair_seconds())

    def _shares(self) -> int:
        return max(_FEWEST_SHARES, len(self.spaces))

    def _pair_seconds(self) -> float:
        """Of one repeat each of the leader and the baseline."""
        study, baseline = self.study, self.study.data.baseline
        fastest = max((trial for trial in study.trials if trial.rankable), key=lambda trial: trial.rate, default=None)
        seconds = study.expected_seconds(fastest.candidate if fastest else baseline)
        return seconds if baseline in confirm.disqualified(study.trials) else seconds + study.expected_seconds(baseline)

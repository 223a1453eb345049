"""Spends the search's share of the budget.

First comes one trial for each library, then the trials that `space.py` requires of every search, and then the settings
with the highest expected improvement. The main knobs are compared afterwards, in `sweeper.py`.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import optuna

from suite.search import space
from suite.search.confirm import FED, Bench, is_fed
from suite.search.fleet import Fleet
from suite.search.model import Model, Prior
from suite.search.space import Space
from suite.search.studies import LibraryStudy, save_studies
from suite.values.metrics import Metric
from suite.values.spec import Candidate
from suite.values.trial import Trial

_SETTLED = 0.0003  # an expected gain this small is not worth a trial
_CLEAR_LOSER = 0.8  # a trial may stop early below this share of the library's best rate so far
_MOST_FAILURES = 2  # with no success, after which a library is given up
_MODELLED = 200  # trials, at most

Reserve = Callable[[bool], float]  # the seconds to leave for confirmation; fewer if the next trial is essential
FindChanges = Callable[[Space, list[Candidate], Collection[Candidate]], space.Changes]


class Explorer:
    """This chooses the search's trials, runs them on the bench, and ranks what it has seen."""

    def __init__(
        self, bench: Bench, spaces: Sequence[Space], prior: Prior, seed: int, fleet: Fleet | None = None
    ) -> None:
        self._bench, self._prior, self._fleet = bench, prior, fleet
        self._studies = {space.library.name: LibraryStudy(space, seed) for space in spaces}
        self._tried: dict[Candidate, Trial] = {}
        self.left_out: list[Candidate] = []
        self._learn(trial for trial in bench.trials if trial.phase in ("baseline", "search"))  # also a resumed study's

    def run(self, reserve: Reserve, hints: Sequence[Candidate] = ()) -> None:
        self.cover(reserve, hints)
        self.refine(reserve)

    def cover(self, reserve: Reserve, hints: Sequence[Candidate] = ()) -> None:
        """Run the trials that every search requires, starting with the likeliest gains."""
        starts = [study.space.starts() for study in self._studies.values()]
        starts = [of_library for of_library in starts if of_library]
        for position, (start, *_) in enumerate(starts):
            self._screen(start, reserve(True))
            if position == 0:  # the largest gains there are, so they may even take the confirmation's time
                self._try_changes(start.library, space.first_changes, reserve=0)
        for name in self._fastest_first():
            self._try_changes(name, space.first_changes, reserve(True))
        for name in self._fastest_first():
            self._try_changes(name, space.listed_values, reserve(True))
        for other_storage in starts[0][1:] if starts else ():
            self._try_if_affordable(other_storage, reserve(True))
        known = [hint for hint in hints if hint.library in self._studies]
        known = [self._studies[hint.library].space.candidate(hint.settings) for hint in known]
        known = [hint for hint in known if self._studies[hint.library].space.fits(hint)]
        for candidate in [*(start for of_library in starts for start in of_library[1:]), *known]:
            self._try_if_affordable(candidate, reserve(False))
        for name in self._fastest_first():
            self._try_changes(name, space.changes_of_kind, reserve(False))

    def refine(self, reserve: Reserve) -> None:
        """Try the settings that are likely to win, and then look for the fewest workers that keep the step busy."""
        for name in self._fastest_first()[:1]:
            self._try_changes(name, space.other_workers, reserve(False))
        while not self._has_nothing_to_gain() and self._improve(reserve(False)):
            pass
        self._learn_from_fleet()
        self._reduce_workers(reserve(True))

    def use_leftover_time(self) -> bool:
        """Try the libraries for which there was no time, and tell whether one of them now leads."""
        leader = self.ranking()[:1]
        for start in list(self.left_out):
            if self._affords(start, 0):
                self.left_out.remove(start)
                self._try_unless_claimed(start)
        return self.ranking()[:1] != leader

    def untried_values(self) -> list[str]:
        """List the listed values, and the changes in the kind of work such as cache=true, that were never tried."""
        kinds = [space.listed_values] if self._has_nothing_to_gain() else [space.listed_values, space.first_changes]
        missing = (self._changes(name, changes) for name in self._fastest_first() for changes in kinds)
        return list(dict.fromkeys(f"{knob}={str(value).lower()}" for changes in missing for knob, value in changes))

    def fits(self, candidate: Candidate) -> bool:
        space = self._studies[candidate.library].space
        return space.contains(candidate) and space.fits(candidate)

    def save(self, file: Path) -> None:
        self._learn(trial for trial in self._bench.trials if trial.phase == "sweep")
        save_studies(list(self._studies.values()), file)

    def _screen(self, start: Candidate, reserve: float) -> None:
        if self._has_nothing_to_gain():
            return
        is_first = not any(t.phase == "search" and t.status != "unsupported" for t in self._bench.trials)
        if is_first or self._affords(start, reserve):
            self._try_unless_claimed(start)
        elif not any(candidate.library == start.library for candidate in self._tried):
            self.left_out.append(start)

    def _try_changes(self, name: str, changes: FindChanges, reserve: float) -> None:
        """Try each change that is due. The list is made anew after each, so that the next starts from the best."""
        passed_over: set[Candidate] = set()
        while due := [change for change in self._changes(name, changes).values() if change not in passed_over]:
            passed_over.add(due[0])
            self._try_if_affordable(due[0], reserve, is_asked_for=changes is space.listed_values)

    def _changes(self, name: str, changes: FindChanges) -> space.Changes:
        found = changes(self._studies[name].space, self._anchors(name), self._seen())
        return {change: candidate for change, candidate in found.items() if candidate not in self._tried}

    def _anchors(self, name: str) -> list[Candidate]:
        """List the library's successful candidates, the fastest first.

        One that a limit rules out comes last, as it is still a place to start from.
        """
        succeeded = [trial for trial in self._tried.values() if trial.library == name and trial.status == "ok"]
        return [
            trial.candidate for trial in sorted(succeeded, key=lambda trial: (not self._counts(trial), -trial.rate))
        ]

    def _fastest_first(self) -> list[str]:
        sound = [trial for trial in self._tried.values() if trial.status == "ok"]
        return list(dict.fromkeys(trial.library for trial in sorted(sound, key=lambda trial: -trial.rate)))

    def _seen(self) -> list[Candidate]:
        """A first guess makes several changes at once. If it fails, each of them is still to be tried alone."""
        guesses = [start for study in self._studies.values() for start in study.space.starts()]
        tried = [one for one, trial in self._tried.items() if trial.status == "ok" or one not in guesses]
        return [*tried, *(trial.candidate for trial in self._bench.trials if trial.status == "ok")]

    def _try_if_affordable(self, candidate: Candidate, reserve: float, is_asked_for: bool = False) -> None:
        can_run = self._studies[candidate.library].space.can_run(candidate)
        is_viable = can_run and candidate.library in self._viable_libraries()
        if is_viable and (is_asked_for or not self._has_nothing_to_gain()) and self._affords(candidate, reserve):
            self._try_unless_claimed(candidate)

    def ranking(self) -> list[Candidate]:
        """List the candidates that may be recommended, the most promising first."""
        sound = [candidate for candidate, trial in self._tried.items() if trial.rankable and self._bench.allows(trial)]
        if not sound:
            return []
        # The model discounts luck, but cannot know a lone peak: give the measurement a say too.
        measured = np.log([self._tried[candidate].rate for candidate in sound])
        return [sound[index] for index in np.argsort(-(0.75 * self._model().mean(sound) + 0.25 * measured))]

    def _improve(self, reserve: float) -> bool:
        """Run the proposal with the most expected gain for its time, and tell whether there was one."""
        self._learn_from_fleet()
        leaders = list({candidate.storage: candidate for candidate in reversed(self.ranking())}.values())
        if not leaders:
            return self._try_simpler(reserve)
        model, options = self._model(), []
        for name in self._viable_libraries():
            proposal = self._studies[name].propose(model, leaders)
            if proposal and proposal.gain > _SETTLED and self._affords(proposal.candidate, reserve):
                options.append((proposal.gain / self._bench.expected_seconds(proposal.candidate), name))
        if options:
            study = self._studies[max(options)[1]]
            optuna_trial, candidate = study.ask()
            if not self._fleet or self._fleet.claim(candidate):
                self._measure(study, optuna_trial, candidate)
        return bool(options)

    def _try_simpler(self, reserve: float) -> bool:
        """Try without workers, which cures most of what goes wrong when nothing has worked yet."""
        spaces = [study.space for study in self._studies.values()]
        simplest = [space.candidate({"num_workers": 0, "prefetch": 1}) for space in spaces if space.starts()]
        fresh = [
            candidate for candidate in simplest if candidate not in self._tried and self._affords(candidate, reserve)
        ]
        if fresh:
            self._try(fresh[0])
        return bool(fresh)

    def _has_nothing_to_gain(self) -> bool:
        """Tell whether, without any conversion, the step waits for nothing but an epoch's first batch."""
        return any(
            (is_fed(trial) or trial.metrics.get(Metric.STEADY_UTILISATION, 0) >= FED)
            and not self._studies[trial.library].space.library.needs_conversion(trial.settings)
            for trial in self._tried.values()
            if trial.rankable and self._bench.allows(trial)
        )

    def fed(self) -> list[Candidate]:
        """List the allowed candidates that keep the step busy."""
        return [candidate for candidate, trial in self._tried.items() if is_fed(trial) and self._bench.allows(trial)]

    def _reduce_workers(self, reserve: float) -> None:
        """Bisect for the fewest workers that keep the step busy."""
        if not self.fed():
            return
        cheapest = min(self.fed(), key=self._bench.cost)
        space = self._studies[cheapest.library].space
        fewer = sorted(int(count) for count in space.axes["num_workers"] if int(count) < cheapest.workers)
        fewer = [count for count in fewer if space.may_win(space.candidate(cheapest.settings | {"num_workers": count}))]
        while fewer:
            middle = len(fewer) // 2
            candidate = space.candidate(cheapest.settings | {"num_workers": fewer[middle]})
            if not self._affords(candidate, reserve):
                return
            fewer = fewer[:middle] if is_fed(self._try(candidate)) else fewer[middle + 1 :]

    def _try_unless_claimed(self, candidate: Candidate) -> None:
        """Measure the candidate, unless another machine has done so or is about to."""
        self._learn_from_fleet()
        if candidate not in self._tried and (not self._fleet or self._fleet.claim(candidate)):
            self._try(candidate)

    def _learn_from_fleet(self) -> None:
        self._learn(self._fleet.news() if self._fleet else [])

    def _learn(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            study, known = self._studies.get(trial.library), trial.candidate in self._tried
            if study and study.space.contains(trial.candidate) and not (known or trial.disturbed):
                self._note(study, study.ask(trial.candidate)[0], trial)

    def _try(self, candidate: Candidate) -> Trial:
        study = self._studies[candidate.library]
        return self._tried.get(candidate) or self._measure(study, *study.ask(candidate))

    def _measure(self, study: LibraryStudy, optuna_trial: optuna.Trial, candidate: Candidate) -> Trial:
        peers = [
            trial.rate
            for other, trial in self._tried.items()
            if (other.library, other.storage, other.batch_size)
            == (candidate.library, candidate.storage, candidate.batch_size)
            and trial.rankable
            and self._bench.allows(trial)
        ]
        trial = self._bench.measure(candidate, "search", _CLEAR_LOSER * max(peers) if peers else None)
        self._note(study, optuna_trial, trial)
        if self._fleet:
            self._fleet.report(trial)
        return trial

    def _note(self, study: LibraryStudy, optuna_trial: optuna.Trial, trial: Trial) -> None:
        self._tried[trial.candidate] = trial
        study.tell(optuna_trial, trial, self._counts(trial))

    def _counts(self, trial: Trial) -> bool:
        return trial.status == "ok" and self._bench.allows(trial)

    def _model(self) -> Model:
        """Fit the model to the trials.

        A failure counts as slow, or the search would keep returning to the region that crashes.
        """
        slowest = min(trial.rate for trial in self._tried.values() if self._counts(trial))
        working = {trial.library for trial in self._tried.values() if trial.status == "ok"}
        trials = [trial for trial in self._tried.values() if trial.library in working]
        if len(trials) > _MODELLED:  # its cost grows with the cube: keep the fastest, and the latest
            older = sorted(trials[: -_MODELLED // 2], key=lambda trial: -trial.rate)
            trials = older[: _MODELLED // 2] + trials[-_MODELLED // 2 :]
        rates = [trial.rate if self._counts(trial) else 0.7 * (trial.rate or slowest) for trial in trials]
        return Model(self._prior, [trial.candidate for trial in trials], rates)

    def _viable_libraries(self) -> list[str]:
        working = {trial.library for trial in self._tried.values() if trial.status == "ok"}
        failures: Counter[str] = Counter()
        for trial in self._tried.values():
            failures[trial.library] += _MOST_FAILURES if trial.status == "unsupported" else 1
        return [name for name in self._studies if name in working or 0 < failures[name] < _MOST_FAILURES]

    def _affords(self, candidate: Candidate, reserve: float) -> bool:
        return self._bench.remaining() - self._bench.expected_seconds(candidate) > reserve

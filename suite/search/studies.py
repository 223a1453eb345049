"""Keeps one Optuna study for each library, sampled by expected improvement under the shared model."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from suite.search.model import Model
from suite.search.space import Space
from suite.values.spec import Candidate, Settings, Value
from suite.values.trial import Trial

optuna.logging.set_verbosity(optuna.logging.ERROR)
FORMAT = 1
_RANDOM_DRAWS = 15


class Proposal(NamedTuple):
    gain: float
    candidate: Candidate


def _distribution(values: Sequence[Value]) -> BaseDistribution:
    if any(type(value) is not int for value in values):
        return CategoricalDistribution(values)
    low, high = min(map(int, values)), max(map(int, values))
    return IntDistribution(low, high, log=low > 0)


class ImprovementSampler(optuna.samplers.BaseSampler):
    """This sampler looks around the leaders, and at a few random points. Unlike TPE, it never repeats a setting."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._rng = space, random.Random(seed)
        self.distributions = {name: _distribution(values) for name, values in space.axes.items()}
        self.proposal: Proposal | None = None

    def propose(self, study: optuna.Study, model: Model, leaders: Sequence[Candidate]) -> Proposal | None:
        """Find the untried candidate with the highest expected improvement.

        `leaders` holds the best candidate of any library for each kind of storage, as those rank apart.
        """
        space = self._space
        tried = [space.candidate(trial.params) for trial in study.get_trials(deepcopy=False) if trial.params]
        anchors = [space.candidate(leader.settings) for leader in leaders]
        anchors += [tried[index] for index in np.argsort(-model.mean(tried))[:2]] if tried else []
        pool = [near for anchor in dict.fromkeys(anchors) for near in space.neighbours(anchor)]
        pool += [space.draw(self._rng) for _ in range(_RANDOM_DRAWS)]
        seen = set(tried)
        pool = [candidate for candidate in dict.fromkeys(pool) if candidate not in seen and space.fits(candidate)]
        proposals: list[Proposal] = []
        for leader in leaders:
            rivals = [candidate for candidate in pool if candidate.storage == leader.storage]
            proposals += map(Proposal, model.gain(rivals, leader), rivals) if rivals else []
        self.proposal = max(proposals, key=lambda proposal: proposal.gain, default=None)
        return self.proposal

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Settings:
        return self._space.parameters(self.proposal.candidate) if self.proposal else {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Value:
        return self._rng.choice(self._space.axes[param_name])


class LibraryStudy:
    def __init__(self, space: Space, seed: int) -> None:
        self.space = space
        self._sampler = ImprovementSampler(space, seed)
        self.study = optuna.create_study(study_name=space.library.name, direction="maximize", sampler=self._sampler)

    def propose(self, model: Model, leaders: Sequence[Candidate]) -> Proposal | None:
        return self._sampler.propose(self.study, model, leaders)

    def ask(self, given: Candidate | None = None) -> tuple[optuna.Trial, Candidate]:
        """Begin a trial of `given`, or else of the latest proposal."""
        if given:
            self.study.enqueue_trial(self.space.parameters(given))
        optuna_trial = self.study.ask(self._sampler.distributions)
        return optuna_trial, self.space.candidate(optuna_trial.params)

    def tell(self, optuna_trial: optuna.Trial, trial: Trial, counts: bool) -> None:
        """Report the outcome.

        A trial that failed, or that a limit rules out, is pruned, as Optuna's samplers ignore failures.
        """
        for name, value in (("trial", trial.number), ("status", trial.status), ("reason", trial.reason)):
            optuna_trial.set_user_attr(name, value)
        if counts:
            self.study.tell(optuna_trial, trial.rate)
        else:
            self.study.tell(optuna_trial, state=TrialState.PRUNED)


def save_studies(studies: Sequence[LibraryStudy], file: Path) -> None:
    """Write an SQLite database with a study for each library."""
    file.unlink(missing_ok=True)
    storage = optuna.storages.RDBStorage(f"sqlite:///{file}")
    with storage.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")  # the journal is the record; this is a copy
    for of_library in studies:
        stored = optuna.create_study(storage=storage, study_name=of_library.space.library.name, direction="maximize")
        stored.set_user_attr("format", FORMAT)
        stored.add_trials(trial for trial in of_library.study.trials if trial.state.is_finished())
    storage.engine.dispose()

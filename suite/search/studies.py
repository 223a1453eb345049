"""One Optuna study per library, sampled by expected improvement under the shared model."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from suite.search.model import Model
from suite.search.space import Space
from suite.values.spec import Candidate

optuna.logging.set_verbosity(optuna.logging.ERROR)
_RANDOM_DRAWS = 15


class Proposal(NamedTuple):
    gain: float
    candidate: Candidate


class ImprovementSampler(optuna.samplers.BaseSampler):
    """Looks around the leaders, and at a few random points. Unlike TPE, it never repeats a setting."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._rng = space, random.Random(seed)
        self.distributions: dict[str, Any] = {
            name: CategoricalDistribution(values) for name, values in space.axes.items()
        }
        self.proposal: Proposal | None = None

    def propose(self, study: optuna.Study, model: Model, leaders: Sequence[Candidate]) -> Proposal | None:
        """`leaders` holds the best candidate of any library for each kind of storage; those rank apart."""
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

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
        return self.distributions

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, Any]) -> dict[str, Any]:
        return self._space.parameters(self.proposal.candidate) if self.proposal else {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        return self._rng.choice(param_distribution.choices)


class LibraryStudy:
    def __init__(self, space: Space, seed: int) -> None:
        self.space = space
        self._sampler = ImprovementSampler(space, seed)
        self._study = optuna.create_study(study_name=space.library.name, direction="maximize", sampler=self._sampler)

    def propose(self, model: Model, leaders: Sequence[Candidate]) -> Proposal | None:
        return self._sampler.propose(self._study, model, leaders)

    def ask(self, given: Candidate | None = None) -> tuple[optuna.Trial, Candidate]:
        """A trial of `given`, or else of the latest proposal."""
        if given:
            self._study.enqueue_trial(self.space.parameters(given))
        ticket = self._study.ask(self._sampler.distributions)
        return ticket, self.space.candidate(ticket.params)

    def tell(self, ticket: optuna.Trial, rate: float | None) -> None:
        self._study.tell(ticket, rate, state=TrialState.COMPLETE if rate else TrialState.PRUNED)

"""Divides a search among identical machines, through one Optuna study in a database."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec

import optuna
from optuna.trial import FrozenTrial, TrialState

from suite.system.redact import redact
from suite.values.errors import InputError
from suite.values.spec import Candidate
from suite.values.trial import Trial

FORMAT = 1
_ATTEMPTS = 4  # machines that start together collide in creating the tables
_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 5000, "options": "-c statement_timeout=5000"}


class Fleet:
    def __init__(self, url: str, name: str, claim_seconds: float) -> None:
        """`claim_seconds` is how long a setting stays reserved for a machine that has died."""
        self.name, self.received = name, 0
        self.error: str | None = None
        self._claim_seconds = claim_seconds
        self._claims: dict[Candidate, optuna.Trial] = {}
        self._seen: set[int] = set()
        self._study = _open(url, name)
        if self._study.user_attrs.get("format", FORMAT) > FORMAT:
            raise InputError(f"The study in {redact(url)} is from a newer dataloader-suite. Upgrade to join it.")
        self._study.set_user_attr("format", FORMAT)

    def claim(self, candidate: Candidate) -> bool:
        """Tell whether this machine is to measure the candidate.

        Of two that ask at once, the earlier trial number wins.
        """
        with self._or_go_on_alone() as reachable:
            if reachable:
                optuna_trial = self._ask(candidate)
                if any(other.number < optuna_trial.number and _holds(other, candidate) for other in self._trials()):
                    self._study.tell(optuna_trial, state=TrialState.FAIL)
                    return False
                self._claims[candidate] = optuna_trial
        return True

    def report(self, trial: Trial) -> None:
        with self._or_go_on_alone() as reachable:
            if reachable:
                optuna_trial = self._claims.pop(trial.candidate, None) or self._ask(trial.candidate)
                self._seen.add(optuna_trial.number)
                optuna_trial.set_user_attr("trial", asdict(trial.brief()))
                state = TrialState.COMPLETE if trial.samples_per_s else TrialState.PRUNED
                self._study.tell(optuna_trial, trial.samples_per_s, state=state)

    def news(self) -> list[Trial]:
        """Return the trials that other machines have finished since the last call."""
        fresh = []
        with self._or_go_on_alone() as reachable:
            for other in self._trials() if reachable else []:
                if other.number not in self._seen and "trial" in other.user_attrs:
                    self._seen.add(other.number)
                    fresh.append(Trial(**other.user_attrs["trial"]))
        self.received += len(fresh)
        return fresh

    def _ask(self, candidate: Candidate) -> optuna.Trial:
        optuna_trial = self._study.ask()
        optuna_trial.set_user_attr("claim", asdict(candidate) | {"until": time.time() + self._claim_seconds})
        return optuna_trial

    def _trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    @contextmanager
    def _or_go_on_alone(self) -> Iterator[bool]:
        try:
            yield self.error is None
        except Exception as error:  # whatever the driver raises, this machine has its own results
            self.error = _cause(error)


def _holds(other: FrozenTrial, candidate: Candidate) -> bool:
    claim = other.user_attrs.get("claim")
    if not claim or other.state == TrialState.FAIL or Candidate(claim["library"], claim["settings"]) != candidate:
        return False
    return other.state != TrialState.RUNNING or claim["until"] > time.time()


def _open(url: str, name: str) -> optuna.Study:
    scheme, _, rest = url.partition("://")
    postgres = scheme.startswith("postgres")
    if scheme in ("postgres", "postgresql"):
        url = f"postgresql+{'psycopg' if find_spec('psycopg') or not find_spec('psycopg2') else 'psycopg2'}://{rest}"
    engine = {"connect_args": _TIMEOUTS, "pool_pre_ping": True} if postgres else {}
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            storage = optuna.storages.RDBStorage(url, engine_kwargs=engine)
            return optuna.create_study(storage=storage, study_name=name, direction="maximize", load_if_exists=True)
        except ImportError:
            raise InputError(
                "--study-storage needs its database's driver. For PostgreSQL: pip install 'psycopg[binary]'."
            ) from None
        except Exception as error:
            cause = _cause(error)
            if attempt == _ATTEMPTS or "connection" in cause:
                break
            time.sleep(0.3 * attempt)
    raise InputError(
        f"Cannot open --study-storage ({cause}). Write postgresql://user@host/database, and set PGPASSWORD."
    )


def _cause(error: Exception) -> str:
    return redact(str(error.__cause__ or error).strip().partition("\n")[0])[:300]

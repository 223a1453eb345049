"""What has been learnt about the steps. Each process hears it from the others through the store's notes."""

import json
from collections import Counter
from typing import NamedTuple

from suite.caching.frames import Use
from suite.caching.store import Store

_STRIKES = 3  # opening a file on first use changes the Dataset once in each worker; a counter goes on
# So many cheap samples in a row, and a stretch is no longer recorded: if it has never been costly, and if it has.
_TRIES, _TRIES_ONCE_COSTLY = 3, 32
_RETRY_EVERY = 64  # other samples may cost more


class Objection(NamedTuple):
    file: str
    line: int
    reason: str  # in words that follow "it"


class Lessons:
    def __init__(self, store: Store) -> None:
        self.not_fixed: dict[Use, Objection] = {}
        self.doubted_steps: set[str] = set()  # the names in `not_fixed`, for a quick first look
        self.worthwhile: set[str] = set()  # steps at which a stretch has begun that was kept
        self.difference: Objection | None = None  # where a kept stretch came out otherwise, after which none is used
        self._store, self._notes_read = store, 0
        self._strikes: Counter[Use] = Counter()
        self._cheap_visits: Counter[str] = Counter()
        self._costly_last_time: set[str] = set()

    def catch_up(self, notes_bytes: int) -> None:
        if notes_bytes > self._notes_read:
            for note in self._store.notes(self._notes_read, notes_bytes):
                self._learn(*json.loads(note))
            self._notes_read = notes_bytes

    def refuse(self, use: Use, objection: Objection) -> None:
        if use not in self.not_fixed:
            self._tell("not fixed", use, objection)

    def strike(self, use: Use, objection: Objection) -> None:
        self._strikes[use] += 1
        if self._strikes[use] >= _STRIKES:
            self.refuse(use, objection)

    def found_costly(self, step: str) -> None:
        """It takes two samples in a row, as anything is slow the first time, or when the process is interrupted."""
        if step in self._costly_last_time and step not in self.worthwhile:
            self._tell("worthwhile", (step,), None)
        self._cheap_visits[step] = 0
        self._costly_last_time.add(step)

    def found_difference(self, objection: Objection) -> None:
        self._tell("difference", (), objection)

    def found_cheap(self, steps: list[str]) -> None:
        """A stretch that began at one of its later steps would be cheaper still."""
        self._costly_last_time.discard(steps[0])
        self._cheap_visits.update({steps[0], *set(steps) - self.worthwhile})

    def is_due_a_try(self, step: str) -> bool:
        visits = self._cheap_visits[step]
        if visits < (_TRIES_ONCE_COSTLY if step in self.worthwhile else _TRIES) or visits % _RETRY_EVERY == 0:
            return True
        self._cheap_visits[step] += 1
        return False

    def _tell(self, kind: str, subject: Use, objection: Objection | None) -> None:
        self._learn(kind, subject, objection)
        self._store.add_note(json.dumps([kind, subject, objection]).encode())

    def _learn(self, kind: str, subject: Use, objection: Objection | None) -> None:
        if objection is None:
            self.worthwhile.add(subject[0])
        elif kind == "difference":
            self.difference = Objection(*objection)
        else:
            self.not_fixed.setdefault(tuple(subject), Objection(*objection))
            self.doubted_steps.add(subject[0])

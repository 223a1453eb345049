"""Decides, in one process, when a stretch is replayed, recorded, stored, or computed again and compared."""

import secrets
from collections import Counter

import numpy as np

from suite.caching import fingerprints
from suite.caching.chance import Generators
from suite.caching.fingerprints import Fingerprint, Fingerprints, Obstacle
from suite.caching.frames import Frame
from suite.caching.lessons import Lessons, Objection
from suite.caching.snapshots import Packed
from suite.caching.store import Store
from suite.caching.stretches import Guard, Recording, Start, Unstorable

_RECHECK_EVERY = 498  # replays, besides the first in each process and epoch. 499 is prime: each stretch has its turn
# About what a replay costs. A stretch that computes faster is not kept.
_REPLAY_SECONDS, _REPLAY_BYTES_PER_S = 50e-6, 4e9
# Once a stretch is being kept, a sample must be this many times cheaper to be left out. Otherwise, of those that cost
# about as much as a replay, half would be recorded in vain in every epoch, which costs far more.
_CLEARLY_CHEAPER = 2
_THOROUGH_RECORDINGS = 2  # after the first ones, large parts are not compared again straight away
_MOST_REPLACEMENTS = 2  # of one entry for the same reason, before the step that reads that part is left out


class Keeper:
    def __init__(self, store: Store, owner: bytes, generators: Generators | None) -> None:
        self.store, self.lessons = store, Lessons(store)
        self._owner, self._generators = owner, generators
        self._header = store.header()
        self._epochs_begun = 0  # by this rank
        self.fingerprints = Fingerprints()
        self._rechecked: set[str] = set()
        # Other samples in each process, even without shuffling. No generator of the user's is touched.
        self._replays_until_recheck = secrets.randbelow(_RECHECK_EVERY)
        self._has_met_a_replacement = False
        self._recordings: Counter[str] = Counter()

    @property
    def generators(self) -> Generators:
        self._generators = self._generators or Generators()
        return self._generators

    def catch_up(self, epochs_begun: int) -> None:
        """With the other processes, before each batch."""
        self._epochs_begun = epochs_begun
        epoch, self._header = self._header.epoch, self.store.header()
        self.lessons.catch_up(self._header.notes_bytes)
        if self._header.epoch != epoch:
            self.fingerprints.forget()
            self._rechecked.clear()

    def arrive(self, frames: list[Frame]) -> Recording | bool:
        """At a step that may be fixed. True if a stretch has been replayed from here, and False to just go on."""
        step = frames[-1].step.name
        if self.lessons.difference:
            return False
        if step not in self.lessons.worthwhile:
            return self._may_record(step) and Recording(Start(frames, self.fingerprints))
        start = Start(frames, self.fingerprints)
        packed, failed = self._look_up(start, start.key)
        if failed:
            replacement = self._look_up(start, self._private(start.key))
            if replacement[0]:
                (packed, failed), self._has_met_a_replacement = replacement, True
        if packed is None:
            return self._may_record(step) and Recording(start)
        if failed:
            self._count_as_stale(packed)
            return self._may_record(step) and Recording(start, (*packed.description.failures, failed))
        if self.may_replay(step):
            self.count_a_replay()
            return start.replay(packed)
        self._rechecked.add(step)
        self._replays_until_recheck = self._replays_until_recheck or _RECHECK_EVERY
        return Recording(start, expected=packed)

    def may_replay(self, step: str) -> bool:
        """Not if it is time to compute the stretch again, and compare."""
        return step in self._rechecked and self._replays_until_recheck > 0 and not self.lessons.difference

    def count_a_replay(self) -> None:
        self._replays_until_recheck -= 1

    def likeliest_entry(self, key: bytes) -> np.ndarray | None:
        """Its guards have not been checked."""
        entry = self.store.get(self._private(key)) if self._has_met_a_replacement else None
        return self.store.get(key) if entry is None else entry

    def _look_up(self, start: Start, key: bytes) -> tuple[Packed | None, Guard | None]:
        """The entry, and the first part that has changed since it was made."""
        entry = self.store.get(key)
        if entry is None:
            return None, None
        packed = Packed(entry)
        return packed, start.first_failing(packed.description.guards)

    def _may_record(self, step: str) -> bool:
        return not self._header.is_full and self.lessons.is_due_a_try(step)

    def _count_as_stale(self, packed: Packed) -> None:
        if self._epochs_begun > 1:  # before that, it belongs to a rank whose Dataset differs from ours
            with self.store.editing() as header:
                header.stale_bytes += packed.size

    def finish(self, recording: Recording) -> None:
        start = recording.start
        try:
            buffers = recording.pack()
        except Unstorable as problem:
            if problem.maker:
                self.lessons.refuse(problem.maker.use, Objection(*problem.maker.place, problem.reason))
            return
        if recording.expected:
            self._compare(recording, recording.expected, Packed(np.frombuffer(bytearray().join(buffers), np.uint8)))
        elif recording.seconds < self._least_worth_keeping(start.step, sum(map(len, buffers))):
            self.lessons.found_cheap(recording.steps or [start.step])
        elif not (self._has_changed_the_dataset(recording) or self._reads_what_keeps_changing(recording)):
            self.lessons.found_costly(start.step)
            # Ranks whose Datasets differ would otherwise replace each other's entries for ever.
            self.store.put(self._private(start.key) if recording.failures else start.key, buffers)

    def _least_worth_keeping(self, step: str, size: int) -> float:
        """In seconds of computing."""
        replay = _REPLAY_SECONDS + size / _REPLAY_BYTES_PER_S
        return replay / _CLEARLY_CHEAPER if step in self.lessons.worthwhile else replay

    def _has_changed_the_dataset(self, recording: Recording) -> bool:
        self._recordings[recording.start.step] += 1
        is_thorough = self._recordings[recording.start.step] <= _THOROUGH_RECORDINGS
        changed = recording.start.first_failing(recording.guards, afresh=is_thorough)
        if changed:
            self._recordings[recording.start.step] = 0
            for reader in recording.readers[changed]:
                self.lessons.strike(reader.use, Objection(*reader.place, "changes the Dataset or a global"))
        return changed is not None

    def _reads_what_keeps_changing(self, recording: Recording) -> bool:
        """Such as the number of the epoch. What comes before that step can then be kept for good."""
        latest: Guard | None = recording.failures[-1] if recording.failures else None
        if latest not in recording.readers or recording.failures.count(latest) < _MOST_REPLACEMENTS:
            return False
        for reader in recording.readers[latest]:
            self.lessons.refuse(reader.use, Objection(*reader.place, "reads something that keeps changing"))
        return True

    def _compare(self, recording: Recording, kept: Packed, computed: Packed) -> None:
        before, now = kept.description, computed.description
        if (before.frames, before.variables) != (now.frames, now.variables):
            self._rechecked.discard(recording.start.step)  # we have since learnt to stop elsewhere: try the next
            return
        try:
            digests = {Fingerprint(packed.values()).digest for packed in (kept, computed)}
            is_same = len(digests) == 1
        except Obstacle:  # too large for that
            is_same = kept.has_the_arrays_of(computed)
        if not is_same:
            self.lessons.found_difference(Objection(*recording.costliest[1], "gave something else than before"))

    def _private(self, key: bytes) -> bytes:
        return fingerprints.digest_of(self._owner + key)

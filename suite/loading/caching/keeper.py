"""Decides, in one process, when a stretch is replayed, recorded, stored, or computed again and compared."""

import random
from collections import Counter

import numpy as np

from suite.loading.caching import fingerprints
from suite.loading.caching.chance import Generators
from suite.loading.caching.fingerprints import Fingerprint, Fingerprints, Obstacle
from suite.loading.caching.frames import Frame
from suite.loading.caching.lessons import Lessons, Objection
from suite.loading.caching.snapshots import Packed
from suite.loading.caching.store import Store
from suite.loading.caching.stretches import Description, Guard, Recording, Start, Unstorable

RECHECKED_SHARE = 0.005  # of replays, besides the first in each process and epoch
# About what a replay costs. A stretch that computes faster is not kept.
_REPLAY_SECONDS, _REPLAY_BYTES_PER_S = 15e-6, 4e9
_THOROUGH_RECORDINGS = 2  # after the first ones, large parts are not compared again straight away
_MOST_REPLACEMENTS = 2  # of one entry for the same reason, before the step that reads that part is left out


class Keeper:
    def __init__(self, store: Store, owner: bytes, generators: Generators | None) -> None:
        self.store, self.lessons = store, Lessons(store)
        self._owner, self._generators = owner, generators
        self._header = store.header()
        self._known = Fingerprints()
        self._rechecked: set[str] = set()
        self._recordings: Counter[str] = Counter()

    @property
    def generators(self) -> Generators:
        self._generators = self._generators or Generators()
        return self._generators

    def catch_up(self) -> None:
        """With the other processes, before each batch."""
        epoch, self._header = self._header.epoch, self.store.header()
        self.lessons.catch_up(self._header.notes_bytes)
        if self._header.epoch != epoch:
            self._known, self._rechecked = Fingerprints(), set()

    def arrive(self, frames: list[Frame]) -> Recording | bool:
        """At a step that may be fixed. True if a stretch has been replayed from here, and False to just go on."""
        step = frames[-1].step.name
        if self.lessons.difference:
            return False
        if step not in self.lessons.worthwhile:
            if self._header.is_full or not self.lessons.is_due_a_try(step):
                return False
            return Recording(Start(frames, self._known))
        start, failures = Start(frames, self._known), None
        for key in (self._private(start.key), start.key):
            entry = self.store.get(key)
            if entry is None:
                continue
            packed = Packed(entry)
            description = Description(*packed.description)
            failed = start.first_failing(description.guards)
            if failed is None and self._is_due_a_recheck(step):
                return Recording(start, expected=packed)
            if failed is None:
                return start.replay(packed)
            if failures is None:
                failures = (*description.failures, failed)
                with self.store.editing() as header:
                    header.stale_bytes += packed.size
        return False if self._header.is_full else Recording(start, failures or ())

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
        elif recording.seconds < _REPLAY_SECONDS + sum(map(len, buffers)) / _REPLAY_BYTES_PER_S:
            self.lessons.found_cheap(recording.steps or [start.step])
        elif not (self._has_changed_the_dataset(recording) or self._reads_what_keeps_changing(recording)):
            self.lessons.found_worthwhile(start.step)
            # Ranks whose Datasets differ would otherwise replace each other's entries for ever.
            self.store.put(self._private(start.key) if recording.failures else start.key, buffers)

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

    def _is_due_a_recheck(self, step: str) -> bool:
        if step not in self._rechecked:
            self._rechecked.add(step)
            return True
        return _UNSEEDED.random() < RECHECKED_SHARE

    def _compare(self, recording: Recording, kept: Packed, computed: Packed) -> None:
        before, now = Description(*kept.description), Description(*computed.description)
        if (before.frames, before.variables) != (now.frames, now.variables):
            self._rechecked.discard(recording.start.step)  # we have since learnt to stop elsewhere: try the next
            return
        try:
            digests = {Fingerprint(packed.values(len(now.variables))).digest for packed in (kept, computed)}
        except Obstacle:
            return
        if len(digests) > 1:
            self.lessons.found_difference(Objection(*recording.costliest[1], "gave something else than before"))

    def _private(self, key: bytes) -> bytes:
        return fingerprints.digest_of(self._owner + key)


_UNSEEDED = random.SystemRandom()  # choosing must not draw from a generator that the user has seeded

"""Keeps account of the user's files through a study, and decides what is done with each change.

A study is a series of periods: a run of the script, trials, another run. Each begins with a snapshot, and is settled
against that and against the notes of `system/protection.py`. The ledger is saved, so another process can finish it.
"""

import os
import pickle
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from suite.runner.borrowing import restoring, snapshot
from suite.runner.borrowing.changes import Outcome
from suite.runner.borrowing.snapshot import Scope, Snapshot
from suite.system import processes, protection
from suite.system.originals import Original, Originals, State, is_under

_FILE = "ledger.pickle"


@dataclass
class Ledger:
    folder: Path
    kept: Path
    scope: Scope
    before: Snapshot = field(default_factory=Snapshot)
    runs: int = 0
    is_running: bool = False  # the script itself, as opposed to trials
    # What the script has made. It stays until its next start or the study's end, as the trials may read it.
    outputs: dict[str, State] = field(default_factory=dict)
    changes: list[tuple[Outcome, str]] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path) -> "Ledger":
        return pickle.loads((folder / _FILE).read_bytes())

    def save(self) -> None:
        (self.folder / "partial").write_bytes(pickle.dumps(self))
        (self.folder / "partial").replace(self.folder / _FILE)

    def begin(self, is_running: bool) -> int:
        """A period. Gives the number of files that have no copy."""
        self.before, self.is_running = snapshot.take(self.scope), is_running
        if is_running:
            self.runs += 1
            (self.folder / protection.TRAINING_MARK).unlink(missing_ok=True)
        without_a_copy = snapshot.copy(self.before, Originals(self.folder))
        self.save()
        return without_a_copy

    def settle(self, were_open: Collection[str] = (), until_ns: int | None = None) -> None:
        """Ends a period. `were_open` are the files that the script was writing. After `until_ns` it wrote none."""
        originals = Originals(self.folder)
        noted = originals.noted()
        scripts = {*noted, *were_open}
        known = {path: Original(state, None) for path, state in self.before.states.items()}
        changed = {path: old for path, old in (noted | known).items() if State.of(path) != old.state}
        new = [path for path, old in changed.items() if not old.state.exists] + self._new_entries()
        changed = {path: old for path, old in changed.items() if old.state.exists and not self.scope.spares(path)}
        in_use = processes.files_being_written(self._outsiders()) if changed or new else set()

        self._settle_new(new, scripts, set(were_open), in_use, until_ns)
        for path in sorted(changed):  # a folder before its entries
            if path in self.outputs:
                self.outputs[path] = State.of(path) if path in scripts else self.outputs[path]
                continue
            original = self._with_content(path, changed[path], noted.get(path))
            is_scripts = (self.is_running or path in scripts) and _precedes(path, until_ns)
            self._settle_changed(path, original, is_scripts, path in in_use)
        self.before, self.is_running = Snapshot(), False
        self.save()
        for path in noted:
            originals.forget(path)

    def discard(self, folders: list[str]) -> None:
        """What the script's start-up has made in these is no data."""
        for outcome, path in list(self.changes):
            is_the_scripts = outcome is Outcome.FROM_START_UP
            if is_the_scripts and any(is_under(path, folder) for folder in folders):
                self.changes.remove((outcome, path))
                self.outputs[path] = State.of(path)
        self.save()

    def set_outputs_aside(self) -> None:
        """Or the script, and later the real training, might resume from a checkpoint of a few steps."""
        in_use = processes.files_being_written(self._outsiders()) if self.outputs else set()
        for path, state in sorted(self.outputs.items(), reverse=True):  # a folder after its entries
            now = State.of(path)
            if now.is_folder:
                with suppress(OSError):
                    os.rmdir(path)
            elif now == state and path not in in_use:
                self._set_aside(path)
            elif now.exists:
                self.changes.append((Outcome.NEW, path))
        self.outputs.clear()
        self.save()

    def _outsiders(self) -> list[int]:
        return processes.others_than(processes.marked(protection.FOLDER_VARIABLE, str(self.folder)))

    def _new_entries(self) -> list[str]:
        entries: list[str] = []
        for folder in self.before.listed:
            entries += [path for path in snapshot.entries(folder) or () if path not in self.before.states]
        return entries

    def _with_content(self, path: str, original: Original, noted: Original | None) -> Original:
        """The snapshot is the earlier, so its copy is the first choice."""
        copy = Originals(self.folder).copy_of(path, original.state)
        if copy.exists():
            return Original(original.state, copy)
        if noted and noted.state._replace(changed_ns=0) == original.state._replace(changed_ns=0):
            return noted
        return original

    def _settle_changed(self, path: str, original: Original, is_scripts: bool, is_in_use: bool) -> None:
        try:
            if restoring.has_same_content(path, original):
                if is_scripts and original.state.is_file and not is_in_use:
                    restoring.restore_attributes(path, original.state)
            elif original.state.is_file and original.content is None:
                self.changes.append((Outcome.NO_COPY, path))
            elif is_in_use or not is_scripts:
                self._leave(path, original, Outcome.IN_USE if is_in_use else Outcome.NOT_THE_SCRIPTS)
            else:
                outcome = Outcome.PUT_BACK if os.path.lexists(path) else Outcome.RECREATED
                restoring.put_back(path, original, self.kept / "displaced")
                if not original.state.is_folder:
                    self.changes.append((outcome, path))
        except OSError:
            self._leave(path, original, Outcome.FAILED)

    def _leave(self, path: str, original: Original, outcome: Outcome) -> None:
        if not original.state.is_folder:
            self.changes.append((outcome, path))
        if original.content:
            restoring.link_or_copy(original.content, restoring.place_for(path, self.kept / "earlier"))

    def _settle_new(
        self, new: list[str], scripts: set[str], were_open: set[str], in_use: set[str], until_ns: int | None
    ) -> None:
        training_began = State.of(str(self.folder / protection.TRAINING_MARK))
        for top in sorted(set(new)):
            if self.scope.spares(top) or self._is_in_a_cache(top):
                continue
            for path in protection.tree(top):
                state = State.of(path)
                if state.is_special or self.scope.spares(path) or "__pycache__" in Path(path).parts:
                    continue
                is_scripts = (top in scripts or path in scripts) and _precedes(path, until_ns) and path not in in_use
                # Once it has started up, it has all the data that it needs.
                has_started_up = self.runs > 1 or not self.is_running
                is_from_training = training_began.exists and state.modified_ns >= training_began.modified_ns
                if state.is_folder:
                    self.outputs |= {path: state} if is_scripts else {}
                elif not is_scripts:
                    self.changes.append((Outcome.NEW, path))
                elif snapshot.database_of(path) in self.before.states:
                    self._set_aside(path)  # SQLite would apply it to the database that is put back
                elif has_started_up or is_from_training or path in were_open:
                    self.outputs[path] = state
                else:
                    self.changes.append((Outcome.FROM_START_UP, path))

    def _is_in_a_cache(self, path: str) -> bool:
        """What libraries download and compile there is of use to the next run."""
        caches = (tempfile.gettempdir(), os.environ.get("XDG_CACHE_HOME") or "~/.cache", "~/.config", "~/.triton")
        for cache in (os.path.realpath(os.path.expanduser(folder)) for folder in caches):
            places_in_it = [place for place in self.scope.places if place != cache and is_under(place, cache)]
            if is_under(path, cache) and not any(is_under(path, place) for place in places_in_it):
                return True
        return False

    def _set_aside(self, path: str) -> None:
        try:
            restoring.set_aside(path, self.kept / "new")
            self.changes.append((Outcome.SET_ASIDE, path))
        except OSError:
            self.changes.append((Outcome.FROM_START_UP, path))


def _precedes(path: str, moment_ns: int | None) -> bool:
    """Whether its last change does. That holds for what is gone, since putting that back displaces nothing."""
    return moment_ns is None or State.of(path).changed_ns <= moment_ns

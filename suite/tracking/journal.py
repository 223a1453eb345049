"""Keeps a study on disk. Everything is written here before MLflow hears of it, so a crash of either loses nothing."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from suite.system import cache
from suite.values.result import FORMAT, Result, check_format, from_document, to_document
from suite.values.spec import Json
from suite.values.trial import Trial

_SHORTEST_ID = 8


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.header: Json = cache.read_json(folder / "study.json")
        self._lock = threading.Lock()  # the uploader writes too
        check_format(self.header, folder)

    @classmethod
    def create(cls, **header: object) -> Journal:
        folder = cache.folder("studies") / uuid.uuid4().hex
        (folder / "trials").mkdir(parents=True)
        cache.write_json(folder / "study.json", {"format": FORMAT, "run_id": None, "pending": True} | header)
        return cls(folder)

    @classmethod
    def all(cls) -> Iterator[Journal]:
        for header in sorted((cache.root() / "studies").glob("*/study.json")):
            with suppress(OSError, ValueError):  # one that is damaged must not stop every other study
                if cache.read_json(header).get("format") == FORMAT:
                    yield cls(header.parent)

    @classmethod
    def find(cls, run_id: str) -> Journal | None:
        """Find a study by any of its ids, or by their first 8 characters or more."""
        for journal in cls.all() if len(run_id) >= _SHORTEST_ID else ():
            ids = (journal.run_id, journal.folder.name, journal.header.get("launcher_run_id") or "")
            if any(known_id.startswith(run_id) for known_id in ids):
                return journal
        return None

    @property
    def run_id(self) -> str:
        """The id is MLflow's or, until MLflow has been reached, our own."""
        return self.header["run_id"] or self.folder.name

    @property
    def result_file(self) -> Path:
        return self.folder / "result.json"

    @property
    def report_file(self) -> Path:
        return self.folder / "report.html"

    @property
    def plots_folder(self) -> Path:
        return self.folder / "plots"

    @property
    def optuna_file(self) -> Path:
        return self.folder / "optuna.db"

    def update(self, **fields: object) -> None:
        with self._lock:
            self.header |= fields
            cache.write_json(self.folder / "study.json", self.header)

    def save(self, trial: Trial) -> None:
        with self._lock:
            cache.write_json(self.folder / "trials" / f"{trial.number:05}.json", asdict(trial))

    def trials(self) -> list[Trial]:
        return [Trial(**cache.read_json(file)) for file in sorted((self.folder / "trials").glob("[0-9]*.json"))]

    def result(self) -> Result:
        return from_document(cache.read_json(self.result_file), self.result_file)

    def save_result(self, result: Result) -> None:
        cache.write_json(self.result_file, to_document(result))

"""Where a study's trials go: the journal first, then the terminal and MLflow."""

import time
from dataclasses import dataclass, field

from suite.report.live import Live
from suite.study.measuring.budget import Clock
from suite.tracking.journal import Journal
from suite.tracking.recorder import Recorder
from suite.values.notices import Notice
from suite.values.spec import Candidate
from suite.values.trial import Phase, Trial


@dataclass
class Logbook:
    journal: Journal
    recorder: Recorder
    live: Live
    clock: Clock
    trials: list[Trial]
    notices: list[Notice] = field(default_factory=list)

    def record(self, trial: Trial) -> None:
        trial.number = len(self.trials) + 1
        self.journal.save(trial)
        self.trials.append(trial)
        self.live.finished(trial, self.clock.elapsed())
        self.recorder.sync()

    def refuse(self, candidate: Candidate, phase: Phase, reason: str) -> None:
        """What cannot run gets one trial that says why."""
        if not any(trial.candidate == candidate and trial.status == "unsupported" for trial in self.trials):
            self.record(Trial(candidate.library, candidate.settings, "unsupported", reason, phase, started=time.time()))

    def warn_now(self, warning: Notice) -> None:
        self.notices.append(warning)
        self.live.say(warning.message, "yellow")

"""How long a trial will take."""

import statistics
from dataclasses import dataclass

from suite.loading.library import Library
from suite.study.clock import Clock
from suite.study.data import StudyData
from suite.trial.rate import BUFFERS_PER_EPOCH
from suite.values.metrics import Metric
from suite.values.spec import Candidate
from suite.values.trial import Trial


@dataclass(frozen=True)
class Estimates:
    data: StudyData
    clock: Clock
    trials: list[Trial]

    def seconds(self, library: Library, candidate: Candidate) -> float:
        peers = self._most_alike(candidate)
        work = self._work(library, candidate)
        if not peers:
            return library.startup_seconds + max(work, self.clock.window_seconds) + 1
        scale = max(1, work / self._work(library, peers[-1].candidate))
        return statistics.median(map(_recurring_seconds, peers[-3:])) * scale + 0.2

    def _most_alike(self, candidate: Candidate) -> list[Trial]:
        same_format = [
            trial
            for trial in self.trials
            if trial.rankable and (trial.library, trial.candidate.storage) == (candidate.library, candidate.storage)
        ]
        return [trial for trial in same_format if trial.candidate == candidate] or same_format

    def _work(self, library: Library, candidate: Candidate) -> float:
        """Seconds for the epochs that a window needs, at the guessed rate."""
        epoch = self.data.epoch_samples
        per_round = max(2, candidate.workers) * candidate.batch_size
        buffered = candidate.workers * candidate.batch_size * candidate.prefetch
        skips_one = self.data.reads_remotely(library, candidate.settings) or buffered * BUFFERS_PER_EPOCH > epoch
        epochs = self.data.options.epochs or (2 if skips_one else 1)
        return (epochs * epoch + min(epoch, per_round)) / self.data.ceiling(candidate.workers)


def _recurring_seconds(trial: Trial) -> float:
    """Without what only a library's first trial pays: its import, conversion and pixel audit."""
    return trial.seconds - trial.metrics.get(Metric.PREPARATION, 0) - trial.metrics.get(Metric.PIXEL_CHECK, 0)

"""Compares the user's batches, under a trial's real concurrency, with what one process reads."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple

from torch.utils.data import DataLoader

from suite.catalog.knobs import BATCH_SIZE, IN_ORDER, WORKERS
from suite.system import forks, internals
from suite.trial import digests
from suite.trial.audit import WrongContent
from suite.trial.comparison import differing_parts
from suite.trial.digests import Digests
from suite.trial.process import seed_process
from suite.user_loader import inspection
from suite.user_loader.aliases import Key
from suite.user_loader.feed import DatasetReader
from suite.user_loader.samples import WorkerStart
from suite.user_loader.state import Snapshot
from suite.user_loader.traits import is_lightnings_seeding
from suite.user_loader.tuning import Tuning
from suite.user_loader.whole_batches import as_it_is

_PASS_SECONDS = 0.2
_MOST_SAMPLES = 128
_BATCH = 4  # small, so that many are in flight at once; even, as mixup needs
_SECOND_LOOKS = 20
_CHANCE = 1e-3  # of calling draws repeated that are not


class _Read(NamedTuple):
    number: int  # of the batch
    seed: int | None  # None: the worker's own random state


class _Digesting(DatasetReader):
    """Each item of this Dataset is the digest of one of the user's batches, read and collated under a seed."""

    def __init__(self, loader: DataLoader, batches: list[list[Key]]) -> None:
        super().__init__(loader.dataset, loader.batch_sampler is not None)
        self.collate, self.batches = loader.collate_fn, batches

    def __getitem__(self, read: _Read) -> tuple[_Read, Digests]:
        if read.seed is not None:
            seed_process(read.seed)
        samples = self.fetch(self.batches[read.number])
        return read, digests.of(self.collate(samples if self.batched else samples[0]))


@dataclass(frozen=True)
class Reference:
    batches: list[Digests]
    unseedable: set[str]  # parts that vary under one seed: they come from a generator that we cannot reach
    random: set[str]  # those, and the parts that follow the seed
    varying_share: float  # of the batches, between two seeds

    @property
    def parts(self) -> set[str]:
        return {part for batch in self.batches for part in batch}


class SeededBatches:
    """Reads a few small batches of the user's Dataset in several ways, each batch under a seed of its own."""

    def __init__(self, loader: DataLoader, sample_seconds: float) -> None:
        self._loader = loader
        samples = max(2, min(_MOST_SAMPLES, int(_PASS_SECONDS / sample_seconds)))
        size = min(_BATCH, samples // 2)
        keys = iter(internals.index_sampler(loader))
        if loader.batch_sampler is None:
            batches = [[key] for key in islice(keys, samples)]
        elif inspection.fixes_batch_size(loader):  # its collate function may count on whole batches
            batches = [list(batch) for batch in islice(keys, max(2, samples // inspection.batch_size(loader)))]
        else:
            flat = list(islice(inspection.sampler(loader), samples // size * size))
            batches = [flat[start : start + size] for start in range(0, len(flat), size)]
        self._dataset = _Digesting(loader, batches)
        self._seeded = [_Read(number, number) for number in range(len(batches))]

    def reference(self) -> Reference:
        """Reads each batch twice under one seed, in two orders, and once under another."""
        count = len(self._seeded)
        other_seeds = [_Read(number, 10_000 + number) for number, _ in self._seeded]
        read = self._in_one_worker([*self._seeded, *self._seeded[::-1], *other_seeds])
        first, again, reseeded = read[:count], read[count : 2 * count][::-1], read[2 * count :]
        unseedable = set().union(*map(differing_parts, first, again))
        by_seed = list(map(differing_parts, first, reseeded))
        varying_share = sum(map(bool, by_seed)) / count
        return Reference(first, unseedable, unseedable.union(*by_seed), varying_share)

    def check(self, tuning: Tuning, reference: Reference) -> tuple[str | None, float]:
        """Returns what is wrong under the tuned workers or threads, and the share of the parts that were compared."""
        workers, in_threads = WORKERS.of(tuning.settings), tuning.library.uses_threads(tuning.settings)
        reads = list(islice(cycle(self._seeded), max(len(self._seeded), 2 * workers)))
        with _eager_switching() if in_threads else forks.keeping_read_positions():
            delivered = list(self._tuned(tuning, reads, workers))
        if sorted(read for read, _ in delivered) != sorted(reads):
            return f"delivered {len(delivered)} batches that are not the {len(reads)} asked for, each once", 0.0
        # Threads share the generators that we seed, so they can be held only to what no seed changes.
        skipped = reference.random if in_threads else reference.unseedable
        wrong = [differing_parts(batch, reference.batches[read.number]) - skipped for read, batch in delivered]
        if any(wrong) and not in_threads:
            skipped = skipped | self._rarely_varying(reference)
            wrong = [parts - skipped for parts in wrong]
        if any(wrong):
            return _mismatch(wrong, workers, in_threads), 0.0
        return None, len(reference.parts - skipped) / max(1, len(reference.parts))

    def draws_repeat(self, tuning: Tuning, reference: Reference) -> bool:
        """Tells whether two workers, or two epochs, make the same draws when they read the same batches."""
        if (1 - reference.varying_share) ** len(self._seeded) > _CHANCE:
            return False
        workers = min(2, WORKERS.of(tuning.settings))
        # What varies under our seeds comes from the Dataset's own generator or, without one, from what it has read.
        holds_a_generator = Snapshot(dataset=self._loader.dataset, collate_fn=self._loader.collate_fn).holds_a_generator
        own_draws = reference.unseedable if holds_a_generator else set()
        for parts, seeded in ((own_draws, True), (reference.random - own_draws, False)):
            if not parts:
                continue
            reads = [_Read(number, seed if seeded else None) for number, seed in self._seeded for _ in range(workers)]
            loader, sequences = self._tuned(tuning, reads, workers), []
            for _ in range(2):
                with forks.keeping_read_positions():
                    epoch = [tuple(batch_digests.get(part) for part in sorted(parts)) for _, batch_digests in loader]
                sequences += [tuple(epoch[worker::workers]) for worker in range(workers)]
            if len(set(sequences)) < len(sequences):
                return True
        return False

    def _rarely_varying(self, reference: Reference) -> set[str]:
        """Finds the parts that a generator of the user's changes only now and then, which is no race."""
        read = self._in_one_worker(self._seeded * _SECOND_LOOKS)
        return set().union(*map(differing_parts, read, reference.batches * _SECOND_LOOKS))

    def _in_one_worker(self, reads: Sequence[_Read]) -> list[Digests]:
        with forks.keeping_read_positions():
            return [batch_digests for _, batch_digests in self._plain(reads, workers=1)]

    def _tuned(self, tuning: Tuning, reads: Sequence[_Read], workers: int) -> DataLoader:
        """Builds a loader with the tuned workers or threads, but with none of the knobs that change samples."""
        knobs = tuning.library.without_image_knobs().knobs
        settings = tuning.settings | {BATCH_SIZE.name: 1, WORKERS.name: workers, IN_ORDER.name: True}
        settings = {name: value for name, value in settings.items() if name in knobs}
        return Tuning(tuning.library, settings).apply(self._plain(reads, workers))

    def _plain(self, reads: Sequence[_Read], workers: int) -> DataLoader:
        init = self._loader.worker_init_fn
        return DataLoader(
            self._dataset,
            batch_size=None,
            sampler=reads,
            collate_fn=as_it_is,
            num_workers=workers,
            worker_init_fn=WorkerStart(init) if init and not is_lightnings_seeding(init) else None,
            multiprocessing_context=self._loader.multiprocessing_context if workers else None,
            generator=self._loader.generator,
        )


@contextmanager
def _eager_switching() -> Iterator[None]:
    """Switches threads all the time, to show a race that Python's usual 5 ms would hide for hours."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def _mismatch(wrong: list[set[str]], workers: int, in_threads: bool) -> str:
    count, part = len(list(filter(None, wrong))), min(set().union(*wrong))
    if in_threads:
        advice = (
            "Threads share your Dataset, which probably keeps something on itself between lines, such as a random "
            "parameter or a file's position. Keep that in local variables, or use worker processes"
        )
    else:
        advice = (
            "The workers probably share a file or a connection that was opened before they started. "
            "Open it in each worker, on first use or in a worker_init_fn"
        )
    kind = "threads" if in_threads else "workers"
    return WrongContent(
        f"wrong content: with {workers} {kind}, batch{part} differs from what one process reads "
        f"in {count} of {len(wrong)} batches. {advice}"
    )

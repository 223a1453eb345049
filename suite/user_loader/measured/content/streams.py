"""Checks that the workers of an IterableDataset together deliver what one process would."""

import sys
from collections import Counter
from itertools import islice
from types import FrameType
from typing import NamedTuple

from torch.utils.data import DataLoader, IterDataPipe, get_worker_info

from suite.system import forks
from suite.trial import digests
from suite.trial.audit import WrongContent
from suite.trial.comparison import differing_parts
from suite.trial.digests import Digests
from suite.user_loader.aliases import WorkerInit
from suite.user_loader.feed import CloudPickled

_STARTS = 16  # samples at the start of each worker's stream
_WHOLE_SECONDS = 0.5  # a stream that takes longer is not read to its end

_SHARDING_ADVICE = (
    "Give each worker its share in __iter__: `info = torch.utils.data.get_worker_info()`, then "
    "`itertools.islice(source, info.id, None, info.num_workers) if info else source`."
)

_seen: list[bool] = []  # in a worker: not empty once the stream has called get_worker_info


class _Tagged(NamedTuple):
    worker: int
    asked_which_worker: bool
    samples: list[Digests]


class _Tagger(CloudPickled):
    """Notes which worker made each batch, and whether the stream called `get_worker_info` under any name."""

    def __init__(self, init: WorkerInit | None) -> None:
        self.init = init

    def start(self, worker: int) -> None:
        if self.init:
            self.init(worker)
        _seen.clear()
        sys.setprofile(_watch)

    def collate(self, samples: list[object]) -> _Tagged:
        sys.setprofile(None)
        worker = get_worker_info()
        return _Tagged(worker.id if worker else 0, bool(_seen), list(map(digests.of, samples)))


def _watch(frame: FrameType, event: str, argument: object) -> None:
    if frame.f_code is get_worker_info.__code__:
        _seen.append(True)
        sys.setprofile(None)


def check(loader: DataLoader, workers: int, population: int | None, sample_seconds: float) -> str | None:
    """Returns what is wrong, or None. Only a short stream is read to its end."""
    # A stream that makes its own batches makes others with other workers.
    is_comparable = loader.batch_sampler is not None
    if population and is_comparable and population * sample_seconds < _WHOLE_SECONDS:
        most = 2 * population // _STARTS + 2 * workers
        read = _read(loader, workers, most)
        return _repeats(loader, read, population) or _differs(read, _read(loader, 1, most), _read(loader, 1, most))
    return _repeats(loader, _read(loader, workers, workers), population)


def repeats_in_each(workers: int) -> str:
    return f"the IterableDataset repeats itself in each of {workers} workers. {_SHARDING_ADVICE}"


def _read(loader: DataLoader, workers: int, batches: int) -> list[_Tagged]:
    tagger = _Tagger(loader.worker_init_fn)
    tagged = DataLoader(
        loader.dataset,
        _STARTS,
        num_workers=workers,
        prefetch_factor=1,
        collate_fn=tagger.collate,
        worker_init_fn=tagger.start,
        multiprocessing_context=loader.multiprocessing_context,
    )
    with forks.keeping_read_positions():
        return list(islice(tagged, batches))


def _repeats(loader: DataLoader, read: list[_Tagged], population: int | None) -> str | None:
    starts: dict[int, tuple[str, ...]] = {}
    for batch in read:
        starts.setdefault(batch.worker, tuple(map(repr, batch.samples)))
    # A stream of equal samples starts alike in all workers however it is sharded.
    varied = [start for start in starts.values() if len(set(start)) > max(1, len(start) / 2)]
    alike = len(set(varied)) < len(varied)
    # An endless stream may rely on each worker's own seed. A finite one has to know its worker to take a share.
    is_told = loader.worker_init_fn is not None or isinstance(loader.dataset, IterDataPipe)
    is_aware = is_told or any(batch.asked_which_worker for batch in read)
    too_many = population and sum(len(batch.samples) for batch in read) > 1.5 * population
    if len(starts) > 1 and (alike or too_many or (population and not is_aware)):
        return repeats_in_each(len(starts))
    return None


def _differs(read: list[_Tagged], alone: list[_Tagged], again: list[_Tagged]) -> str | None:
    """Compares the samples in any order, and only in the parts that two readings by one worker agree on."""
    ours, first, second = map(_counts_by_part, (read, alone, again))
    wrong = (differing_parts(ours, first) - differing_parts(first, second)) & first.keys()
    if not wrong:
        return None
    part = min(wrong)
    delivered, expected = ours.get(part, Counter()), first[part]
    return WrongContent(
        f"wrong content: sample{part} lacks {(expected - delivered).total()} of the {expected.total()} values "
        f"that one worker reads, and has {(delivered - expected).total()} others. Check how the stream is "
        "divided among workers, and open its files in __iter__"
    )


def _counts_by_part(read: list[_Tagged]) -> dict[str, Counter[int]]:
    counts: dict[str, Counter[int]] = {}
    for batch in read:
        for sample in batch.samples:
            for part, digest in sample.items():
                counts.setdefault(part, Counter())[digest] += 1
    return counts

"""Holds what a study knows of a training script: its loaders, and its speed with and without the winner."""

from dataclasses import dataclass, field

from suite.values.caching import epochs_until_ahead
from suite.values.spec import Settings

# What the Hugging Face Trainer passes on by itself.
TRAINING_ARGUMENTS = {
    "batch_size": "per_device_train_batch_size",
    "num_workers": "dataloader_num_workers",
    "prefetch_factor": "dataloader_prefetch_factor",
    "persistent_workers": "dataloader_persistent_workers",
    "pin_memory": "dataloader_pin_memory",
}


@dataclass(frozen=True)
class LoaderKey:
    """Tells one of a script's loaders from the others, and finds it again in a later run. None: not known."""

    built_at: str | None = None  # the line of the user's code that is nearest to its constructor
    calls: str | None = None  # a digest of the calls that led there, which survives edits elsewhere in the file
    dataset: str | None = None  # the name of its class
    samples: int | None = None
    shuffles: bool | None = None

    def describe(self) -> str:
        size = "" if self.samples is None else f" of {self.samples:,} samples"
        return f"{self.built_at or 'an unknown line'} ({self.dataset or 'a Dataset'}{size})"


@dataclass(frozen=True)
class Pace:
    """This is the speed of one pass over a loader, with the steps that consume its batches."""

    start: float  # seconds that a pass pays once, mostly to start the workers
    batch: float  # seconds
    step: float = 0.0  # the part of `batch` in which the script did not wait for it, if that was measured

    def seconds(self, batches: float) -> float:
        return self.start + self.batch * batches


@dataclass
class ScriptLoader:
    key: LoaderKey
    batches: int | None = None  # that the script draws in one pass; None for a stream of unknown length
    batch_samples: float = 1.0  # on average, in one rank
    passes: float = 0.0  # in each epoch of training; 0 if the script was not seen to make any
    step: str = "none"  # what consumes a batch, as --step takes it
    flags: dict[str, str] = field(default_factory=dict)  # by DataLoader argument, the script's own option for it
    changes: Settings = field(default_factory=dict)  # for any loader but the training one, which gets the winner
    left_out: str | None = None  # why it could not be tuned
    pace: Pace | None = None  # as the script stands
    tuned_pace: Pace | None = None
    first_tuned_pace: Pace | None = None  # of the first pass, where that fills a cache
    is_measured: bool = False  # whether those paces come from the script itself, and not from trials
    built_by: str | None = None  # the library, or its function, that builds it for the script
    keywords: dict[str, str] = field(default_factory=dict)  # by DataLoader argument, that function's own for it
    restarts_workers: bool = False  # for each pass
    every_seconds: float | None = None  # of training, after which it makes a pass, if it goes by the clock

    def takes(self, argument: str) -> bool:
        """Tells whether the script can give the loader this argument of a DataLoader."""
        return self.built_by is None or argument in self.flags or argument in self.keywords

    def seconds(self, tuned: bool) -> float | None:
        """Returns the length of one pass, if that is known."""
        pace = self.tuned_pace if tuned else self.pace
        return pace.seconds(self.batches) if pace and self.batches else None

    def rate(self, tuned: bool) -> float:
        """Returns the samples/s of one rank, over a whole pass if that has a known end."""
        pace = self.tuned_pace if tuned else self.pace
        assert pace
        return self.batch_samples / (pace.seconds(self.batches) / self.batches if self.batches else pace.batch)

    def epochs_until_ahead(self) -> int | None:
        """Counts the epochs until a cache has repaid its filling. Returns None if it never does."""
        assert self.pace and self.tuned_pace
        batches, first = self.batches or 1, self.first_tuned_pace or self.tuned_pace
        return epochs_until_ahead(*(pace.seconds(batches) for pace in (first, self.tuned_pace, self.pace)))

    @property
    def gain(self) -> float:
        return self.rate(tuned=True) / self.rate(tuned=False)


@dataclass(frozen=True)
class FewerThreads:
    """This says what the script made with the winner, when PyTorch had fewer threads in the training process."""

    count: int
    gain: float  # over the winner alone
    is_applied: bool = False  # as it was accepted, and gains. The script's other figures then include it


@dataclass
class ScriptResult:
    training: ScriptLoader
    others: list[ScriptLoader] = field(default_factory=list)
    framework: str | None = None  # whose Trainer runs it: lightning or transformers
    takes_training_arguments: bool = False  # the Hugging Face Trainer builds its loaders from those
    start_up_seconds: float = 0.0  # until it first asks for a training batch
    new_iterator_at: str | None = None  # the line at which it makes one for each step
    new_iterator_seconds: float = 0.0  # that each step waits for that
    has_unseen_validation: bool = False  # its Trainer validates, but was not seen to
    is_prefetched: bool = False  # by another thread than the one that trains
    samples_per_s: float | None = None  # this and the next: of training, measured in the script
    tuned_samples_per_s: float | None = None
    speedup: float | None = None  # of an epoch with its validation; a prediction if there are no such rates
    not_measured: str | None = None  # why there are none
    overruled: str | None = None  # the trials' winner, in words, if the script itself spoke against it
    overruled_because: str | None = None
    epochs: int | None = None  # for which it will train, if that is known
    threads_sleep: bool = False  # with the winner, PyTorch's idle threads do, and leave their cores to the workers
    threads: FewerThreads | None = None
    has_suite: bool = True  # its environment can import it

    @property
    def may_load_in_place(self) -> bool:
        """Tells whether the script could pass its loader through `suite.load`."""
        is_out_of_reach = self.takes_training_arguments or (self.training.built_by and not self.training.keywords)
        return self.has_suite and not is_out_of_reach

    def counted(self) -> list[ScriptLoader]:
        """Lists the other loaders whose time is part of an epoch's."""
        return [other for other in self.others if other.passes and other.seconds(tuned=False)]

    def validation_seconds(self, tuned: bool) -> float:
        """Returns the time that an epoch spends on validation."""
        return sum(self.passes_of(other, tuned) * (other.seconds(tuned) or 0.0) for other in self.counted())

    def passes_of(self, other: ScriptLoader, tuned: bool) -> float:
        """Counts another loader's passes in an epoch. By the clock, a faster epoch has fewer."""
        training = self.training.seconds(tuned)
        return training / other.every_seconds if training and other.every_seconds else other.passes

    def epoch_seconds(self, tuned: bool) -> float | None:
        """Returns the time of training and validation together, or None if an epoch has no known end."""
        training = self.training.seconds(tuned)
        return training and training + self.validation_seconds(tuned)

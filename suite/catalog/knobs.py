"""Defines the knobs: the settings that a search may turn. Each holds its own rules."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from suite.system import libjpeg
from suite.system.machine import usable_cpus
from suite.values import conditions
from suite.values.errors import InputError, unknown
from suite.values.spec import Settings, Value

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class Need:
    """A need is something without which a knob's value is of no use. `images/needs.py` tells which are met."""

    name: str
    refusal: str = ""  # where it would do harm, not just nothing


GPU = Need("a GPU")
TURBOJPEG = Need("libjpeg-turbo")
KNOWN_RECIPE = Need("a recipe that we can read")  # any other takes a Pillow image, and does all the rest
WHOLLY_OURS = Need(
    "a recipe with none of the user's steps in it",
    "cannot run your own steps. It takes a built-in recipe, or a Compose of a bilinear crop, a flip and Normalize.",
)
FIXED_TARGETS = Need(
    "targets that do not move with the image",
    "cannot move targets along with the image. Leave it out for this task.",
)
IMAGE_FILES = Need("image files", "acts on image files and on an ImageFolder, not on any other Dataset.")
INDEXED = Need("an indexed Dataset", "needs an indexed Dataset with a length.")
ARRAY_INDEXING = Need("a Dataset that does nothing but index tensors or arrays, and PyTorch's default collation")
LOCAL_STORE = Need("a local store", "is mapped from a local file. Use storage=encoded, or a folder as the store.")


@dataclass(frozen=True)
class Knob:
    """A knob is a setting, with the values to search. The first is the default, and gives the type."""

    name: str
    values: Sequence[Value]
    layout: bool = False  # it changes the converted files
    idle_when: Mapping[str, Sequence[Value]] = field(default_factory=dict)  # other knobs' values that switch it off
    minimum: int = 1  # of a number; users may ask for any above it
    remote: bool = False  # it acts only on data that is read from S3
    _: KW_ONLY
    images_only: bool = False  # it does not act on the user's own Dataset
    changes_pixels: bool = False  # so each of its values gets the pixel audit
    changes_kind: bool = False  # of the work, so each of its values is tried before any fine step
    needs: Mapping[Value, Sequence[Need]] = field(default_factory=dict)
    conditions: Mapping[Value, str] = field(default_factory=dict)  # that --accept must name for a value to win
    guess: Value | None = None  # where a search starts, if not at the default
    forces: Mapping[Value, Settings] = field(default_factory=dict)  # other knobs' values, at one of its own
    phrase: str = "{name}={value}"  # how a value reads in a sentence
    always_shown: bool = False  # at its default too

    @property
    def default(self) -> Value:
        return self.values[0]

    @property
    def plain_value(self) -> Value:
        """This is the default on a machine without a GPU."""
        return next(value for value in self.values if GPU not in self.needs.get(value, ()))

    def of(self, settings: Settings) -> Any:
        return settings.get(self.name, self.default)

    def guess_first(self, values: Sequence[Value]) -> list[Value]:
        return sorted(values, key=lambda value: self.guess is None or value != self.guess)

    def acts(self, settings: Settings) -> bool:
        return not any(name in settings and settings[name] in values for name, values in self.idle_when.items())

    def possible(self, values: Iterable[Value], met: Collection[Need]) -> list[Value]:
        return [value for value in values if all(need in met for need in self.needs.get(value, ()))]

    def lacking(self, value: Value, met: Collection[Need]) -> Need | None:
        """Find a need of this value that is not met, preferring one without which the value does harm."""
        unmet = [need for need in self.needs.get(value, ()) if need not in met]
        return max(unmet, key=lambda need: bool(need.refusal), default=None)

    def complaint(self, value: Value, need: Need, cause: str | None = None) -> str:
        sentence = f"{self.name}={str(value).lower()} {need.refusal or f'needs {need.name}.'}"
        return f"{sentence} Here, {cause}." if cause else sentence

    def text(self, value: Value) -> str:
        if value is True and "{" not in self.phrase:
            return self.phrase
        if value is False:
            return f"{self.name}=false"
        return self.phrase.format(name=self.name, value=str(value).lower())

    def parse(self, value: Value) -> Value:
        text = str(value).strip()
        if isinstance(self.default, bool):
            if text.lower() not in _TRUTH:
                raise InputError(f"{self.name} must be true or false, not '{text}'.")
            return _TRUTH[text.lower()]
        if isinstance(self.default, str):
            if text not in self.values:
                raise unknown(self.name, text, map(str, self.values))
            return text
        if isinstance(self.default, float) and text.replace(".", "", 1).isdecimal():
            return float(text)
        if not text.isdecimal() or int(text) < self.minimum:
            raise InputError(f"{self.name} must be a whole number from {self.minimum} up, not '{text}'.")
        return int(text)


NO_WORKERS = {"num_workers": (0,)}
DECODED, SHRUNK, DEVICE = "decoded", "shrunk", "device"
_NOT_DECODING = {"storage": (DECODED, DEVICE)}

BATCH_SIZE = Knob("batch_size", (64, 16, 32, 128, 256), phrase="batch {value}", always_shown=True)
BATCH_SIZE_REACH = 4  # a search goes this many times above and below the baseline's
# For these two, the machine supplies the values.
WORKERS = Knob("num_workers", (0,), minimum=0, phrase="workers {value}", always_shown=True)
THREADS = Knob("num_workers", (1,), phrase="workers {value}", always_shown=True)
PREFETCH = Knob("prefetch", (2, 1, 4, 8), idle_when=NO_WORKERS, phrase="prefetch {value}", always_shown=True)
PERSISTENT = Knob("persistent_workers", (True, False), idle_when=NO_WORKERS)
PIN_MEMORY = Knob("pin_memory", (True, False), needs={True: [GPU]})
IN_ORDER = Knob("in_order", (True, False), idle_when={"num_workers": (0, 1)}, conditions={False: conditions.ORDER})
METHOD = Knob("method", ("thread", "process"), idle_when=NO_WORKERS, changes_kind=True)
DECODER = Knob(
    "decoder",
    ("turbojpeg", "torchvision", "pillow", "nvjpeg"),
    idle_when=_NOT_DECODING,
    images_only=True,
    changes_pixels=True,
    needs={
        "turbojpeg": [TURBOJPEG, KNOWN_RECIPE],
        "torchvision": [KNOWN_RECIPE],
        "nvjpeg": [GPU, WHOLLY_OURS, FIXED_TARGETS],
    },
    changes_kind=True,
    phrase="{value}",
    always_shown=True,
)
DECODE_ON = Knob(
    "decode_on", ("gpu", "cpu"), images_only=True, changes_pixels=True, changes_kind=True, needs={"gpu": [GPU]}
)
NORMALIZE = Knob(
    "normalize",
    ("batch", "sample"),
    idle_when={"decoder": ("nvjpeg",)},
    images_only=True,
    changes_pixels=True,
    needs={"batch": [KNOWN_RECIPE]},
)
STORAGE = Knob(
    "storage",
    ("encoded", DECODED, SHRUNK, DEVICE),
    layout=True,
    images_only=True,
    changes_pixels=True,
    changes_kind=True,
    needs={
        DECODED: [IMAGE_FILES, LOCAL_STORE],
        SHRUNK: [IMAGE_FILES, KNOWN_RECIPE, LOCAL_STORE],
        DEVICE: [GPU, IMAGE_FILES, WHOLLY_OURS, FIXED_TARGETS, LOCAL_STORE],
    },
    conditions={SHRUNK: conditions.PIXELS},
    forces={DEVICE: {"num_workers": 0, "pin_memory": False, "normalize": "batch"}},
    phrase="{value}",
)
MAX_SIDE = Knob(
    "max_side",
    (0,),
    layout=True,
    idle_when={"storage": ("encoded", SHRUNK)},
    minimum=0,
    images_only=True,
    changes_pixels=True,
)
DOWNSCALE = Knob(
    "downscale",
    (False, True),
    idle_when=_NOT_DECODING | {"decoder": ("torchvision", "pillow", "nvjpeg")},
    images_only=True,
    changes_pixels=True,
    conditions={True: conditions.PIXELS},
    guess=True,
    phrase="downscaled",
)
REUSE_BUFFERS = Knob(
    "reuse_buffers",
    (False, True),
    idle_when=NO_WORKERS | {"normalize": ("sample",), "decoder": ("nvjpeg",), "cache": (True,)},
    images_only=True,
    changes_pixels=True,
    needs={True: [WHOLLY_OURS, FIXED_TARGETS]},
    guess=True,
    phrase="reused buffers",
)
RUN_AHEAD = Knob(
    "run_ahead",
    (False, True),
    idle_when=NO_WORKERS | {"persistent_workers": (False,), "in_order": (False,), "cache": (True,)},
    images_only=True,
    guess=True,
    phrase="runs ahead",
)
HW_DECODER_LOAD = Knob("hw_decoder_load", (0.65, 0.9, 0.0), idle_when={"decode_on": ("cpu",)}, images_only=True)
# These four are for the user's own Dataset.
FETCH = Knob("fetch", ("row", "batch"), changes_kind=True, needs={"batch": [ARRAY_INDEXING]}, guess="batch")
CACHE = Knob(
    "cache",
    (False, True),
    idle_when={"fetch": ("batch",), "storage": (DECODED, SHRUNK, DEVICE), "decoder": ("nvjpeg",)},
    changes_kind=True,
    needs={True: [INDEXED]},
    guess=True,
    phrase="cached",
)
CACHE_MB = Knob("cache_mb", (0,), idle_when={"cache": (False,)}, minimum=0)  # 0: a share of what is free
WORKER_THREADS = Knob("worker_threads", (0, 1), idle_when=NO_WORKERS, minimum=0, changes_kind=True, guess=1)
SHARD_SIZE = Knob("shard_size", (512, 128, 2048), layout=True)
SHARD_MB = Knob("shard_mb", (64, 16, 256), layout=True)
SHUFFLE_BUFFER = Knob("shuffle_buffer", (500, 200, 2000))
DOWNLOAD_THREADS = Knob("download_threads", (8, 1, 4, 16, 32), idle_when=_NOT_DECODING, remote=True)
KEEP_DOWNLOADS = Knob("keep_downloads", (False, True), remote=True)

MAIN = (WORKERS, BATCH_SIZE, PREFETCH)
DATALOADER = (WORKERS, PREFETCH, PERSISTENT, PIN_MEMORY, IN_ORDER)
PIPELINE = (DECODER, DOWNSCALE, NORMALIZE)
FILES = (replace(STORAGE, values=("encoded", DECODED, SHRUNK)), MAX_SIDE, DOWNLOAD_THREADS)
SHORTCUTS = (FETCH, CACHE_MB, CACHE, WORKER_THREADS)
SHORTCUT_NAMES = [knob.name for knob in SHORTCUTS]

# What a sensible user would run on image files, but for the workers and pinning, which follow the machine.
STOCK_PIPELINE: Settings = {DECODER.name: "pillow", NORMALIZE.name: "sample"}

FEWER_WORKERS = (
    "The study chose {workers} workers for fewer ranks than the {ranks} on this machine, so each rank takes {shared}. "
    "To measure that, tune with --ranks {ranks}."
)


def leave_stock(settings: Settings) -> bool:
    """Tell whether images are decoded, transformed or stored in another way than by the user's own code."""
    stock = STOCK_PIPELINE | {STORAGE.name: STORAGE.default}
    return any(settings.get(name, value) != value for name, value in stock.items())


def workers_for_ranks(workers: int, measured_ranks: int, ranks: int) -> int:
    """Divide the measured workers among more ranks than were measured, but let each fill its share of the CPUs."""
    shared = math.ceil(workers * measured_ranks / ranks)
    return min(workers, max(shared, usable_cpus() // ranks))


def met_by_machine(has_gpu: bool) -> set[Need]:
    met = {GPU: has_gpu, TURBOJPEG: libjpeg.library() is not None}
    return {need for need, is_met in met.items() if is_met}

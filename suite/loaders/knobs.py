"""The settings that a search may turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from suite.errors import InputError, unknown
from suite.spec import Settings, Value

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class Knob:
    """A setting and the values to search. The first is the default, and gives the type."""

    name: str
    values: Sequence[Value]
    layout: bool = False  # it changes the converted files
    idle_when: Mapping[str, Sequence[Value]] = field(default_factory=dict)  # other knobs' values that switch it off
    minimum: int = 1  # of a number; users may ask for any above it
    remote: bool = False  # it acts only on data that is read from S3

    @property
    def default(self) -> Value:
        return self.values[0]

    def acts(self, settings: Settings) -> bool:
        return not any(name in settings and settings[name] in values for name, values in self.idle_when.items())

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


_NO_WORKERS = {"num_workers": (0,)}

BATCH_SIZE = Knob("batch_size", (64, 16, 32, 128, 256))
DETECTION_BATCH = 4
WORKERS = Knob("num_workers", (0,), minimum=0)  # the machine supplies the values
THREADS = Knob("num_workers", (1,))
PREFETCH = Knob("prefetch", (2, 1, 4, 8), idle_when=_NO_WORKERS)
PERSISTENT = Knob("persistent_workers", (True, False), idle_when=_NO_WORKERS)
PIN_MEMORY = Knob("pin_memory", (True, False))
IN_ORDER = Knob("in_order", (True, False), idle_when={"num_workers": (0, 1)})
DECODER = Knob("decoder", ("turbojpeg", "torchvision", "pillow", "nvjpeg"), idle_when={"storage": ("decoded",)})
NORMALIZE = Knob("normalize", ("batch", "sample"), idle_when={"decoder": ("nvjpeg",)})
ALLOCATOR = Knob("allocator", ("default", "retain"))
STORAGE = Knob("storage", ("encoded", "decoded"), layout=True)
MAX_SIDE = Knob("max_side", (0,), layout=True, idle_when={"storage": ("encoded",)}, minimum=0)
SHARD_SIZE = Knob("shard_size", (512, 128, 2048), layout=True)
SHARD_MB = Knob("shard_mb", (64, 16, 256), layout=True)
SHUFFLE_BUFFER = Knob("shuffle_buffer", (500, 200, 2000))
DOWNLOAD_THREADS = Knob("download_threads", (8, 1, 4, 16, 32), idle_when={"storage": ("decoded",)}, remote=True)
KEEP_DOWNLOADS = Knob("keep_downloads", (False, True), remote=True)

DATALOADER = (WORKERS, PREFETCH, PERSISTENT, PIN_MEMORY, IN_ORDER)
PIPELINE = (DECODER, NORMALIZE, ALLOCATOR)
STORED = (STORAGE, MAX_SIDE)
FILES = (*STORED, DOWNLOAD_THREADS)
IMAGES_ONLY = {"decoder", "normalize", "storage", "max_side"}
GPU_ONLY: Mapping[str, Sequence[Value]] = {"pin_memory": (True,), "decoder": ("nvjpeg",), "decode_on": ("gpu",)}

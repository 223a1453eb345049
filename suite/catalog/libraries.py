"""Lists the built-in libraries. An entry here gets the conformance tests and a row in the docs."""

from dataclasses import replace

from suite.catalog.knobs import (
    DATALOADER,
    DECODE_ON,
    DECODED,
    DECODER,
    DOWNSCALE,
    FILES,
    HW_DECODER_LOAD,
    IN_ORDER,
    KEEP_DOWNLOADS,
    MAX_SIDE,
    METHOD,
    NO_WORKERS,
    NORMALIZE,
    PERSISTENT,
    PIN_MEMORY,
    PIPELINE,
    PREFETCH,
    RUN_AHEAD,
    SHARD_MB,
    SHARD_SIZE,
    SHORTCUTS,
    SHUFFLE_BUFFER,
    STORAGE,
    THREADS,
    WORKERS,
    Knob,
)
from suite.catalog.library import PARQUET, PYTORCH, TAR, Library
from suite.system import references
from suite.values.errors import InputError, unknown

_OWN_FORMAT = dict.fromkeys(["objects", "streams"], "it reads only its own format")

_NEEDS_KEYS = {
    "streams": "its workers share one source, so a stream would be read by a single thread",
    "initialisers": "its workers run none, and have no get_worker_info()",
}
_OWN_ORDER = {"samplers": "it shuffles in its own way"}
_NATIVE = {"recipes": "it transforms with its own native operators"}
_NO_INDEX = {"filter": "it plans each epoch over whole shards, and has neither a query nor an index to select by"}
_FFCV_LIMITS = {
    "detection": "its compiled transforms see one field each, so they cannot flip an image and its boxes together",
    "segmentation": "its compiled transforms see one field each, so they cannot flip an image and its mask together",
    "remote": "it maps a local file into memory",
}

_LIBRARIES = (
    PYTORCH,
    Library(
        "deeplake",
        "suite.images.adapters.deeplake:DeepLakeLoader",
        (*DATALOADER, *PIPELINE, RUN_AHEAD),
        "deeplake==4.7.4",
        newest_python=(3, 13),
        cannot=_OWN_FORMAT,
    ),
    Library(
        "webdataset",
        "suite.images.adapters.webdataset:WebDatasetLoader",
        (*DATALOADER, SHARD_SIZE, SHUFFLE_BUFFER, KEEP_DOWNLOADS, *PIPELINE),
        "webdataset==1.0.2",
        in_place={TAR: (*DATALOADER, SHUFFLE_BUFFER, *PIPELINE)},
        cannot=_OWN_FORMAT | _OWN_ORDER,
    ),
    Library(
        "torchdata",
        "suite.images.adapters.torchdata:TorchDataLoader",
        (
            WORKERS,
            METHOD,
            PIN_MEMORY,
            IN_ORDER,
            *FILES,
            *PIPELINE,
            RUN_AHEAD,
        ),
        "torchdata==0.11.0",
        converts=False,
        cannot=_NEEDS_KEYS,
        startup_seconds=0.5,
    ),
    Library(
        "ffcv",
        "suite.images.adapters.ffcv:FfcvLoader",
        (THREADS, PREFETCH, replace(STORAGE, values=("encoded", DECODED)), MAX_SIDE),
        "ffcv==1.0.2",
        cannot=_OWN_FORMAT | _NATIVE | _FFCV_LIMITS,
        threaded=True,
        shares_batches=True,
        stretches_epochs=False,
        system_packages={"libturbojpeg0-dev": "libturbojpeg", "libopencv-dev": "opencv4"},
        starts_cuda=True,
        startup_seconds=30,
    ),
    Library(
        "dali",
        "suite.images.adapters.dali:DaliLoader",
        (THREADS, PREFETCH, DECODE_ON, HW_DECODER_LOAD, NORMALIZE),
        "nvidia-dali-cuda130==2.4.0",
        converts=False,
        cannot=dict.fromkeys(["objects", "streams"], "it reads files with its own reader") | _NATIVE,
        threaded=True,
        shares_batches=True,
        starts_cuda=True,
    ),
    Library(
        "squirrel",
        "suite.images.adapters.squirrel:SquirrelLoader",
        (*DATALOADER, SHARD_SIZE, SHUFFLE_BUFFER, KEEP_DOWNLOADS, *PIPELINE),
        "squirrel-core==0.20.2",
        cannot=_OWN_FORMAT | _OWN_ORDER,
        isolated=True,
        startup_seconds=8,
    ),
    Library(
        "hub",
        "suite.images.adapters.hub:HubLoader",
        (
            WORKERS,
            Knob("buffer_mb", (64, 16, 256), idle_when=NO_WORKERS),
            PIN_MEMORY,
            KEEP_DOWNLOADS,
            replace(DECODER, values=("turbojpeg", "torchvision", "pillow")),
            DOWNSCALE,
            NORMALIZE,
        ),
        "hub==2.8.4",
        cannot=_OWN_FORMAT | _OWN_ORDER | {"ranks": "it gives ranks unequal shares, so DDP would lose samples"},
        stretches_epochs=False,
        repeatable=False,
        isolated=True,
        startup_seconds=9,
    ),
    Library(
        "litdata",
        "suite.images.adapters.litdata:LitDataLoader",
        (WORKERS, PREFETCH, PERSISTENT, PIN_MEMORY, SHARD_MB, Knob("chunks_ahead", (2, 4, 8), remote=True), *PIPELINE),
        "litdata==0.2.76",
        cannot=_OWN_FORMAT | _OWN_ORDER | _NO_INDEX,
        stretches_epochs=False,
    ),
    Library(
        "mosaic",
        "suite.images.adapters.mosaic:MosaicLoader",
        (
            *DATALOADER,
            SHARD_MB,
            Knob("shuffle_algo", ("py1e", "py1br", "py1s")),
            Knob("predownload", (8, 2, 32), remote=True),
            *PIPELINE,
        ),
        "mosaicml-streaming==0.13.0",
        cannot=_OWN_FORMAT | _OWN_ORDER | _NO_INDEX,
        stretches_epochs=False,
        isolated=True,
        startup_seconds=10,
    ),
    Library(
        "huggingface",
        "suite.images.adapters.huggingface:HuggingFaceLoader",
        (*DATALOADER, *PIPELINE, RUN_AHEAD),
        "datasets==5.2.0",
        in_place={PARQUET: (*DATALOADER, SHUFFLE_BUFFER, *PIPELINE)},
        cannot=_OWN_FORMAT,
        startup_seconds=3,
    ),
    Library(
        "spdl",
        "suite.images.adapters.spdl:SpdlLoader",
        (THREADS, PREFETCH, IN_ORDER, *FILES, *PIPELINE),
        "spdl==0.8.0",
        converts=False,
        cannot=_NEEDS_KEYS,
        threaded=True,
        startup_seconds=0.5,
    ),
)

LIBRARIES = {library.name: library for library in _LIBRARIES}
KNOBS = {name: knob for library in reversed(_LIBRARIES) for name, knob in library.knobs.items()}
KNOBS |= {knob.name: knob for knob in SHORTCUTS}


def check_name(name: str) -> str:
    if references.is_reference(name):
        return references.name(name)
    if name.lower() not in LIBRARIES:
        raise unknown("library", name, [*LIBRARIES, "module:Class"])
    return name.lower()


def lookup(name: str) -> Library:
    """Return a built-in entry, or import a user's Loader class and return the entry that it describes."""
    name = check_name(name)
    if name in LIBRARIES:
        return LIBRARIES[name]
    adapter = references.resolve(name)
    if not (isinstance(adapter, type) and hasattr(adapter, "knobs") and hasattr(adapter, "read")):
        raise InputError(f"{name} is not a subclass of suite.Loader. See docs/reference.md for an example.")
    knobs = tuple({knob.name: _with_known_rules(knob) for knob in (WORKERS, *adapter.knobs)}.values())
    converts = adapter.write is not None  # type: ignore[attr-defined]
    cannot = _OWN_FORMAT | {"remote": "its `read` is given a local folder"} if converts else {}
    cannot = cannot | _OWN_ORDER
    return Library(name, name, knobs, converts=converts, cannot=cannot)


def _with_known_rules(knob: Knob) -> Knob:
    """Give a plug-in's knob the rules of the built-in one of that name, as the feed acts on both alike."""
    known = KNOBS.get(knob.name)
    if known is None:
        return knob
    return replace(knob, images_only=known.images_only, changes_pixels=known.changes_pixels, needs=known.needs)

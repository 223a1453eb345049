"""The calls that are remembered. An entry is a name, so no library is imported unless the user has imported it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from suite.caching import composing, readers
from suite.caching.call import Call
from suite.values.errors import InputError


@dataclass(frozen=True)
class Entry:
    """A call whose result depends on nothing but the values of its arguments, and on the files that they name."""

    name: str  # the module that the user must have imported, a colon, and the rest of the dotted name
    file: str | None = None  # the name of its first argument, if that may be a path or an open file
    unless: tuple[str, ...] = ()  # arguments with which it is not pure
    uses: tuple[str, ...] = ()  # other distributions, whose versions may change its result
    through: Callable[..., Any] = Call.by_arguments  # another way, where the arguments do not tell the inputs


_AUDIO = ("soundfile", "soxr", "scipy", "resampy", "samplerate")

ENTRIES = [
    # Images
    Entry("PIL:ImageFile.ImageFile.load", through=readers.pillow_image),
    Entry("PIL:TiffImagePlugin.TiffImageFile.load", through=readers.pillow_tiff),
    Entry("PIL:WebPImagePlugin.WebPImageFile._open", through=readers.opening_webp),
    Entry("PIL:WebPImagePlugin.WebPImageFile.load", through=readers.pillow_webp),
    Entry("cv2:imread", file="filename", unless=("dst",)),
    Entry("cv2:imdecode"),
    Entry("torchvision.io:read_image", file="path"),
    Entry("torchvision.io:decode_image", file="input"),
    Entry("torchvision.io:decode_jpeg"),
    Entry("torchvision.io:decode_png"),
    Entry("torchcodec.decoders:decode_image", file="source"),
    # Arrays and volumes
    Entry("numpy:lib.npyio.NpzFile.__getitem__", through=readers.npz_member),
    Entry("nibabel.arrayproxy:ArrayProxy._get_unscaled", through=readers.nibabel_voxels),
    Entry("h5py:Dataset.__getitem__", through=readers.hdf5_slice),
    Entry("scipy.ndimage:zoom", unless=("output",)),
    Entry("torch.nn.functional:interpolate"),
    # Audio
    Entry("soundfile:read", file="file", unless=("out",)),
    Entry("librosa.core.audio:load", file="path", uses=_AUDIO),
    Entry("librosa.core.audio:resample", uses=_AUDIO),
    Entry("librosa.core.spectrum:stft", unless=("out",), uses=_AUDIO),
    Entry("librosa.core.constantq:cqt", uses=_AUDIO),
    Entry("librosa.feature.spectral:melspectrogram", uses=_AUDIO),
    Entry("librosa.feature.spectral:mfcc", uses=_AUDIO),
    Entry("scipy.signal:resample"),
    Entry("scipy.signal:resample_poly"),
    Entry("scipy.signal:decimate"),
    Entry("scipy.signal:spectrogram"),
    Entry("scipy.signal:stft"),
    Entry("torch:stft"),
    Entry("torch:log1p", unless=("out",)),  # of a spectrogram, it takes longer than the transform
    Entry("torch:Tensor.log1p"),
    Entry("torchaudio:load", file="uri", uses=("torchcodec", "soundfile")),
    Entry("torchaudio.functional:resample"),
    Entry("torchaudio.functional:spectrogram"),
    Entry("torchaudio.transforms:Resample.forward"),
    Entry("torchaudio.transforms:MelSpectrogram.forward"),
    Entry("torchaudio.transforms:MFCC.forward"),
    Entry("torchaudio.compliance.kaldi:fbank", unless=("dither",)),
    Entry("torchcodec.decoders:AudioDecoder.__init__", through=readers.opening_media),
    Entry("torchcodec.decoders:AudioDecoder.get_all_samples", through=readers.decoded_media),
    # Video
    Entry("torchcodec.decoders:VideoDecoder.__init__", through=readers.opening_media),
    Entry("torchcodec.decoders:VideoDecoder.__getitem__", through=readers.decoded_media),
    Entry("torchcodec.decoders:VideoDecoder.get_frame_at", through=readers.decoded_media),
    Entry("torchcodec.decoders:VideoDecoder.get_frames_at", through=readers.decoded_media),
    Entry("torchcodec.decoders:VideoDecoder.get_frames_in_range", through=readers.decoded_media),
    Entry("torchcodec.decoders:VideoDecoder.get_frame_played_at", through=readers.decoded_media),
    Entry("torchcodec.decoders:VideoDecoder.get_frames_played_at", through=readers.decoded_media),
    Entry("torchcodec.decoders:VideoDecoder.get_frames_played_in_range", through=readers.decoded_media),
    # The fixed steps that open a Compose
    Entry("torchvision.transforms:Compose.__call__", uses=("pillow",), through=composing.torchvision),
    Entry("torchvision.transforms.v2:Compose.forward", uses=("pillow",), through=composing.torchvision),
    Entry("monai.transforms.compose:execute_compose", uses=("nibabel", "pillow", "itk"), through=composing.monai),
]

NAMES = {entry.name for entry in ENTRIES}
LAZY_PACKAGES = {"librosa"}  # which import their modules at the first call, for seconds
added: dict[str, Entry] = {}  # by the user


def cacheable(name: str, *, file: str | None = None, unless: tuple[str, ...] = (), uses: tuple[str, ...] = ()) -> None:
    """Adds a pure function, named as `module:function`, to the calls that `cache=true` remembers.

    `file` is the name of its first argument, if that is a path. `unless` lists the arguments with which it is
    not pure, and `uses` the other distributions whose versions may change its result.
    """
    module, _, function = name.partition(":") if isinstance(name, str) else ("", "", "")
    if not (module and function) or isinstance(unless, str) or isinstance(uses, str):
        raise InputError(
            f"Cannot add {name!r} to the cache's catalog. Write it as "
            "suite.cacheable('module:function', file='path', unless=('out',), uses=('scipy',))."
        )
    added[name] = Entry(name, file, tuple(unless), tuple(uses))

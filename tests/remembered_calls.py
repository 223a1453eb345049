"""A real call for each entry of the catalog, and helpers to compare what it gives with and without the cache."""

import dataclasses
import io
import os
import random
import subprocess
import time
from collections import Counter

import numpy as np
import torch
from PIL import Image

from suite.caching import keys, samples, store


def seed(number):
    random.seed(number), np.random.seed(number), torch.manual_seed(number)


def described(value):
    """All that code could notice of a result, in a form that compares with `==`."""
    if isinstance(value, torch.Tensor):
        plain = value.as_subclass(torch.Tensor)
        return type(value), plain.stride(), described(plain.numpy().copy()), described(vars(value))
    if isinstance(value, np.ndarray):
        strides = [stride for stride, size in zip(value.strides, value.shape, strict=True) if size > 1 and value.size]
        return type(value), value.dtype, value.shape, strides, value.flags.writeable, value.tobytes()
    if isinstance(value, Image.Image):
        state = getattr(value, "fp", None) is None, getattr(value, "tile", None), bool(value.readonly)
        colours = value.convert("RGBA").tobytes() if value.palette else None
        return type(value), state, value.mode, value.size, value.tobytes(), value.info, colours, dict(value.getexif())
    if dataclasses.is_dataclass(value):
        return type(value), described(vars(value))
    if isinstance(value, dict):
        return {name: described(part) for name, part in value.items()}
    return type(value), list(map(described, value)) if isinstance(value, (list, tuple)) else repr(value)


class Made(torch.utils.data.Dataset):
    def __init__(self, make, length=1):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def cached(dataset, room=None, keep=()):
    return samples.CachedSamples(dataset, store.Store(room), keep=keep)


class Tally(Counter):
    """Counts the store's hits and writes. It makes every call seem costly, so that no test hangs on a clock."""

    def __init__(self, patch):
        get, put = store.Store.get, store.Store.put

        def counted_get(*arguments):
            found = get(*arguments)
            self["hits" if found is not None else "misses"] += 1
            return found

        patch.setattr(store.Store, "get", counted_get)
        patch.setattr(store.Store, "put", lambda *arguments: (self.update(["writes"]), put(*arguments)))
        patch.setattr(samples, "_pays", lambda *_: True)
        patch.setattr(samples, "_MOST_LOSS", float("inf"))
        patch.setattr(store, "_PAUSE_SECONDS", 0.0)
        patch.setattr(store, "_rehearsal", None)


def pixels(number, shape=(40, 56, 3)):
    return np.random.default_rng(number).integers(0, 256, shape, dtype=np.uint8)


def wave(number):
    return np.random.default_rng(number).normal(0, 0.1, 8000).astype("float32")


def write(file, number):
    """Writes content that depends on `number`, in the format that the name says. The modification time stays."""
    name, image, before = file.name, Image.fromarray(pixels(number)), file.exists() and file.stat()
    if name.endswith(".npz"):
        np.savez_compressed(file, scan=np.asfortranarray(pixels(number)))
    elif name.endswith(".nii.gz"):
        import nibabel

        nibabel.save(nibabel.Nifti1Image(pixels(number, (12, 14, 10)).astype("int16"), np.diag([1, 1, 2, 1])), file)
    elif name.endswith(".h5"):
        import h5py

        with h5py.File(file, "w") as opened:
            opened.create_dataset("rows", data=pixels(number), compression="gzip")
    elif name.endswith((".wav", ".flac")):
        import soundfile

        soundfile.write(file, wave(number), 8000)
    elif name.endswith(".mp4"):
        source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "64x48", "-r", "10", "-i", "-"]
        frames = pixels(number, (12, 48, 64, 3)).tobytes()
        subprocess.run(["ffmpeg", "-v", "error", "-y", *source, "-pix_fmt", "yuv420p", file], input=frames, check=True)
    elif name == "palette.png":
        image.quantize(16).save(file, transparency=3)
    elif name == "deep.png":
        Image.fromarray(pixels(number, (9, 7)).astype("uint16") * 200).save(file)
    elif name == "bits.png":
        image.convert("1").save(file)
    else:  # a PNG of this kind always has the same size
        (exif := Image.Exif())[305] = "a program"
        image = image.convert("CMYK" if name == "print.jpg" else "RGB")
        image.save(file, compression="tiff_lzw", compress_level=0, exif=exif)
    if before:
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def settled(file, number):
    """Writes a file, and waits until its stamp can be trusted."""
    write(file, number)
    while keys.digest(keys.Stamp(file)) is None:
        time.sleep(0.005)


def _loaded(file, draft=False):
    with Image.open(file) as image:
        if draft:
            image.draft("L", (10, 10))
        image.load()[0, 0] = image.getpixel((1, 1))  # it must be writeable
    return image, getattr(image, "text", None)


def calls():
    """Returns, for each entry's name, pairs of a file and a function of that file."""
    import cv2
    import h5py
    import librosa
    import nibabel
    import soundfile
    import torchaudio
    from monai import transforms as monai
    from scipy import ndimage, signal
    from torchcodec import decoders
    from torchvision import io as vision
    from torchvision import transforms as v1
    from torchvision.transforms import v2

    def on_wave(call):
        return [("a.wav", lambda file: call(np.frombuffer(file.read_bytes()[44:], "int16").astype("float32") / 9000))]

    def on_tensor(call):
        return on_wave(lambda values: call(torch.from_numpy(values)[None]))

    def on_video(call):
        return [
            ("a.mp4", lambda file: call(decoders.VideoDecoder(file))),
            ("a.mp4", lambda file: call(decoders.VideoDecoder(file.read_bytes(), dimension_order="NHWC"))),
        ]

    def encoded(file):
        return torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.uint8)

    def raw(file):
        return Image.frombytes("RGB", (20, 20), file.read_bytes()[100:1300])

    def from_memory(file):
        opened = io.BytesIO(file.read_bytes())
        return soundfile.read(opened, frames=100), opened.tell()

    def sliced(file):
        with h5py.File(file) as opened:
            return opened["rows"][3:20, ::2], opened["rows"].astype("float32")[5]

    def through_monai(file):
        volumes.set_random_state(random.randrange(2**31))
        return volumes({"scan": str(file), "label": 3})

    opening = [monai.LoadImaged("scan"), monai.EnsureChannelFirstd("scan"), monai.Spacingd("scan", 1.5)]
    volumes = monai.Compose([*opening, monai.RandSpatialCropd("scan", 4)])
    steps_v1 = v1.Compose([v1.Resize(16), v1.CenterCrop(12), v1.RandomCrop(8), v1.ToTensor()])
    steps_v2 = v2.Compose([v2.ToImage(), v2.Resize(16), v2.RandomCrop(8), v2.ToDtype(torch.float32, scale=True)])
    audio = torchaudio.transforms
    resample, mels = audio.Resample(8000, 6000), audio.MelSpectrogram(8000, n_mels=20)
    cepstra, window = audio.MFCC(8000, 10, melkwargs={"n_mels": 20}), torch.hann_window(200)
    images = ("a.jpg", "print.jpg", "a.png", "palette.png", "deep.png", "bits.png")
    decoded_audio = [
        ("a.flac", lambda file: decoders.AudioDecoder(file, sample_rate=5000).get_all_samples()),
        ("a.wav", lambda file: decoders.AudioDecoder(file.read_bytes()).get_all_samples()),
    ]
    video = "torchcodec.decoders:VideoDecoder."
    return {
        "PIL:ImageFile.ImageFile.load": [
            *((name, _loaded) for name in images),
            ("a.jpg", lambda file: _loaded(file, draft=True)),
            ("a.png", lambda file: _loaded(io.BytesIO(file.read_bytes()))),
        ],
        "PIL:TiffImagePlugin.TiffImageFile.load": [("a.tiff", _loaded)],
        "PIL:WebPImagePlugin.WebPImageFile._open": [("a.webp", lambda file: Image.open(file).convert("L"))],
        "PIL:WebPImagePlugin.WebPImageFile.load": [("a.webp", _loaded)],
        "cv2:imread": [("a.jpg", lambda file: cv2.imread(str(file), cv2.IMREAD_GRAYSCALE))],
        "cv2:imdecode": [("a.png", lambda file: cv2.imdecode(np.fromfile(file, "uint8"), cv2.IMREAD_COLOR))],
        "torchvision.io:read_image": [("a.jpg", lambda file: vision.read_image(file, vision.ImageReadMode.RGB))],
        "torchvision.io:decode_image": [
            ("a.jpg", lambda file: vision.decode_image(input=str(file))),
            ("a.png", lambda file: vision.decode_image(encoded(file))),
        ],
        "torchvision.io:decode_jpeg": [("a.jpg", lambda file: vision.decode_jpeg(encoded(file)))],
        "torchvision.io:decode_png": [("a.png", lambda file: vision.decode_png(encoded(file)))],
        "torchcodec.decoders:decode_image": [("a.jpg", lambda file: decoders.decode_image(file))],
        "numpy:lib.npyio.NpzFile.__getitem__": [("a.npz", lambda file: np.load(file)["scan"])],
        "nibabel.arrayproxy:ArrayProxy._get_unscaled": [
            ("a.nii.gz", lambda file: nibabel.load(file).get_fdata()),
            ("a.nii.gz", lambda file: nibabel.load(file).dataobj[..., 2:9]),
        ],
        "h5py:Dataset.__getitem__": [("a.h5", sliced)],
        "scipy.ndimage:zoom": on_wave(lambda values: ndimage.zoom(values.reshape(80, 100), 0.5)),
        "torch.nn.functional:interpolate": on_tensor(lambda values: torch.nn.functional.interpolate(values[None], 99)),
        "soundfile:read": [("a.flac", lambda file: soundfile.read(file, start=10)), ("a.flac", from_memory)],
        "librosa.core.audio:load": [("a.wav", lambda file: librosa.load(file, sr=6000))],
        "librosa.core.audio:resample": on_wave(lambda values: librosa.resample(values, orig_sr=8000, target_sr=6000)),
        "librosa.core.spectrum:stft": on_wave(lambda values: librosa.stft(values)),
        "librosa.core.constantq:cqt": on_wave(lambda values: librosa.cqt(values, sr=8000, fmin=500, n_bins=12)),
        "librosa.feature.spectral:melspectrogram": on_wave(lambda values: librosa.feature.melspectrogram(y=values)),
        "librosa.feature.spectral:mfcc": on_wave(lambda values: librosa.feature.mfcc(y=values)),
        "scipy.signal:resample": on_wave(lambda values: signal.resample(values, 500)),
        "scipy.signal:resample_poly": on_wave(lambda values: signal.resample_poly(values, 2, 3)),
        "scipy.signal:decimate": on_wave(lambda values: signal.decimate(values, 2)),
        "scipy.signal:spectrogram": on_wave(lambda values: signal.spectrogram(values)),
        "scipy.signal:stft": on_wave(lambda values: signal.stft(values)),
        "torch:stft": on_tensor(lambda values: torch.stft(values, 200, window=window, return_complex=True)),
        "torch:log1p": on_tensor(lambda values: torch.log1p(values.abs())),
        "torch:Tensor.log1p": on_tensor(lambda values: values.abs().reshape(80, 100).T.log1p()),
        "torchaudio:load": [("a.flac", lambda file: torchaudio.load(file, frame_offset=5))],
        "torchaudio.functional:resample": on_tensor(lambda values: torchaudio.functional.resample(values, 4, 3)),
        "torchaudio.functional:spectrogram": on_tensor(audio.Spectrogram()),
        "torchaudio.transforms:Resample.forward": on_tensor(resample),
        "torchaudio.transforms:MelSpectrogram.forward": on_tensor(mels),
        "torchaudio.transforms:MFCC.forward": on_tensor(cepstra),
        "torchaudio.compliance.kaldi:fbank": on_tensor(lambda values: torchaudio.compliance.kaldi.fbank(values)),
        "torchcodec.decoders:AudioDecoder.__init__": decoded_audio,
        "torchcodec.decoders:AudioDecoder.get_all_samples": decoded_audio,
        f"{video}__init__": on_video(lambda decoder: decoder[3]),
        f"{video}__getitem__": on_video(lambda decoder: decoder[1:9:2]),
        f"{video}get_frame_at": on_video(lambda decoder: decoder.get_frame_at(4)),
        f"{video}get_frames_at": on_video(lambda decoder: decoder.get_frames_at([1, 7])),
        f"{video}get_frames_in_range": on_video(lambda decoder: decoder.get_frames_in_range(2, 8, step=3)),
        f"{video}get_frame_played_at": on_video(lambda decoder: decoder.get_frame_played_at(0.5)),
        f"{video}get_frames_played_at": on_video(lambda decoder: decoder.get_frames_played_at([0.1, 0.7])),
        f"{video}get_frames_played_in_range": on_video(lambda decoder: decoder.get_frames_played_in_range(0.1, 0.6)),
        "torchvision.transforms:Compose.__call__": [("a.png", lambda file: steps_v1(raw(file)))],
        "torchvision.transforms.v2:Compose.forward": [("a.png", lambda file: steps_v2(raw(file)))],
        "monai.transforms.compose:execute_compose": [("a.nii.gz", through_monai)],
    }

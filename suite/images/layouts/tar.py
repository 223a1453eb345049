"""Reads WebDataset's tar shards, where a sample's files follow each other and share a name up to its first dot."""

import json
import random
import re
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from suite.catalog.library import TAR
from suite.images.dataset import roles
from suite.images.dataset.listing import IMAGE_SUFFIXES, Listing
from suite.images.dataset.packings import COMPRESSED_TAR, Packing
from suite.images.layouts import labels, packed, splits
from suite.images.layouts.packed import Label, Samples
from suite.images.layouts.root import Root
from suite.system import files, progress
from suite.system.files import Entry
from suite.system.forks import in_processes
from suite.values.errors import InputError

SUFFIXES = (".tar", ".tar.gz", ".tgz")
_IMAGES = (*IMAGE_SUFFIXES, ".image", ".img")
_LABELS = ("cls", "class", "label", "cls2", "index", "cls.txt", "label.txt")
_OTHER_TASKS = {"bbox", "bboxes", "boxes", "objects", "annotations"}
_HIDDEN = re.compile(r"(^|/)(\.[^/.]|__MACOSX/)|^__[^/]*__($|/)")
_LEAST_FROM_A_SHARD = 1024  # samples, so that few shards are opened


class _Shard(NamedTuple):
    names: list[str]
    labels: list[Label]
    places: list[tuple[int, int, int]]
    read_bytes: int


class _Member(NamedTuple):
    key: str
    kind: str
    info: tarfile.TarInfo
    text: bytes  # if it may hold a label


def recognises(root: Root) -> bool:
    return packed.are_the_data(root, SUFFIXES)


def read(root: Root) -> Mapping[str, Listing]:
    by_split = packed.files_by_split(root, SUFFIXES)
    chosen = splits.chosen(by_split)
    entries = [entry for shards in chosen.values() for entry in shards]
    formats = {TAR if entry.name.lower().endswith(".tar") else COMPRESSED_TAR for entry in entries}
    if len(formats) > 1:
        raise InputError(f"{root.path} has both plain and compressed tar files. Keep one kind there.")
    blocks = [(root.relative(entry.path), 0) for entry in entries]
    packing = Packing(formats.pop(), root.home, blocks)
    numbers = {entry.path: number for number, entry in enumerate(entries)}
    listed = {split: _list(root, shards, numbers) for split, shards in chosen.items()}
    found = packed.listings(root, packing, entries, listed)
    train = found[splits.TRAIN]
    folders = {path.rpartition("#")[2].rpartition("/")[0] for path in train.paths}
    inner_splits = set(splits.of_folders(folders).values())
    if splits.TRAIN in inner_splits and len(inner_splits) > 1:
        raise InputError(f"The shards of {root.path} mix training and held-out folders. Pack each split on its own.")
    if not train.classes:
        if root.roles.get(roles.LABEL, roles.NONE) != roles.NONE:
            raise InputError(
                f"No sample in {root.path} has a member or a key '{root.roles[roles.LABEL]}'. Check --columns."
            )
        if len(entries) == 1 and len(folders) > 1:
            raise InputError(f"{entries[0].path} is an archive of folders, not a WebDataset shard. Unpack it.")
        train.notes.append("No sample has a .cls file, or a label in a .json file. Its other files are not delivered.")
    train.notes += splits.left_out(by_split, "shards")
    return found


def _list(root: Root, entries: list[Entry], numbers: dict[str, int]) -> Samples:
    """A tar has no index. For a study, the beginnings of a few shards stand for all."""
    if root.enough is None:
        indexed = in_processes(partial(_index, most=None, **root.roles), [entry.path for entry in entries])
        shards = dict(zip(entries, progress.track(indexed, "Listing shards", len(entries), 1), strict=True))
    else:
        shards, most = {}, max(_LEAST_FROM_A_SHARD, 2 * root.enough // len(entries))
        for entry in random.Random(0).sample(entries, len(entries)):
            if sum(len(shard.names) for shard in shards.values()) < root.enough:
                shards[entry] = _index(entry.path, most, **root.roles)
    total = sum(files.version(entry).size for entry in entries)
    found = Samples(share=sum(shard.read_bytes for shard in shards.values()) / total)
    for entry in filter(shards.__contains__, entries):
        shard = shards[entry]
        found.paths += [f"{root.relative(entry.path)}#{name}" for name in shard.names]
        found.labels += shard.labels
        found.places.append(
            np.array([(numbers[entry.path], *place) for place in shard.places], np.int64).reshape(-1, 4)
        )
    return found


def _index(file: str, most: int | None, path: str = "", label: str = "") -> _Shard:
    """Index a shard's first `most` samples, or all. `path` and `label` are the user's names for those members."""
    shard = _Shard([], [], [], 0)
    kinds_by_key: dict[str, set[str]] = {}
    try:
        with files.file_system(file).explained(file), files.opened(file) as opened, tarfile.open(fileobj=opened) as tar:
            samples = groupby(_members(file, tar, label), lambda member: member.key)
            for key, group in islice(samples, most):
                sample = list(group)
                kinds = {member.kind for member in sample}
                if kinds_by_key.setdefault(key, kinds).isdisjoint(kinds):
                    raise InputError(f"The files of {key} lie apart in {file}. Pack it again with tar --sort=name.")
                _add(file, shard, sample, path, label)
            read_bytes = opened.tell()
            is_whole = next(samples, None) is None
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        cause = str(error).partition(":")[0]
        raise InputError(f"{file} is damaged or cut short ({cause}). Fetch it again, or move it away.") from None
    size = files.size_now(file) or 0
    return shard._replace(read_bytes=size if is_whole else min(size - 1, read_bytes))


def _members(file: str, tar: tarfile.TarFile, label: str) -> Iterator[_Member]:
    for info in tar:
        match = re.fullmatch(r"((?:.*/)?[^.]+)\.([^/]*)", info.name)
        if info.islnk() or info.issym():
            raise InputError(
                f"{info.name} in {file} is a link. Pack it again with tar --dereference --hard-dereference."
            )
        if match and info.isreg() and not _HIDDEN.search(info.name):
            kind = match[2].lower()
            content = tar.extractfile(info) if _ends_with(kind, *_LABELS, "json", label) else None
            yield _Member(match[1], kind, info, content.read() if content else b"")
    # tarfile takes a missing or damaged header for the end.
    assert tar.fileobj
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it does not end as a tar does")


def _ends_with(kind: str, *endings: str) -> bool:
    """WebDataset tells a member's type by its last extension, as in s0.output.cls."""
    return f".{kind}".endswith(tuple(f".{ending.lower().lstrip('.')}" for ending in endings))


def _add(file: str, shard: _Shard, sample: list[_Member], path: str, label: str) -> None:
    images = [member for member in sample if _ends_with(member.kind, *([path] if path else _IMAGES))]
    if len(images) > 1:
        raise InputError(
            f"{file} has both {images[0].info.name} and {images[1].info.name} in one sample, and only an image with "
            f"a label can be read. Choose one with --columns path={images[0].kind}, or use a Dataset of your own."
        )
    for image in images:
        shard.names.append(image.info.name)
        shard.labels.append(None if label == roles.NONE else packed.label(_label(file, sample, label)))
        shard.places.append((image.info.offset, image.info.offset_data, image.info.size))


def _label(file: str, sample: list[_Member], stated: str) -> object:
    for ending in [stated] if stated else _LABELS:
        found = [member for member in sample if _ends_with(member.kind, ending)]
        if len(found) > 1:
            raise InputError(
                f"In {file}, both {found[0].info.name} and {found[1].info.name} could be the label. "
                f"Choose with --columns label={found[0].kind}."
            )
        if found:
            return found[0].text.decode("utf-8-sig", "replace")
    documents = [member for member in sample if _ends_with(member.kind, "json")]
    values = (_label_in_json(file, member, stated) for member in documents)
    return next((value for value in values if value is not None), None)


def _label_in_json(file: str, member: _Member, stated: str) -> object:
    try:
        fields = json.loads(member.text)
    except ValueError:
        raise InputError(f"{member.info.name} in {file} is not JSON. Write the shard again.") from None
    if not isinstance(fields, dict):
        return fields if member.kind.removesuffix(".json") in _LABELS else None
    if stated:
        return fields.get(stated)
    keys = list(fields)
    if others := _OTHER_TASKS.intersection(keys):
        raise InputError(f"{file} has '{others.pop()}' for its samples, which we cannot read. Use your own Dataset.")
    return next((fields[keys[column]] for column in labels.matching(keys, labels.NAMES)), None)

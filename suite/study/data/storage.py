"""Whether a converted copy of a dataset's images is worth having, and fits."""

import math
import shutil
from collections.abc import Iterable

import numpy as np

from suite.data import images, shrunk
from suite.loading import knobs
from suite.study.data.base import StudyData
from suite.system import cache
from suite.tasks.recipes import Resolution
from suite.values import units
from suite.values.notices import notice

Sizes = Iterable[tuple[int, int]]  # widths and heights
MOST_SAMPLE_BYTES = 4e9  # each format gets a copy
WORTH_SAMPLING = 1.25  # times the sample's size; a smaller dataset is taken whole
_USABLE_SHARE = 0.8  # of the memory, or of the disk


def is_worth_shrinking(data: StudyData, sizes: Sizes, resolution: Resolution) -> bool:
    scales = [resolution.scale_for(*size) for size in sizes]
    return knobs.STORAGE.name in data.options.set or float(np.mean(scales)) < shrunk.WORTH_IT


def decoded_bytes(data: StudyData, sizes: Sizes, population: int) -> float:
    sides = list(map(int, data.options.set.get(knobs.MAX_SIDE.name, ["0"])))
    largest_side = 0 if 0 in sides else max(sides)
    return population * float(np.mean([3 * math.prod(images.shrunk(*size, largest_side)) for size in sizes]))


def fits_decoded(data: StudyData, size: float, memory: float) -> bool:
    """`memory` is one rank's, and all ranks map the same file."""
    disk = shutil.disk_usage(cache.folder(data.options.store or "converted")).free
    room = _USABLE_SHARE * min(memory * data.workload.local_ranks, disk)
    if size > room:
        data.note_once(notice("decoded-too-large", size=units.size(size), room=units.size(room)))
    return size <= room

"""Tells what `--data` names, image files or an object of the user's, and opens it for a study."""

import os
from dataclasses import replace
from functools import cache

from suite.images.dataset import roles
from suite.images.dataset.manifest import select
from suite.images.layouts import noise
from suite.images.sources import ImageFiles, open_images
from suite.images.study import ImageData
from suite.study.data import StudyData
from suite.study.nodes import Nodes, Order
from suite.system import references
from suite.user_loader.study import ObjectData, UserObject
from suite.values.errors import InputError
from suite.values.machine import Machine
from suite.values.options import TUNE, Command, Options
from suite.values.spec import AnyWorkload, ImageWorkload, ObjectWorkload

NO_LAYOUT = "--layout applies to image files, and so does --columns. Your own Dataset reads by itself."
ENOUGH_FOR_A_STUDY = 8192  # samples


def is_object(data: object) -> bool:
    if isinstance(data, str):
        return not noise.is_named_by(data) and references.is_reference(data)
    return not isinstance(data, os.PathLike)


def open_source(
    data: object, layout: str | None = None, enough: int | None = None, columns: roles.Roles | str | None = None
) -> ImageFiles | UserObject:
    if isinstance(data, (str, os.PathLike)) and not is_object(data):
        return open_images(data, layout, enough, columns)
    if layout or columns:
        raise InputError(NO_LAYOUT)
    return UserObject(references.name(data))


def open_data_source(options: Options, command: Command) -> ImageFiles | UserObject:
    needs_all = not command.is_timed or options.epochs or options.classes
    enough = None if needs_all else max(ENOUGH_FOR_A_STUDY, options.samples or 0)
    return open_source(options.data, options.layout, enough, options.columns)


def open_data(options: Options, machine: Machine, nodes: Nodes | None = None, command: Command = TUNE) -> StudyData:
    source = open_data_source(options, command)
    options = replace(options, data=source.name, ranks=nodes.ranks if nodes else options.ranks)
    node_count = nodes.count if nodes else 1
    if 0 < len(machine.gpus) < options.ranks // node_count:
        raise InputError(
            f"Each rank needs a GPU, and this machine has {len(machine.gpus)}. "
            "Use fewer --ranks, or CUDA_VISIBLE_DEVICES= for ranks on the CPU."
        )
    if isinstance(source, ImageFiles):
        return ImageData(source, options, machine, node_count)
    return ObjectData(source, options, machine, node_count)


def follow(nodes: Nodes, options: Options, command: Command) -> None:
    """Runs this node's share of rank 0's trials, on its own copy of the data and its own manifests."""
    opened = cache(lambda: open_data_source(options, command))

    def workload_here(order: Order) -> AnyWorkload:
        source, workload = opened(), order.spec.workload
        if isinstance(workload, ObjectWorkload):
            return replace(workload, reference=source.name)
        assert isinstance(source, ImageFiles) and isinstance(workload, ImageWorkload)
        validation = workload.validation and str(select(source.splits["val"], mix=False).folder)
        manifest = select(source.train, order.sample, order.seed)
        return replace(workload, manifest=str(manifest.folder), validation=validation)

    nodes.follow(workload_here)

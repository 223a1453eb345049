"""Starts the processes of one trial: a single one, or one for each rank of a DDP group."""

import math
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
from torch import distributed

from suite.system.machine import cpus_per_rank
from suite.trial import channel
from suite.trial.messages import RanksStarted
from suite.trial.process import TrainingProcess
from suite.values.spec import TrialSpec

T = TypeVar("T")
_PATIENCE = timedelta(days=1)  # a rank may wait for a conversion; the runner ends a trial that hangs
# Of a window between two polls: its first rounds say little of the pace, and it may need more than time.
_LEAST_GROWTH, _MOST_GROWTH = 1.1, 4.0


@dataclass(frozen=True)
class Group:
    """This lets one rank of a trial wait for the others, and exchange values with them."""

    process: TrainingProcess
    local: int = 1  # ranks on this node
    leader: int = field(default_factory=os.getpid)  # its process tree holds them all
    control: "distributed.ProcessGroup | None" = None  # on gloo, so that agreeing never queues behind a GPU's work

    def gather(self, value: T) -> list[T]:
        """Return each rank's value, once all have come this far."""
        if self.control is None:
            return [value]
        values: list[Any] = [None] * self.process.world
        distributed.all_gather_object(values, value, group=self.control)
        return values

    def wait(self) -> None:
        if self.control is not None:
            distributed.all_reduce(torch.zeros(1), group=self.control)


class Poll:
    """This asks whether all ranks have timed for long enough.

    Asking takes time from their windows, so it asks seldom.
    """

    def __init__(self, group: Group, min_seconds: float) -> None:
        self._group, self._min_seconds = group, min_seconds
        self._chances = 0
        self._asks_at = 1

    def all_are_done(self, is_done: bool, seconds: float) -> bool:
        """Tell whether every rank is done. Each calls this at the same points, with its window's `seconds` so far."""
        if self._group.control is None:
            return is_done
        self._chances += 1
        if self._chances < self._asks_at:
            return False
        answers, lengths = zip(*self._group.gather((is_done, seconds)), strict=True)
        growth = _MOST_GROWTH if _MOST_GROWTH * min(lengths) <= self._min_seconds else self._min_seconds / min(lengths)
        self._asks_at = math.ceil(self._chances * max(growth, _LEAST_GROWTH))
        return all(answers)


def alone() -> Group:
    return Group(TrainingProcess(_device(0)))


def run(spec: TrialSpec, work: Callable[[Group], T]) -> T:
    """Run `work` in each of this node's ranks, and return the first one's value."""
    if spec.workload.ranks == 1:
        return work(alone())
    rank = partial(_rank, spec, work, os.getpid())
    others = [channel.fork(partial(rank, local)) for local in range(1, spec.workload.local_ranks)]
    channel.send(RanksStarted(dict(enumerate([os.getpid(), *others], spec.node * spec.workload.local_ranks))))
    return rank(0)


def torchrun_store() -> "distributed.Store":
    """Connect to the key-value store that torchrun's agents already share, so that we open no port of our own."""
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    store = distributed.TCPStore(address, port, is_master=False, timeout=timedelta(seconds=60))
    store.set_timeout(_PATIENCE)
    return distributed.PrefixStore(f"suite/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def _rank(spec: TrialSpec, work: Callable[[Group], T], leader: int, local_rank: int) -> T:
    world, local = spec.workload.ranks, spec.workload.local_ranks
    rank = spec.node * local + local_rank
    # Lightning, Mosaic and LitData each read some of these.
    layout = {"RANK": rank, "LOCAL_RANK": local_rank, "GROUP_RANK": spec.node, "WORLD_SIZE": world}
    os.environ |= {name: str(value) for name, value in (layout | {"LOCAL_WORLD_SIZE": local}).items()}
    if spec.workload.nodes == 1:
        loopback = socket.if_indextoname(1)
        os.environ |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
        store = distributed.FileStore(spec.meeting, world)
        store.set_timeout(_PATIENCE)
    else:
        store = distributed.PrefixStore(spec.meeting, torchrun_store())
    device = _device(local_rank)
    torch.set_num_threads(cpus_per_rank())
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world, timeout=_PATIENCE)
    control = distributed.new_group(None, _PATIENCE, "gloo")
    value = work(Group(TrainingProcess(device, rank, world, local), local, leader, control))
    # The first to return is killed, which would break a collective that another is still reading.
    store.set(f"done/{rank}", "")
    store.wait([f"done/{other}" for other in range(world)])
    return value


def _device(index: int) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)

"""Spreads a study over torchrun's nodes.

Rank 0 runs it, and each other node runs its share of every trial on request.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from pydantic import TypeAdapter

from suite.runner.runner import Runner
from suite.study import libraries
from suite.system.machine import detect_machine
from suite.trial.messages import Collect, Post
from suite.values.errors import InputError, JobError
from suite.values.options import Options
from suite.values.spec import AnyWorkload, TrialSpec
from suite.values.trial import Trial

_REPLY_SECONDS = 60
_LONGEST_WAIT = 86_400


@dataclass(frozen=True)
class Order:
    """This tells the other nodes which trial to run next."""

    spec: TrialSpec
    sample: int | None
    seed: int
    timeout: float


# JSON, not pickles: these cross the network. An order of None ends the study.
_ORDERS: TypeAdapter[Order | None] = TypeAdapter(Order | None)
_REPLIES = TypeAdapter(Trial)


@dataclass
class Nodes:
    ranks: int
    count: int
    rank: int  # of this process
    _orders: int = 0

    @classmethod
    def of_torchrun(cls, options: Options) -> "Nodes | None":
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return None
        world, local, rank = (int(os.environ[name]) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "RANK"))
        nodes = cls(world, int(os.environ["GROUP_WORLD_SIZE"]), rank)
        if options.ranks not in (1, world):
            raise InputError(f"torchrun started {world} ranks, not {options.ranks}. Leave out --ranks.")
        if nodes.count * local != world:
            raise InputError("The nodes have unequal numbers of ranks. Give each the same --nproc-per-node.")
        if nodes.count > 1 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
            raise InputError("This rendezvous shares no store. Use torchrun's static or c10d backend.")
        return nodes

    def order(self, runner: Runner, spec: TrialSpec, sample: int | None, seed: int, timeout: float) -> TrialSpec:
        """Have the other nodes start this trial, and return the spec for this node's part of it."""
        self._orders += 1
        spec = replace(spec, meeting=f"trial/{self._orders}")
        runner.ask(Post(f"order/{self._orders}", _ORDERS.dump_json(Order(spec, sample, seed, timeout))))
        return spec

    def collect(self, runner: Runner, trial: Trial) -> None:
        """Add the other nodes' traces to a trial or, if one failed, its reason."""
        for node in range(1, self.count):
            try:
                reply = _REPLIES.validate_json(runner.ask(Collect(f"reply/{self._orders}/{node}"), _REPLY_SECONDS))
            except JobError:
                raise InputError(f"Node {node} does not answer. Its own output says why.") from None
            if reply.status != "ok" and reply.reason != trial.reason:
                trial.status, trial.samples_per_s = reply.status, None
                trial.reason = "; ".join(filter(None, [trial.reason, f"on node {node}: {reply.reason}"]))
            theirs = reply.traces
            for name in (name for name in theirs if name.startswith("rank_") and trial.traces):
                trial.traces[name] = np.interp(trial.traces["seconds"], theirs["seconds"], theirs[name]).tolist()

    def dismiss(self, runner: Runner) -> None:
        runner.ask(Post(f"order/{self._orders + 1}", _ORDERS.dump_json(None)))

    def follow(self, workload_here: Callable[[Order], AnyWorkload]) -> None:
        """Run the trials that rank 0 orders.

        Each trial forks its own ranks, so only a node's first process does this.
        """
        node, local_rank = divmod(self.rank, self.ranks // self.count)
        if local_rank:
            return
        runner = Runner(detect_machine())
        try:
            runner.hosts.preload()
            while order := _ORDERS.validate_json(runner.ask(Collect(f"order/{self._orders + 1}"), _LONGEST_WAIT)):
                self._orders += 1
                spec = replace(order.spec, workload=workload_here(order), node=node)
                (library,), _ = libraries.assemble([spec.candidate.library], runner)
                trial = runner.run(spec, library, order.timeout)
                runner.ask(Post(f"reply/{self._orders}/{node}", _REPLIES.dump_json(trial)))
        finally:
            runner.close()

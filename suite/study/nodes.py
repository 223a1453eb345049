"""A study under torchrun. Rank 0 runs it, and each other node runs its share of every trial on request."""

import os
from dataclasses import asdict, dataclass, replace

import numpy as np

from suite.data.manifest import select
from suite.data.sources import open_source
from suite.errors import InputError, JobError
from suite.machine import Machine
from suite.runner.runner import Runner
from suite.spec import Json, Trial, TrialSpec
from suite.study import roster
from suite.study.options import Options

_REPLY_SECONDS = 60
_LONGEST_WAIT = 86_400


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
        """Has the other nodes start this trial. Gives the description for our own part of it."""
        self._orders += 1
        spec = replace(spec, meeting=f"trial/{self._orders}")
        order = {"spec": asdict(spec), "sample": sample, "seed": seed, "timeout": timeout}
        runner.ask("post", key=f"order/{self._orders}", value=order)
        return spec

    def collect(self, runner: Runner, trial: Trial) -> None:
        """Adds the other nodes' traces to a trial or, if one failed, its reason."""
        for node in range(1, self.count):
            try:
                reply = runner.ask("collect", timeout=_REPLY_SECONDS, key=f"reply/{self._orders}/{node}")
            except JobError:
                raise InputError(f"Node {node} does not answer. Its own output says why.") from None
            if reply["status"] != "ok" and reply["reason"] != trial.reason:
                trial.status, trial.samples_per_s = reply["status"], None
                trial.reason = "; ".join(filter(None, [trial.reason, f"on node {node}: {reply['reason']}"]))
            theirs = reply["traces"]
            for name in (name for name in theirs if name.startswith("rank_") and trial.traces):
                trial.traces[name] = np.interp(trial.traces["seconds"], theirs["seconds"], theirs[name]).tolist()

    def dismiss(self, runner: Runner) -> None:
        runner.ask("post", key=f"order/{self._orders + 1}", value=None)

    def follow(self, options: Options) -> None:
        """Each trial forks its own ranks, so a node needs only the first of torchrun's processes."""
        node, local_rank = divmod(self.rank, self.ranks // self.count)
        if local_rank:
            return
        runner = Runner(Machine.detect())
        try:
            runner.hosts.preload()
            source = open_source(options.data)
            while order := runner.ask("collect", timeout=_LONGEST_WAIT, key=f"order/{self._orders + 1}"):
                self._orders += 1
                spec = TrialSpec.from_json(order["spec"])
                data = source.name
                if not source.opaque:
                    data = str(select(source.splits["train"], order["sample"], order["seed"]).folder)
                validation = spec.validation and str(select(source.splits["val"], mix=False).folder)
                spec = replace(spec, workload=replace(spec.workload, data=data), validation=validation, node=node)
                (library,), _ = roster.assemble([spec.candidate.library], runner)
                trial = runner.run(spec, library, order["timeout"])
                reply: Json = {"status": trial.status, "reason": trial.reason, "traces": trial.traces}
                runner.ask("post", key=f"reply/{self._orders}/{node}", value=reply)
        finally:
            runner.close()

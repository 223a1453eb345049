"""Two ranks from Lightning's own launcher save what they were given: as DDP, then as one tensor-parallel group."""

import json
import sys
from pathlib import Path

import lightning
from lightning.pytorch.strategies import DDPStrategy

import suite

from lightning_contract import QUIET, Notes


class TensorParallel(DDPStrategy):
    """As ModelParallelStrategy tells loaders, which itself runs only on GPUs."""

    distributed_sampler_kwargs = {"num_replicas": 1, "rank": 0}


if __name__ == "__main__":
    library, data, folder = sys.argv[1:]
    for name, strategy in (("ddp", DDPStrategy()), ("parallel", TensorParallel())):
        model, datamodule = Notes(), suite.datamodule(data, library, batch_size=4)
        trainer = lightning.Trainer(**QUIET, enable_checkpointing=False, max_epochs=1, devices=2, strategy=strategy)
        trainer.fit(model, datamodule)
        seen = {"order": model.epochs[0], "workers": datamodule.settings["num_workers"]}
        Path(folder, f"{name}-{trainer.global_rank}.json").write_text(json.dumps(seen))
        trainer.strategy.barrier()

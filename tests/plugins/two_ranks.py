"""Two gloo ranks on loopback save the ids that each library gives them in two epochs."""

import os
import sys
from pathlib import Path

import numpy as np
import torch

import suite


def rank_main(rank, folder, libraries):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    torch.distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    for library in libraries:
        loader = suite.datamodule(folder / "data", library, batch_size=8, num_workers=2).batches()
        epochs = [[batch.ids for batch in loader.with_ids()] for _ in range(2)]
        assert len(epochs[0]) == len(loader) == 7
        np.save(folder / f"{library}-{rank}.npy", [np.concatenate(epoch) for epoch in epochs])


if __name__ == "__main__":
    torch.multiprocessing.start_processes(rank_main, (Path(sys.argv[1]), sys.argv[2:]), nprocs=2, start_method="fork")

"""A stream of spectrograms. Try: suite tune --data docs/examples/audio.py:Clips"""

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info


class Clips(IterableDataset):
    def __len__(self):
        return 4_000

    def __iter__(self):
        worker = get_worker_info()
        # Without this, every worker would yield every clip, and the trial would be invalid.
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        for index in range(first, len(self), stride):
            wave = np.random.default_rng(index).standard_normal(32_000)
            yield np.abs(np.fft.rfft(wave.reshape(80, 400))).astype(np.float32), index % 10

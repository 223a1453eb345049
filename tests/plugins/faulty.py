"""Loaders that go wrong, each in one way."""

import os
import signal
import time

import numpy as np
from torch.utils.data import DataLoader

import suite
from suite.images.feed import PerEpoch


class Sound(suite.Loader):
    def read(self, feed):
        def epoch():
            ids = self.order(feed)
            for start in range(0, len(ids), feed.batch_size):
                yield self.tamper(feed.load(list(ids[start : start + feed.batch_size])))

        return PerEpoch(epoch)

    def order(self, feed):
        return feed.order()

    def tamper(self, batch):
        return batch


class ConvertsSlowly(Sound):
    def write(self, records, folder):
        for record in records:
            (folder / str(record.id)).write_bytes(record.data)
            time.sleep(0.005)

    def order(self, feed):
        assert len(list(feed.folder.iterdir())) == len(feed.ids), "half a conversion was taken for a whole one"
        return feed.order()


class Repeats(Sound):
    def order(self, feed):
        ids = feed.order()
        return np.append(ids[1:], ids[5])


class Drops(Sound):
    def order(self, feed):
        return feed.order()[1:]


class Mislabels(Sound):
    def tamper(self, batch):
        return batch._replace(targets=np.where(batch.ids == 17, batch.targets + 1, batch.targets))


class Unshuffled(Sound):
    def order(self, feed):
        return feed.ids


class ShuffledOnce(Sound):
    def order(self, feed):
        return np.random.default_rng(1).permutation(feed.ids)


class SortedByClass(Sound):
    def order(self, feed):
        ids = feed.order()
        return ids[np.argsort(feed.manifest.targets.labels[ids], kind="stable")]


class SwapsChannels(Sound):
    def tamper(self, batch):
        return batch._replace(inputs=batch.inputs.flip(1))


class HalfPrecision(Sound):
    def tamper(self, batch):
        return batch._replace(inputs=batch.inputs.half())


class ShiftsBoxes(Sound):
    def tamper(self, batch):
        return batch._replace(targets=[rows + np.float32([0, 0, 3, 0, 3]) for rows in batch.targets])


class IgnoresRanks(Sound):
    def order(self, feed):
        return np.random.default_rng(feed.epoch).permutation(feed.ids)


class SlowSecondRank(Sound):
    def tamper(self, batch):
        time.sleep(0.1 * int(os.environ["RANK"]))
        return batch


class SecondRankRaises(Sound):
    def tamper(self, batch):
        if int(os.environ["RANK"]):
            raise OSError("the disk is on fire")
        return batch


class Raises(Sound):
    def tamper(self, batch):
        print("about to fail")
        raise OSError("the disk is on fire")


class Segfaults(Sound):
    def tamper(self, batch):
        os.kill(os.getpid(), signal.SIGSEGV)


class _InWorkers(suite.Loader):
    def read(self, feed):
        return DataLoader(feed.dataset, batch_sampler=feed.sampler, collate_fn=self.collate, num_workers=1)


class LosesAWorker(_InWorkers):
    def collate(self, samples):
        os.kill(os.getpid(), signal.SIGKILL)


class Hangs(_InWorkers):
    def collate(self, samples):
        time.sleep(1000)

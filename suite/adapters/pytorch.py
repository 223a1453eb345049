"""PyTorch's DataLoader, over the source files or their decoded pixels. The user's own needs no adapter."""

from collections.abc import Iterable

from torch.utils.data import DataLoader

from suite.loading.buffers import ReusedBuffers
from suite.loading.datamodule import Loader
from suite.loading.image_feed import ImageFeed
from suite.loading.knobs import DEVICE, REUSE_BUFFERS, STORAGE
from suite.loading.on_device import DeviceBatches
from suite.tasks.batch import Batch


class TorchLoader(Loader):
    def read(self, feed: ImageFeed) -> Iterable[Batch]:
        if STORAGE.of(self.settings) == DEVICE:
            return DeviceBatches(feed)
        if REUSE_BUFFERS.of(self.settings):
            return ReusedBuffers(feed)
        return DataLoader(
            feed.dataset, batch_sampler=feed.sampler, collate_fn=feed.collate, **feed.dataloader_options()
        )

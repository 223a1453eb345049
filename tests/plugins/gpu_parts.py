"""A recipe and a model that are small enough for the simulated device."""

import lightning
import torch
from torchvision import transforms

from suite.catalog.recipes import MEAN, STD

SIDE = 32
ENDING = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
RANDOM_CROP = transforms.Compose([transforms.RandomResizedCrop(SIDE), transforms.RandomHorizontalFlip(), *ENDING])
CENTRAL_CROP = transforms.Compose([transforms.Resize(40), transforms.CenterCrop(SIDE), *ENDING])
SCRATCH_BYTES = 50_000_000


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 4)

    def training_step(self, batch):
        images, labels = batch
        return torch.nn.functional.cross_entropy(self.layer(images.mean(dim=(2, 3))), labels)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


class HungryModel(Model):
    def on_train_start(self):
        torch.empty(SCRATCH_BYTES, dtype=torch.uint8, device=self.device)

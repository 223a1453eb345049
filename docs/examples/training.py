"""An existing DataModule and its model.

Try: suite tune --data docs/examples/training.py:Signals --step docs/examples/training.py:Classifier
"""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset, random_split


class Signals(lightning.LightningDataModule):
    def setup(self, stage):
        inputs = torch.randn(4_400, 256, generator=torch.Generator().manual_seed(0))
        self.train, self.val = random_split(TensorDataset(inputs, inputs[:, :4].argmax(1)), [4_000, 400])

    def train_dataloader(self):
        return DataLoader(self.train, batch_size=64, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, batch_size=64)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 4))

    def training_step(self, batch):
        inputs, targets = batch
        return torch.nn.functional.cross_entropy(self.net(inputs), targets)

    def validation_step(self, batch):
        inputs, targets = batch
        self.log("accuracy", (self.net(inputs).argmax(1) == targets).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

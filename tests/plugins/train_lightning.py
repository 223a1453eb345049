"""A Lightning script with its default logger and checkpoints. It waits, so its speed is alike anywhere."""

import sys
import time

import lightning
import torch
from torch.utils.data import DataLoader


class Signals:
    def __len__(self):
        return 1600

    def __getitem__(self, index):
        time.sleep(0.008)
        return torch.rand(4)


class Data(lightning.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(Signals(), 8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(Signals(), 8)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.save_hyperparameters()

    def training_step(self, batch):
        time.sleep(0.02)
        return self.layer(batch).sum()

    def validation_step(self, batch):
        pass

    def on_train_epoch_start(self):
        self.started = time.perf_counter()

    def on_train_epoch_end(self):
        print(1600 / (time.perf_counter() - self.started))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


if __name__ == "__main__":
    trainer = lightning.Trainer(max_epochs=int(sys.argv[1]), limit_val_batches=1, enable_progress_bar=False)
    trainer.fit(Model(), Data())

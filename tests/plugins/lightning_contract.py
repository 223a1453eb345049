"""What a Trainer and Fabric make of a DataModule. Each image is its own class, so the targets give the order."""

import os
import tempfile

import lightning
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


class Notes(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.epochs, self.validated = torch.nn.Parameter(torch.ones(1)), {}, 0

    def training_step(self, batch):
        self.epochs.setdefault(self.current_epoch, []).extend(batch[1].tolist())
        return self.weight.sum()

    def validation_step(self, batch):
        self.validated += len(batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Plain(lightning.LightningDataModule):
    def __init__(self, root):
        super().__init__()
        self.has_splits, self.root = os.path.isdir(f"{root}/train"), root
        if self.has_splits:
            self.val_dataloader = lambda: self.loader(f"{root}/val", shuffle=False)

    def train_dataloader(self):
        return self.loader(f"{self.root}/train" if self.has_splits else self.root, shuffle=True)

    def loader(self, folder, shuffle):
        return DataLoader(datasets.ImageFolder(folder, transforms.ToTensor()), 4, shuffle=shuffle)


def fit(datamodule, checkpoint=None, **options):
    model, trainer = Notes(), lightning.Trainer(**QUIET, enable_checkpointing=False, **options)
    trainer.fit(model, datamodule, ckpt_path=checkpoint)
    model.saved_by = trainer
    return model


def observe(build):
    """Facts that hold for a plain DataLoader, whatever its seed."""
    lightning.seed_everything(1, workers=True)
    both, facts, validating = build(), {}, Notes()
    lightning.Trainer(**QUIET).validate(validating, both, verbose=False)
    whole = fit(both, max_epochs=2, val_check_interval=0.5)
    facts["validated alone, then within fit"] = validating.validated, whole.validated
    facts["each epoch"] = [sorted(order) for order in whole.epochs.values()]
    facts["epochs differ"] = whole.epochs[0] != whole.epochs[1]

    short = fit(both, max_epochs=3, limit_train_batches=2, limit_val_batches=0)
    facts["short epochs"] = (
        [len(set(own)) for own in short.epochs.values()],
        len(set(map(tuple, short.epochs.values()))),
    )
    overfit = fit(both, max_epochs=3, overfit_batches=1, limit_val_batches=0)
    facts["overfitting repeats one batch"] = [len(own) for own in set(map(tuple, overfit.epochs.values()))]
    reloaded = fit(both, max_epochs=2, reload_dataloaders_every_n_epochs=1, limit_val_batches=0)
    facts["reloaded epochs differ"] = reloaded.epochs[0] != reloaded.epochs[1], sorted(reloaded.epochs[1])

    loader = lightning.Fabric(accelerator="cpu").setup_dataloaders(both.train_dataloader())
    facts["under Fabric"] = sorted(int(label) for _, labels in loader for label in labels)
    facts["attributes"] = len(loader), loader.batch_size, len(loader.dataset), len(loader.sampler)
    del both, loader  # Mosaic's datasets cannot be open twice

    seeded = []
    for seed in (2, 2, 3):
        lightning.seed_everything(seed, workers=True)
        seeded.append(fit(build("train"), max_epochs=2))
    facts["the same seed gives the same order"] = seeded[0].epochs == seeded[1].epochs
    facts["another seed gives another"] = seeded[0].epochs[0] != seeded[2].epochs[0]
    with tempfile.NamedTemporaryFile(suffix=".ckpt") as checkpoint:
        seeded[2].saved_by.save_checkpoint(checkpoint.name)
        resumed = fit(build("train"), checkpoint.name, max_epochs=3)
    facts["a resumed epoch is new"] = resumed.epochs[2] not in seeded[2].epochs.values(), sorted(resumed.epochs[2])
    return facts

"""A Lightning Trainer, with validation. DEVICES=2 in the environment makes it DDP."""

import os
import time

import lightning
import torch
import workload
from torch.utils.data import DataLoader


class Module(lightning.LightningModule):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.model = workload.Classifier(seconds)

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.model(**batch)["loss"]

    def validation_step(self, batch: dict[str, torch.Tensor]) -> None:
        self.model(**batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.1)


if __name__ == "__main__":
    options = workload.arguments()
    lightning.seed_everything(0)
    torch.set_num_threads(1)
    training = DataLoader(workload.Texts(options.samples, options.read), 8, shuffle=True, num_workers=options.workers)
    validation = DataLoader(workload.Texts(options.samples // 4, options.read), 8, num_workers=options.workers)
    module, devices = Module(options.step), int(os.environ.get("DEVICES", 1))
    trainer = lightning.Trainer(
        accelerator="cpu", devices=devices, max_epochs=options.epochs, enable_progress_bar=False
    )
    started = time.perf_counter()
    trainer.fit(module, training, validation)
    if trainer.is_global_zero:
        workload.report(module.model, started)

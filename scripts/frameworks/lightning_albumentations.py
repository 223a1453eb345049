"""A Lightning Trainer, on images that OpenCV reads and Albumentations augments."""

from pathlib import Path

import albumentations
import cv2
import lightning
import recording
import torch
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader, Dataset


class Photographs(Dataset):
    def __init__(self, folder: Path, augment: albumentations.Compose) -> None:
        self.files, self.augment = sorted(folder.glob("*/*.jpg")), augment

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        file = self.files[index]
        image = cv2.cvtColor(cv2.imread(str(file)), cv2.COLOR_BGR2RGB)
        return self.augment(image=image)["image"], int(file.parent.name)


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model, self.record = recording.small_classifier(4), recording.Record()

    def on_train_epoch_start(self) -> None:
        self.record.begin_epoch()

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])
        self.record.losses.append(loss.item())
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.05)


if __name__ == "__main__":
    options = recording.arguments(workers=2)
    lightning.seed_everything(0, workers=True)
    steps = [
        albumentations.RandomResizedCrop((96, 96)),
        albumentations.HorizontalFlip(),
        albumentations.RandomBrightnessContrast(),
        albumentations.Normalize(),
        ToTensorV2(),
    ]
    dataset = Photographs(Path(options.data, "train"), albumentations.Compose(steps, seed=0))
    module = Classifier()
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=options.epochs, enable_progress_bar=False)
    trainer.fit(module, DataLoader(dataset, 16, shuffle=True, num_workers=options.workers))
    module.record.report()

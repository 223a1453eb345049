"""MONAI: a dictionary Compose that loads NIfTI files, resamples them and crops patches."""

from pathlib import Path

import recording
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader, Dataset
from monai.losses import DiceLoss
from monai.networks.nets import UNet
from monai.utils import set_determinism

BOTH = ["image", "label"]

if __name__ == "__main__":
    options, record = recording.arguments(workers=2), recording.Record()
    set_determinism(0)
    scans = sorted(Path(options.data).glob("*-image.nii.gz"))
    files = [{"image": str(scan), "label": str(scan).replace("-image.", "-label.")} for scan in scans]
    steps = transforms.Compose(
        [
            transforms.LoadImaged(BOTH),
            transforms.EnsureChannelFirstd(BOTH),
            transforms.ScaleIntensityRanged("image", a_min=0, a_max=255, b_min=0, b_max=1, clip=True),
            transforms.Spacingd(BOTH, pixdim=(1.5, 1.5, 2), mode=("bilinear", "nearest")),
            transforms.RandCropByPosNegLabeld(BOTH, "label", spatial_size=(24, 24, 24), num_samples=2),
            transforms.RandFlipd(BOTH, prob=0.5, spatial_axis=0),
        ]
    )
    dataset = CacheDataset(files, steps, progress=False) if options.own_cure else Dataset(files, steps)
    loader = DataLoader(dataset, batch_size=2, shuffle=True, num_workers=options.workers)
    model, dice = UNet(3, 1, 2, channels=(4, 8), strides=(2,)), DiceLoss(to_onehot_y=True, softmax=True)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(options.epochs):
        record.begin_epoch()
        for batch in loader:
            record.step(dice(model(batch["image"]), batch["label"]), optimizer)
    record.report()

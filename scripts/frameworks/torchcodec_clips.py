"""Clips that TorchCodec samples at random places of video files."""

from pathlib import Path

import recording
import torch
from torch.utils.data import DataLoader, Dataset
from torchcodec.decoders import VideoDecoder
from torchcodec.samplers import clips_at_random_indices
from torchvision.transforms import v2


class Clips(Dataset):
    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.glob("*/*.mp4"))
        self.augment = v2.Compose([v2.RandomResizedCrop(64), v2.ToDtype(torch.float32, scale=True)])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        file = self.files[index]
        clips = clips_at_random_indices(VideoDecoder(file), num_frames_per_clip=4, num_indices_between_frames=2)
        return self.augment(clips.data[0]), int(file.parent.name)


if __name__ == "__main__":
    options, record = recording.arguments(workers=2), recording.Record()
    torch.manual_seed(0)
    loader = DataLoader(Clips(Path(options.data)), 4, shuffle=True, num_workers=options.workers)
    model = recording.small_classifier(4)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(options.epochs):
        record.begin_epoch()
        for clips, labels in loader:
            scores = model(clips.flatten(0, 1)).unflatten(0, clips.shape[:2]).mean(1)
            record.step(torch.nn.functional.cross_entropy(scores, labels), optimizer)
    record.report()

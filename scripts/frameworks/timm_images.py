"""timm's Dataset and loader, with its prefetcher and its loader that runs on from epoch to epoch."""

import recording
import torch
from timm.data import create_dataset, create_loader

if __name__ == "__main__":
    options, record = recording.arguments(workers=1), recording.Record()
    torch.manual_seed(0)
    dataset = create_dataset("", root=options.data, split="train", is_training=True)
    loader = create_loader(
        dataset,
        input_size=(3, 96, 96),
        batch_size=16,
        is_training=True,
        use_prefetcher=True,
        use_multi_epochs_loader=True,
        num_workers=options.workers,
        device=torch.device("cpu"),
    )
    model = recording.small_classifier(4)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(options.epochs):
        record.begin_epoch()
        for images, labels in loader:
            record.step(torch.nn.functional.cross_entropy(model(images), labels), optimizer)
    record.report()

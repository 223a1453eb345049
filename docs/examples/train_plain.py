"""A training script that knows nothing of the suite: arguments, loaders built in a function, and checkpoints."""

import argparse
import os
import time

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a folder with train/ and val/")
parser.add_argument("--epochs", type=int, default=90)
parser.add_argument("--workers", type=int, default=0)


def make_loaders(arguments):
    closing = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
    training = transforms.Compose([transforms.RandomResizedCrop(128), transforms.RandomHorizontalFlip(), *closing])
    validation = transforms.Compose([transforms.Resize(144), transforms.CenterCrop(128), *closing])
    val_loader = DataLoader(datasets.ImageFolder(f"{arguments.data}/val", validation), 32)
    train_set = datasets.ImageFolder(f"{arguments.data}/train", training)
    train_loader = DataLoader(train_set, 32, shuffle=True, num_workers=arguments.workers)
    return train_loader, val_loader


@torch.no_grad()
def accuracy(model, loader):
    return sum(int((model(images).argmax(1) == labels).sum()) for images, labels in loader) / len(loader.dataset)


def main(arguments):
    torch.set_num_threads(1)
    train_loader, val_loader = make_loaders(arguments)
    layers = [torch.nn.Conv2d(3, 16, 8, 8), torch.nn.ReLU(), torch.nn.Flatten()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(16**3, len(train_loader.dataset.classes)))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    os.makedirs("checkpoints", exist_ok=True)
    for epoch in range(arguments.epochs):
        print(f"accuracy {accuracy(model, val_loader):.1%}")
        started = time.perf_counter()
        for images, labels in train_loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        print(f"epoch {epoch}: {len(train_loader.dataset) / (time.perf_counter() - started):.0f} samples/s")
        torch.save(model.state_dict(), "checkpoints/last.pt")


if __name__ == "__main__":
    main(parser.parse_args())

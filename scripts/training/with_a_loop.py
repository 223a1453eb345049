"""A plain training loop, with validation."""

import time

import torch
import workload
from torch.utils.data import DataLoader

if __name__ == "__main__":
    options = workload.arguments()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    training = DataLoader(workload.Texts(options.samples, options.read), 8, shuffle=True, num_workers=options.workers)
    validation = DataLoader(workload.Texts(options.samples // 4, options.read), 8, num_workers=options.workers)
    model = workload.Classifier(options.step)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    started = time.perf_counter()
    for _ in range(options.epochs):
        model.train()
        for batch in training:
            optimizer.zero_grad()
            model(**batch)["loss"].backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            for batch in validation:
                model(**batch)
    workload.report(model, started)

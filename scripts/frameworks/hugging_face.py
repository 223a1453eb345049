"""Runs the Hugging Face Trainer for the two scripts that use it."""

import argparse

import recording
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments


def train(model: torch.nn.Module, dataset: object, options: argparse.Namespace) -> None:
    record = recording.Record()

    class Recording(TrainerCallback):
        def on_epoch_begin(self, *arguments: object, **keywords: object) -> None:
            record.begin_epoch()

    arguments = TrainingArguments(
        "trained",
        num_train_epochs=options.epochs,
        per_device_train_batch_size=16,
        dataloader_num_workers=options.workers,
        remove_unused_columns=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    model.register_forward_hook(lambda module, inputs, outputs: record.losses.append(outputs.loss.item()))
    Trainer(model, arguments, train_dataset=dataset, callbacks=[Recording()]).train()
    record.report()

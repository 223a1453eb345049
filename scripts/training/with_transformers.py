"""The Hugging Face Trainer, with gradient accumulation and validation."""

import os
import time

import torch
import workload

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

if __name__ == "__main__":
    from transformers import Trainer, TrainingArguments, set_seed

    options = workload.arguments()
    set_seed(0)
    torch.set_num_threads(1)
    arguments = TrainingArguments(
        "trained",
        num_train_epochs=options.epochs,
        per_device_train_batch_size=8,
        gradient_accumulation_steps=8,
        eval_strategy="epoch",
        save_strategy="epoch",
        dataloader_num_workers=options.workers,
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    model = workload.Classifier(options.step)
    training, validation = (workload.Texts(size, options.read) for size in (options.samples, options.samples // 4))
    trainer = Trainer(model, arguments, train_dataset=training, eval_dataset=validation)
    started = time.perf_counter()
    trainer.train()
    workload.report(model, started)

"""How many epochs a script will train for."""

import runpy
from types import SimpleNamespace

import pytest

from suite.script.inside import trainers


@pytest.mark.parametrize(
    ("loops", "expected"),
    [
        ("for epoch in range(3):\n    for batch in loader(): pass", 3),
        ("for epoch in tqdm(range(1, args.epochs + 1)):\n    train()", 5),
        ("for fold in range(2):\n    for epoch in range(config['epochs']):\n        train()", 14),
        ("for rate in (0.1, 0.2):\n    for epoch in range(3):\n        train()", None),
        ("for epoch in range(int('3')):\n    train()", None),
        ("while not seen:\n    train()", None),
        ("train()", None),
    ],
)
def test_the_loops_around_the_loader_are_counted(tmp_path, monkeypatch, loops, expected):
    def loader():
        seen.append(trainers.planned_epochs(trainers.Loop()))
        return []

    seen, file = [], tmp_path / "train.py"
    file.write_text(f"def train():\n    for batch in loader():\n        pass\n{loops}\n")
    monkeypatch.setattr(trainers, "is_users", lambda name: name == str(file))
    names = {"args": SimpleNamespace(epochs=5), "config": {"epochs": 7}, "tqdm": iter, "loader": loader, "seen": seen}
    runpy.run_path(str(file), names)
    assert seen[0] == expected


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("limits", "expected"), [({"max_epochs": 2}, 2), ({"max_steps": 9}, 3)])
def test_lightning_is_asked(limits, expected):
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            seen.append(trainers.planned_epochs(trainers.running()))

        def configure_optimizers(self):
            return torch.optim.SGD([torch.ones(1, requires_grad=True)])

    seen, quiet = [], {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(accelerator="cpu", **limits, **quiet).fit(Model(), torch.utils.data.DataLoader(range(4)))
    assert seen[0] == expected

"""Steers one Lightning run, and then tunes the same module in a study."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import foretune as ft

INPUTS = torch.randn(800, 8, generator=torch.Generator().manual_seed(0))
LABELS = INPUTS[:, :1].sin() * INPUTS[:, 1:2]
TRAINING = DataLoader(TensorDataset(INPUTS[:640], LABELS[:640]), batch_size=32)
VALIDATION = DataLoader(TensorDataset(INPUTS[640:], LABELS[640:]), batch_size=160)


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))

    def training_step(self, batch):
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


def fit(callback):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=5, devices=1, callbacks=[callback], **quiet)
    trainer.fit(Regression(), TRAINING, VALIDATION)


callback = ft.LightningCallback()
fit(callback)
print("steered:", callback.run.curve.last("val_loss"))

space = {"lr": ft.Float(1e-3, 0.3, log=True, live=True)}
study = ft.Study(space, minimize="val_loss", steps=100, store="lightning_callback.db", seed=0)
study.optimize(lambda run: fit(ft.LightningCallback(run)), trials=3)
print("tuned:", study.best.config, study.best.value)

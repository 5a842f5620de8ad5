"""Tune a small network on six full runs' worth of training, and see why each run ended."""

import torch
from torch import nn

import foretune as ft

EPOCHS, UPDATES = 20, 10
torch.set_num_threads(1)
torch.manual_seed(0)
inputs = torch.randn(768, 4)
targets = torch.sin(2 * inputs[:, :1]) * inputs[:, 1:2] + 0.1 * torch.randn(768, 1)


def train(run):
    torch.manual_seed(run.seed)
    model = nn.Sequential(nn.Linear(4, 32), nn.GELU(), nn.Linear(32, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    run.bind(optimizer)
    if state := run.load():  # a run that loads and saves can be paused, and taken up again
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    for _ in range(run.step // UPDATES, EPOCHS):
        for rows in torch.randint(512, (UPDATES, 64)):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        run.report(val_loss=nn.functional.mse_loss(model(inputs[512:]), targets[512:]).item())
        run.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
        if run.should_stop:
            break


space = {
    "lr": ft.Float(1e-4, 1, log=True, live=True),
    "weight_decay": ft.Float(1e-3, 1, log=True, live=True),
}
study = ft.Study(space, minimize="val_loss", steps=EPOCHS * UPDATES, store=":memory:", seed=0)
study.optimize(train, budget=6)

for trial in study.trials:
    print(trial.number, trial.state, trial.decisions[-1].reason if trial.decisions else trial.reason)
print("best:", study.best.config, study.best.value)

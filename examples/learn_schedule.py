"""Learns a schedule for a small regression network, then trains once more under it.

Run it as `python examples/learn_schedule.py`, or get a report too with
`foretune learn examples/learn_schedule.py:train --runs 32`.
"""

import torch
from torch import nn

import foretune as ft

EPOCHS, BATCHES = 10, 20

steps = EPOCHS * BATCHES
minimize = "val_loss"
space = {
    "lr": ft.Float(1e-3, 1, log=True, live=True),
    "weight_decay": ft.Float(1e-5, 0.1, log=True, live=True),
    "width": ft.Int(16, 128, log=True),
}

inputs = torch.randn(2000, 4, generator=torch.Generator().manual_seed(0))
targets = torch.sin(2 * inputs[:, :1]) + inputs[:, 1:2] * inputs[:, 2:3]


def build(config):
    model = nn.Sequential(nn.Linear(4, config["width"]), nn.GELU(), nn.Linear(config["width"], 1))
    return model, torch.optim.AdamW(model.parameters(), config["lr"], weight_decay=config["weight_decay"])


def fit(run, model, optimizer):
    for _ in range(EPOCHS):
        for rows in torch.randint(1500, (BATCHES, 32)):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            run.report(val_loss=nn.functional.mse_loss(model(inputs[1500:]), targets[1500:]))
        if run.should_stop:
            break


def train(run):
    torch.manual_seed(run.seed)  # schedules are compared on equal seeds
    model, optimizer = build(run.config)
    fit(run.bind(optimizer, model), model, optimizer)


if __name__ == "__main__":
    learned = ft.learn(train, space, minimize=minimize, steps=steps, runs=32, seed=0)
    print(f"Picked the {learned.picked}, from {learned.config}")

    model, optimizer = build(learned.config)
    run = ft.steer(optimizer, model, steps=steps, policy=learned.policy)
    fit(run, model, optimizer)
    print(f"val_loss of a new run: {run.curve.last('val_loss'):.4f}")

"""Tunes the rate of each layer and step, and more, by gradient. Then trains a plain loop under the result."""

import torch
from torch import nn

import foretune as ft

STEPS = 60

inputs = torch.randn(1500, 4, generator=torch.Generator().manual_seed(0))
targets = torch.sin(2 * inputs[:, :1]) + inputs[:, 1:2] * inputs[:, 2:3]


def build():
    model = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1))
    return model, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


def batch(step):
    rows = torch.randint(1000, (64,))
    return inputs[rows], targets[rows]


def loss(model, batch):
    return nn.functional.mse_loss(model(batch[0]), batch[1])


def validate(model):
    return loss(model, (inputs[1000:], targets[1000:]))


tuned = ft.tune_by_gradient(ft.TrainingJob(build, loss, batch, validate, steps=STEPS), rounds=15)
print(tuned)

model, optimizer = build()
run = ft.steer(optimizer, model, steps=STEPS, policy=tuned.schedule)
for step in range(STEPS):
    optimizer.zero_grad()
    loss(model, batch(step)).backward()
    optimizer.step()
run.report(val_loss=validate(model))
print(f"val_loss of a new run: {run.curve.last('val_loss'):.3f}")

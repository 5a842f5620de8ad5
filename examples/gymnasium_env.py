"""A hand-written agent steers a real training run as a Gymnasium environment, and then a forecast one."""

import torch
from torch import nn

import foretune as ft
from foretune.integrations.gymnasium import SimulatedEnv, TrainingEnv

STEPS = 400
LOWER, RAISE = 0, 5  # the rate times 0.5, and times 1.25

space = {"lr": ft.Float(1e-4, 0.3, log=True, live=True)}
inputs = torch.randn(1500, 4, generator=torch.Generator().manual_seed(0))
targets = torch.sin(2 * inputs[:, :1]) + inputs[:, 1:2] * inputs[:, 2:3]


def train(run):
    model = nn.Sequential(nn.Linear(4, 32), nn.GELU(), nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), run.config["lr"])
    run.bind(optimizer, model)
    while run.step < STEPS:
        for rows in torch.randint(1000, (20, 32)):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        run.report(val_loss=nn.functional.mse_loss(model(inputs[1000:]), targets[1000:]))


def play(env):
    """Raise the rate while the loss falls, and halve it when it does not."""
    env.reset(seed=0)
    reward, ended = 1.0, False
    while not ended:
        _, reward, ended, _, info = env.step([RAISE if reward > 0 else LOWER])
    return info


real = TrainingEnv(train, space, steps=STEPS, minimize="val_loss")
print("Real:", play(real))

forecaster, start = ft.PretrainedForecaster.shipped(), real.run.curve.until(STEPS // 2)
simulated = SimulatedEnv(forecaster, space, curve=start, steps=STEPS, intervals=10, minimize="val_loss")
print("Forecast from half way:", play(simulated))

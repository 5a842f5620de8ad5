"""A tiny regression job. The code in the manual imports it in place of your own model and data."""

import torch
from torch import nn

inputs = torch.randn(1500, 4, generator=torch.Generator().manual_seed(0))
targets = torch.sin(2 * inputs[:, :1]) + inputs[:, 1:2] * inputs[:, 2:3]


def build(config):
    width = config.get("width", 32)
    model = nn.Sequential(nn.Linear(4, width), nn.GELU(), nn.Linear(width, 1))
    return model, torch.optim.AdamW(model.parameters(), config["lr"])


def train_one_epoch(model, optimizer):
    """An epoch is ten updates."""
    for rows in torch.randint(1000, (10, 32)):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs[rows]), targets[rows]).backward()
        optimizer.step()


@torch.no_grad()
def evaluate(model):
    return nn.functional.mse_loss(model(inputs[1000:]), targets[1000:]).item()


if __name__ == "__main__":
    model, optimizer = build({"lr": 0.01})
    for epoch in range(1, 21):
        train_one_epoch(model, optimizer)
        print(f"epoch={epoch} val_loss={evaluate(model):.4f}")

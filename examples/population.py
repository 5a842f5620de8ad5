"""Population-based training of a small network, and the winner's schedule as plain data."""

import torch
from torch import nn

import foretune as ft

torch.manual_seed(0)
inputs = torch.randn(1200, 8)
targets = (inputs[:, :1] * inputs[:, 1:2]).tanh() + 0.1 * torch.randn(1200, 1)
STEPS = 100


def train(run):
    torch.manual_seed(run.seed)
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    run.bind(optimizer)
    if state := run.load():  # a child gets its parent's weights and step, and keeps its own controls
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    while run.step < STEPS and not run.should_stop:
        for rows in torch.randint(1000, (20, 64)):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        run.report(val_loss=nn.functional.mse_loss(model(inputs[1000:]), targets[1000:]))
        run.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()})


space = {
    "lr": ft.Float(1e-3, 1, log=True, live=True),
    "weight_decay": ft.Float(1e-5, 0.1, log=True, live=True),
}
study = ft.Study(space, minimize="val_loss", steps=STEPS, store="population.db", sampler="pbt", seed=0)
study.optimize(train, budget=12)

best, schedule = study.best, study.schedule_of(study.best)
print(f"{len(study.trials)} trials for {study.used:.1f} full runs; the best has val_loss {best.value:.4f}")
for step, lr, decay in zip(schedule.steps, *map(schedule.controls.get, space), strict=True):
    print(f"update {step:3}: lr {lr:.4f}, weight_decay {decay:.5f}")

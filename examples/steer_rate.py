"""Trains one network from a rate that is far too low, with and without steering."""

import torch

import foretune as ft

STEPS = 600
torch.manual_seed(0)
inputs = torch.randn(5000, 8)
targets = inputs.sin().sum(1, keepdim=True)


def train(adapt: bool):
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    def loss_on(rows):
        return (model(inputs[rows]) - targets[rows]).square().mean()

    run = ft.steer(optimizer, steps=STEPS, adapt=adapt)
    while run.step < STEPS:
        optimizer.zero_grad()
        loss_on(torch.randint(4000, (64,))).backward()
        optimizer.step()
        if run.step % (STEPS // 20) == 0:
            run.report(val_loss=loss_on(slice(4000, None)))
    return run


plain, steered = train(adapt=False), train(adapt=True)
for decision in steered.decisions:
    if decision.action != "hold":
        print(f"step {decision.step:3}  {decision.action:5}  x{decision.factor:<5.3g} {decision.reason}")
print(f"val_loss {plain.curve.last('val_loss'):.3f} plain, {steered.curve.last('val_loss'):.3f} steered")

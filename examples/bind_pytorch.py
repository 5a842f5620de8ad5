"""A study over a plain PyTorch loop with groups, accumulation, mixed precision and its own scheduler."""

import torch
from torch import nn

import foretune as ft

STEPS = 120
INPUTS = torch.randn(640, 8, generator=torch.Generator().manual_seed(0))
LABELS = INPUTS[:, :1].sin() * INPUTS[:, 1:2]


def train(run):
    torch.manual_seed(run.seed)
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 1))
    matrices, vectors = ([each for each in model.parameters() if each.ndim == ndim] for ndim in (2, 1))
    optimizer = torch.optim.AdamW([{"params": matrices}, {"params": vectors, "weight_decay": 0}], fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    scaler = torch.amp.GradScaler("cpu")
    run.bind(optimizer, model, scheduler)

    while run.step < STEPS and not run.should_stop:
        for _ in range(20):
            for batch in torch.randint(512, (2, 32)):  # two batches make one update
                with torch.autocast("cpu"):
                    loss = nn.functional.mse_loss(model(INPUTS[batch]), LABELS[batch])
                scaler.scale(loss / 2).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            optimizer.zero_grad()
        with torch.no_grad():
            run.report(val_loss=nn.functional.mse_loss(model.eval()(INPUTS[512:]), LABELS[512:]))
        model.train()


space = {
    "lr": ft.Float(1e-3, 0.3, log=True, live=True),
    "weight_decay": ft.Float(1e-3, 1, log=True, live=True),
    "dropout": ft.Float(0, 0.3, live=True),
}
study = ft.Study(space, minimize="val_loss", steps=STEPS, store="bind_pytorch.db", seed=0)
study.optimize(train, trials=4)
print(study.best.config, study.best.value)

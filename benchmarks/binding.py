"""Times what binding an optimiser adds to a training step of a small MLP at batch 256."""

import time
import warnings

import numpy as np
import torch
from torch import nn

import foretune as ft
from benchmarks.harness import interval, machine, table, write_section

WIDTHS, BATCH = (40, 100, 100, 10), 256
UPDATES, BLOCK = 5000, 10
SETUPS = (
    "`bind`, the rate",
    "`bind`, four controls",
    "`bind`, the rate under `CosineAnnealingLR`",
    "`bind`, the rate written by hand",
    "`steer(adapt=False)`",
    "`steer`, with the shipped policy",
)


def trainer(setup: str, bound: bool):
    """A function that makes the next updates, and returns the CPU time that they took."""
    torch.manual_seed(0)
    first, second, third, classes = WIDTHS
    model = nn.Sequential(
        *(nn.Linear(first, second), nn.ReLU(), nn.Linear(second, third), nn.ReLU()),
        *(nn.Dropout(0.0), nn.Linear(third, classes)),
    )
    inputs, labels = torch.randn(BLOCK, BATCH, first), torch.randint(classes, (BLOCK, BATCH))
    config = {"lr": 1e-3, "weight_decay": 1e-4, "momentum": 0.9}
    optimizer, done = torch.optim.SGD(model.parameters(), **config), iter(range(UPDATES))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, UPDATES) if "Cosine" in setup else None
    if bound and "steer" in setup:
        ft.steer(optimizer, steps=UPDATES, adapt="policy" in setup)
    elif bound and "`bind`" in setup:
        config = config | {"dropout": 0.0} if "four" in setup else {"lr": 0.737e-3}
        ft.Run(config, live=list(config), steps=UPDATES).bind(optimizer, model, scheduler)

    def updates() -> float:
        start = time.process_time()
        for batch, answers, step in zip(inputs, labels, done, strict=False):
            if "hand" in setup:
                optimizer.param_groups[0]["lr"] = 1e-3 * (1 - step / UPDATES)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), answers).backward()
            optimizer.step()
            if scheduler:
                scheduler.step()
        return time.process_time() - start

    return updates


def row(setup: str) -> list[str]:
    pair = trainer(setup, False), trainer(setup, True)
    times = np.empty((UPDATES // BLOCK, 2))
    for block, cells in enumerate(times):
        for side in (0, 1) if block % 2 else (1, 0):
            cells[side] = pair[side]() / BLOCK
    plain, added = times[:, 0].mean(), times[:, 1] - times[:, 0]
    share = "{:.1%} ({:.1%} to {:.1%})".format(*interval(added / plain))
    verdict = "met" if added.mean() < 0.02 * plain else "missed"
    return [setup, f"{plain * 1e6:.0f}", f"{added.mean() * 1e6:.1f}", share, verdict]


def main() -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "something besides foretune")
    header = ["Setup", "Plain step, microseconds", "Added", "Share (90% interval)", "Under 2%"]
    method = (
        f"\n\nAn MLP of widths {'-'.join(map(str, WIDTHS))} under SGD at batch {BATCH}, over {UPDATES:,} "
        f"updates. A bound and a plain copy take turns every {BLOCK}. Mean CPU time on one thread; "
        f"{machine()}, PyTorch {torch.__version__}."
    )
    write_section("binding-overhead", table(header, map(row, SETUPS)) + method)


if __name__ == "__main__":
    main()

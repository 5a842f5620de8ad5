"""Times what binding an optimiser adds to a training step of a small MLP at batch 256.

python -m benchmarks.binding
"""

import warnings

import torch
from torch import nn

import foretune as ft
from benchmarks import harness
from benchmarks.clocks import Work, in_turns
from benchmarks.estimates import bootstrap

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


def trainer(setup: str, bound: bool) -> Work:
    """A function that makes the next block of updates."""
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

    def updates() -> None:
        for batch, answers, step in zip(inputs, labels, done, strict=False):
            if "hand" in setup:
                optimizer.param_groups[0]["lr"] = 1e-3 * (1 - step / UPDATES)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), answers).backward()
            optimizer.step()
            if scheduler:
                scheduler.step()

    return updates


def row(setup: str) -> list[str]:
    times = in_turns((trainer(setup, False), trainer(setup, True)), UPDATES // BLOCK) / BLOCK
    plain, added = times[:, 0].mean(), times[:, 1] - times[:, 0]
    share = f"{bootstrap(added / plain):.1%}"
    verdict = "met" if added.mean() < 0.02 * plain else "missed"
    return [setup, f"{plain * 1e6:.0f}", f"{added.mean() * 1e6:.1f}", share, verdict]


def main() -> None:
    harness.parser(__doc__).parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "something besides foretune")
    header = ["Setup", "Plain step, microseconds", "Added", "Share (90% interval)", "Under 2%"]
    method = (
        f"\n\nAn MLP of widths {'-'.join(map(str, WIDTHS))} under SGD at batch {BATCH}, over {UPDATES:,} "
        f"updates. A bound and a plain copy take turns every {BLOCK}. Mean CPU time on one thread; "
        f"{harness.machine()}, PyTorch {torch.__version__}."
    )
    harness.write_section("binding-overhead", harness.table(header, map(row, SETUPS)) + method)


if __name__ == "__main__":
    main()

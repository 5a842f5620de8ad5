"""Times population training against a plain PyTorch loop, and the cost of binding an optimiser."""

import time
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import foretune as ft
from benchmarks.harness import interval, machine, table, write_section
from foretune.tasks import Task

REPEATS = 7
UPDATES = 5000


def seconds(function, *arguments) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def plain_loop(task: Task) -> None:
    """The same network, data, batches and evaluations, with no foretune and no DataLoader in the loop."""
    training = task.train.__self__
    examples = training.examples()
    layers = [layer for widths in pairwise(training.widths) for layer in (nn.Linear(*widths), nn.ReLU())]
    model = nn.Sequential(*layers[:-1])
    optimizer = torch.optim.SGD(model.parameters(), **task.human_config)
    batches = training.batches(0)
    for step in range(task.steps + 1):
        if step:
            inputs, labels = next(batches)
            optimizer.zero_grad()
            functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        if step % (task.steps // task.intervals) == 0:
            with torch.no_grad():
                for inputs, labels in (examples["train"], examples["val"]):
                    logits = model(inputs)
                    functional.cross_entropy(logits, labels).item()
                    (logits.argmax(1) == labels).float().mean().item()


def population_table() -> str:
    task = ft.load_task("mnist1d")

    def population(size: int) -> None:
        live = list(task.space)
        task.train_population(
            [ft.Run(task.human_config, live=live, steps=task.steps, seed=seed) for seed in range(size)]
        )

    plain_loop(task), population(2)  # the first calls load code
    sizes = (1, 8, 32, 128)
    times = np.array(
        [
            [seconds(plain_loop, task), *(seconds(population, size) / size for size in sizes)]
            for _ in range(REPEATS)
        ]
    )
    rows = [["plain loop", f"{1 / times[:, 0].mean():.1f}", "1", "1"]]
    for size, column in zip(sizes, times[:, 1:].T, strict=True):
        ratios = times[:, 0] / column
        ratio = "{:.1f} ({:.1f} to {:.1f})".format(*interval(ratios))
        rows.append([f"population of {size}", f"{1 / column.mean():.1f}", ratio, f"{ratios.min():.1f}"])
    return table(["Training", "Runs a second", "Speed-up (90% interval)", "Worst repeat"], rows)


def update_seconds(setup: str) -> float:
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    model(torch.ones(2)).sum().backward()
    scheduler = (
        torch.optim.lr_scheduler.LinearLR(optimizer, total_iters=UPDATES) if "LinearLR" in setup else None
    )
    if "steer" in setup:
        ft.steer(optimizer, steps=UPDATES, scheduler=scheduler)
    elif "bind" in setup:
        config = {"lr": 1e-3, "weight_decay": 1e-4, "momentum": 0.9, "dropout": 0.1}
        ft.Run(config, live=list(config), steps=UPDATES).bind(optimizer, model)

    def updates() -> None:
        for _ in range(UPDATES):
            optimizer.step()
            if scheduler:
                scheduler.step()

    return seconds(updates) / UPDATES


def binding_table() -> str:
    setups = [
        "bare",
        "PyTorch's `LinearLR`",
        "`steer`",
        "`steer` with `LinearLR`",
        "`bind` with four controls",
    ]
    times = 1e6 * np.array([[update_seconds(setup) for setup in setups] for _ in range(REPEATS)])
    rows = [
        [setup, "{:.1f} ({:.1f} to {:.1f})".format(*interval(column - times[:, 0], np.median))]
        for setup, column in zip(setups[1:], times[:, 1:].T, strict=True)
    ]
    return table(["Setup", "Microseconds added to an update (90% interval)"], rows)


def main() -> None:
    torch.set_num_threads(1)
    method = (
        f"\n\nCPU time on one thread, {REPEATS} paired repeats; {machine()}, PyTorch {torch.__version__}."
    )
    write_section("tasks.md", "population", population_table() + method)
    write_section("steering.md", "overhead", binding_table() + method)


if __name__ == "__main__":
    main()

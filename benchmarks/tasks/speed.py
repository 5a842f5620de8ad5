"""Times population training against a plain PyTorch loop.

python -m benchmarks.tasks.speed
"""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import foretune as ft
from benchmarks import harness
from benchmarks.clocks import cpu_seconds
from benchmarks.estimates import student
from foretune.tasks import Task

REPEATS = 7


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
    calls = [partial(plain_loop, task), *(partial(population, size) for size in sizes)]
    times = np.array([[cpu_seconds(call) for call in calls] for _ in range(REPEATS)]) / [1, *sizes]
    rows = [["plain loop", f"{1 / times[:, 0].mean():.1f}", "1", "1"]]
    for size, column in zip(sizes, times[:, 1:].T, strict=True):
        ratios = times[:, 0] / column
        ratio = f"{student(ratios):.1f}"
        rows.append([f"population of {size}", f"{1 / column.mean():.1f}", ratio, f"{ratios.min():.1f}"])
    return harness.table(["Training", "Runs a second", "Speed-up (90% interval)", "Worst repeat"], rows)


def main() -> None:
    harness.parser(__doc__).parse_args()
    torch.set_num_threads(1)
    machine = f"{harness.machine()}, PyTorch {torch.__version__}"
    method = f"\n\nCPU time on one thread, {REPEATS} paired repeats; {machine}."
    harness.write_section("tasks-population", population_table() + method)


if __name__ == "__main__":
    main()

"""What steering is measured against: the best rate of each live task, and schedules that need no tuning."""

import math

import numpy as np
import torch

from benchmarks import harness
from benchmarks.live import tasks

CACHE = harness.WORK / "steering.jsonl"
SWEEP_SEEDS = range(100, 102)


def final_loss(name: str, method: str, rate: float, seed: int) -> float:
    """The test loss of one run of a method that does not involve foretune."""
    task = tasks.TASKS[name]
    model, optimizer = task.build(task.usual | {"lr": rate}, seed)
    scheduler = plateau = None
    if method == "plateau":
        # Its default patience, 10 of the 20 reports, would hardly ever cut.
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2)
    elif method == "schedule-free":
        optimizer = _schedule_free(task, model, rate)
    else:
        if method == "prodigy":
            from prodigyopt import Prodigy

            decay = task.usual["weight_decay"] * (task.optimizer == "adamw")
            optimizer = Prodigy(model.parameters(), lr=1.0, weight_decay=decay, safeguard_warmup=True)
        scheduler = task.linear_decay(optimizer)
    for metrics in task.intervals(model, optimizer, seed, scheduler):
        if plateau:
            plateau.step(metrics["val_loss"])
    if method == "schedule-free":
        _refresh_statistics(task, model)
    return task.loss(model, tasks.VALIDATION if method == "sweep" else tasks.TESTING)


def _schedule_free(task: tasks.Task, model: torch.nn.Module, rate: float) -> torch.optim.Optimizer:
    import schedulefree

    options = {"weight_decay": task.usual["weight_decay"], "warmup_steps": task.steps // 20}
    if task.optimizer == "adamw":
        return schedulefree.AdamWScheduleFree(model.parameters(), lr=rate, **options)
    # Its momentum does not add up the gradients, so this is the step that heavy-ball SGD takes at `rate`.
    scale = 1 - task.usual["momentum"]
    return schedulefree.SGDScheduleFree(model.parameters(), lr=rate / scale, **options)


@torch.no_grad()
def _refresh_statistics(task: tasks.Task, model: torch.nn.Module) -> None:
    """As Schedule-Free's guide asks: batch normalisation must see the averaged weights."""
    if any(hasattr(module, "running_mean") for module in model.modules()):
        inputs = task.data()[0][0]
        for rows in torch.randint(len(inputs), (50, task.batch)):
            model.train()(inputs[rows])


def best_rate(name: str) -> float:
    """The best peak for linear decay by validation loss, to a factor of 1.33, on seeds of its own."""

    def loss(eighths: int) -> float:
        cases = [(name, "sweep", 10 ** (eighths / 8), seed) for seed in SWEEP_SEEDS]
        mean = np.mean(list(harness.run_cached(final_loss, cases, CACHE).values()))
        return mean if math.isfinite(mean) else math.inf

    best = -8 if tasks.TASKS[name].optimizer == "sgd" else -16
    for stride in (2, 1):
        while (better := min((best, best - stride, best + stride), key=loss)) != best:
            best = better
    return 10 ** (best / 8)

"""Guided search on a live task, scored as `benchmarks.live.peers` scores the others."""

from functools import partial
from typing import Any

import torch

import foretune as ft
from benchmarks.live.peers import FRESH_SEEDS
from benchmarks.live.tasks import TASKS


def our_search(name: str, budget: int, saves: bool, seed: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    task = TASKS[name]
    study = ft.Study(task.space, minimize="val_loss", steps=task.steps, store=":memory:", seed=seed)
    trials = study.optimize(partial(task.train, saves=saves), budget=budget).trials
    return {
        "test": [task.plain_test(study.best.config, fresh) for fresh in FRESH_SEEDS],
        "config": study.best.config,
        "trials": len(trials),
        "finished": sum(trial.state is ft.State.COMPLETE for trial in trials),
        "used": sum(trial.trained for trial in trials) / task.steps,
    }

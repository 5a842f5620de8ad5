"""One search for each method and task, and the evaluation runs of its answer.

Searches keep their runs in stores and results in a cache, so a command goes on where it was interrupted.
"""

import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import foretune as ft
from benchmarks.harness import run_cached
from foretune.learning.builtin import PAPER_HOLDOUT, human, learn_task
from foretune.learning.recipes import request_for
from foretune.learning.runs import Request, own_trials
from foretune.tasks import Task

TITLES = {"lm1b": "LM1B", "en-de": "English-German", "ptb": "Penn Treebank", "cifar10": "CIFAR-10"}
METHODS = {
    "simple": "SimPLe",
    "ppo": "PPO",
    "human": '"Human"',
    "linear": "Tuned linear decay",
    "pbt": "PBT",
    "default": "Default recipe",
}
EVALUATION_RUNS = 4
SMALL_RUNS, PAPER_RUNS = 64, 11_520

Results = dict[tuple[str, str], dict[str, Any]]
"""By task and method: the compute `used` in full runs, and what `evaluate` gave for each of the `runs`."""


@dataclass(frozen=True)
class Scale:
    """What all methods share."""

    folder: Path
    data: dict[str, Path]  # by task; the others use their public source
    size: str = "small"
    runs: int = SMALL_RUNS
    bfloat16: bool = False
    workers: int = 1
    seed: int = 0

    def task(self, name: str) -> Task:
        return ft.load_task(
            name, self.size, self.data.get(name), holdout=PAPER_HOLDOUT, bfloat16=self.bfloat16
        )

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    @property
    def home(self) -> Path:
        return self.folder / f"{self.size}-{self.runs}-{self.precision}-{self.seed}"

    @property
    def cache(self) -> Path:
        return self.home / "results.jsonl"

    def store(self, name: str, method: str) -> Path:
        return self.home / f"{name}-{method}.db"


def results(scale: Scale, cases: list[tuple[str, str]], jobs: int = 1) -> Results:
    """`search_and_evaluate` for each (task, method). PPO takes its first runs from SimPLe, so it waits."""
    scale.home.mkdir(parents=True, exist_ok=True)
    run = partial(run_cached, partial(search_and_evaluate, scale), cache=scale.cache, jobs=jobs)
    run(dict.fromkeys((name, "simple" if method == "ppo" else method) for name, method in cases))
    return run(cases)


def search_and_evaluate(scale: Scale, name: str, method: str) -> dict[str, Any]:
    if scale.size == "small":
        torch.set_num_threads(1)
    task = scale.task(name)
    answer, used = _SEARCHES[method](scale, task)
    seeds = np.random.default_rng([scale.seed, 1]).integers(2**31, size=EVALUATION_RUNS).tolist()
    return {"used": used, "runs": [evaluate(task, answer, seed) for seed in seeds]}


def evaluate(task: Task, answer: Request, seed: int) -> dict[str, Any]:
    """Test accuracy at step 0 and after each interval, which is 0 once diverged, and the run's curve."""
    run = ft.Run(answer.config, live=list(task.space), steps=task.steps, seed=seed, schedule=answer.schedule)
    started = time.process_time()
    accuracies = task.test_curve(run)
    return {
        "seconds": time.process_time() - started,
        "test": accuracies + [0.0] * (task.intervals + 1 - len(accuracies)),
        "steps": run.curve.steps.tolist(),
        "metrics": {name: column.tolist() for name, column in run.curve.metrics.items()},
        "controls": {name: column.tolist() for name, column in run.curve.controls.items()},
    }


def learned_by(scale: Scale, task: Task, method: str) -> ft.Learned:
    """The paper's recipe with "simple" or "ppo", or foretune's "default" one with half of the runs."""
    store, paper = scale.store(task.name, method), method != "default"
    if method == "ppo" and not store.exists():
        _share_corpus(scale, task, store)
    return learn_task(
        task,
        paper=paper,
        method=method if paper else "simple",
        runs=scale.runs if paper else scale.runs // 2,
        seed=scale.seed,
        store=store,
        workers=scale.workers,
    )


def _share_corpus(scale: Scale, task: Task, store: Path) -> None:
    """SimPLe's corpus is PPO's first batches, seed for seed, so PPO starts from a copy without the rounds."""
    draft = store.with_suffix(".draft")
    with (
        closing(sqlite3.connect(scale.store(task.name, "simple"))) as old,
        closing(sqlite3.connect(draft)) as new,
    ):
        old.backup(new)
    with _study(scale, task, draft, stopper="none") as study:
        rounds = [trial.number for trial in own_trials(study) if trial.tags["stage"].startswith("round")]
        study.annotate(**{"learn": study.metadata["learn"] | {"method": "ppo"}, "set aside": rounds})
    draft.rename(store)


def _study(scale: Scale, task: Task, store: Path, **options: Any) -> ft.Study:
    return ft.Study(
        task.space, maximize=task.objective.name, steps=task.steps, store=store, seed=scale.seed, **options
    )


def _learn(scale: Scale, task: Task, method: str) -> tuple[Request, float]:
    learned = learned_by(scale, task, method)
    return request_for(learned.policy, learned.config), sum(learned.spent.values())


def _linear_decay(scale: Scale, task: Task) -> tuple[Request, float]:
    with _study(scale, task, scale.store(task.name, "linear"), stopper="none") as study:
        study.optimize(task.train, trials=scale.runs, workers=scale.workers)
        return Request(study.best.config), study.used


def _population(scale: Scale, task: Task) -> tuple[Request, float]:
    with _study(scale, task, scale.store(task.name, "pbt"), sampler="pbt") as study:
        study.optimize(task.train_resumably, budget=scale.runs, workers=scale.workers)
        return Request(study.best.config, study.schedule_of(study.best)), study.used


_SEARCHES = {
    "human": lambda scale, task: (human(task), 0),
    "linear": _linear_decay,
    "pbt": _population,
} | {method: partial(_learn, method=method) for method in ("simple", "ppo", "default")}

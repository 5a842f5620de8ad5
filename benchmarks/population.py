"""Population-based training against random search, at equal compute, on live tasks.

python -m benchmarks.population
"""

import logging
import math
import tempfile
from functools import partial
from typing import Any

import numpy as np
import torch

import foretune as ft
from benchmarks import harness
from benchmarks.estimates import bootstrap
from benchmarks.live.tasks import LIVE, TASKS

CACHE = harness.WORK / "population" / "searches.jsonl"
NAMES = ("signals-mlp-sgd", "news-transformer-adamw")
BUDGET = 12
SEARCHES = 16


def search(name: str, method: str, budget: int, seed: int) -> dict[str, Any]:
    """The test loss of the winner, trained again from step 0 under the schedule that the study exports."""
    torch.set_num_threads(1)
    task = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        study = ft.Study(
            task.space,
            minimize="val_loss",
            steps=task.steps,
            store=":memory:",
            folder=folder,
            seed=seed,
            sampler=method,
            stopper="auto" if method == "pbt" else "none",
        ).optimize(partial(task.train, saves=method == "pbt"), budget=budget)
    best = study.best
    assert best is not None
    replay = ft.Run(
        best.config, live=LIVE, steps=task.steps, seed=best.seed, schedule=study.schedule_of(best)
    )
    return {
        "test": task.test(replay),
        "validation": best.value,
        "replayed": replay.curve.last("val_loss"),
        "used": study.used,
        "trials": len(study.trials),
        "is_child": best.parent is not None,
    }


def row(name: str, random: list[dict[str, Any]], pbt: list[dict[str, Any]]) -> list[str]:
    ratios = [math.log(ours["test"] / theirs["test"]) for ours, theirs in zip(pbt, random, strict=True)]

    def means(key: str, digits: int) -> str:
        return " / ".join(f"{np.mean([one[key] for one in side]):.{digits}f}" for side in (random, pbt))

    return [
        name,
        means("test", 3),
        f"{bootstrap(ratios).through(np.expm1):+.1%}",
        f"{sum(ratio < 0 for ratio in ratios)} / {sum(ratio > 0 for ratio in ratios)}",
        f"{math.expm1(max(ratios)):+.1%}",
        means("used", 1),
        means("trials", 0),
        str(sum(one["is_child"] for one in pbt)),
    ]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=NAMES)
    parser.add_argument("--budget", type=int, default=BUDGET, help="full runs for each search")
    parser.add_argument("--searches", type=int, default=SEARCHES, help="paired seeds for each task")
    options = parser.parse_args()
    logging.getLogger("foretune").setLevel(logging.ERROR)
    seeds, methods = range(options.searches), ("random", "pbt")
    cases = [(name, one, options.budget, seed) for seed in seeds for name in options.tasks for one in methods]
    results = harness.run_cached(search, cases, CACHE)
    rows = [
        row(name, *([results[name, one, options.budget, seed] for seed in seeds] for one in methods))
        for name in options.tasks
    ]
    header = [
        "Task",
        "Test loss, random / PBT",
        "Change (90% interval)",
        "Won / lost",
        "Worst",
        "Full runs used",
        "Trials",
        "Winner was a child",
    ]
    drift = max(abs(one["replayed"] / one["validation"] - 1) for one in results.values())
    harness.write_section(
        "population-against-random",
        f"{harness.table(header, rows)}\n\n"
        f"{options.searches} paired seeds a task, with `budget={options.budget}`. "
        f"Replayed from step 0, each winner's validation loss is within {drift:.2%} of the search's.",
    )


if __name__ == "__main__":
    main()

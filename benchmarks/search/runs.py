"""One search, as the loss of the trial that looks best after each number of trials."""

import numpy as np
from threadpoolctl import threadpool_limits

import foretune as ft
from benchmarks.search.problems import PROBLEMS
from benchmarks.search.tuners import minimize

TRIALS = 80


def trace(tuner: str, name: str, seed: int) -> list[float]:
    """Under noise the tuner sees noisy values, and is scored by the true loss of the lowest one it saw."""
    problem, rng = PROBLEMS[name](seed), np.random.default_rng([1, seed])
    seen, losses = [], []

    def function(config: dict) -> float:
        losses.append(problem.loss(config))
        seen.append(problem.observe(losses[-1], rng))
        return seen[-1]

    with threadpool_limits(1):
        minimize(tuner, ft.Space(problem.space), function, TRIALS, seed)
    return [float(f"{losses[np.argmin(seen[: count + 1])]:.8g}") for count in range(TRIALS)]

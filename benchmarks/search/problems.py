"""The problems of the search benchmark, as a development set and a test set that share no function.

Odd-numbered BBOB functions are for development and even-numbered ones for the test. A seed picks the BBOB
instance, or the data split of a real model, so every seed has its optimum in another place.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import foretune as ft
from benchmarks.search import models


@dataclass(frozen=True)
class Problem:
    space: dict
    loss: Callable[[dict], float]  # free of noise, and never below zero
    observe: Callable[[float, np.random.Generator], float] = lambda loss, rng: loss


def _regret(function: int, dimensions: int, seed: int) -> Callable:
    """A BBOB function on [-5, 5], less its minimum, with the optimum uniform in [-4, 4]."""
    import cocoex

    bare = cocoex.BareProblem("bbob", function, dimensions, seed + 1)
    best, shift = bare.best_value(), 0.0
    if function in (8, 9, 19):  # as published, these have their optimum near the centre
        shift = bare.best_parameter() - np.random.default_rng([function, seed]).uniform(-4, 4, dimensions)
    return lambda point: max(float(bare(np.asarray(point, dtype=float) + shift)) - best, 0.0)


def bbob(function: int, dimensions: int, seed: int) -> Problem:
    regret = _regret(function, dimensions, seed)
    space = {f"x{index}": ft.Float(-5, 5) for index in range(dimensions)}
    return Problem(space, lambda config: regret([config[name] for name in space]))


def noisy(function: int, dimensions: int, additive: bool, seed: int) -> Problem:
    """Noise that is a fifth of the value, or a twentieth of the spread of good values."""
    clean = bbob(function, dimensions, seed)
    if not additive:
        return Problem(clean.space, clean.loss, lambda loss, rng: loss * rng.lognormal(0, 0.2))
    points = np.random.default_rng(seed).uniform(-5, 5, (200, dimensions))
    scale = 0.05 * np.quantile(list(map(_regret(function, dimensions, seed), points)), 0.25)
    return Problem(clean.space, clean.loss, lambda loss, rng: loss + scale * rng.normal())


def mixed(function: int, dimensions: int, seed: int) -> Problem:
    """Variables are in turn a float, an integer, and a choice among five levels in shuffled order."""
    regret, rng = _regret(function, dimensions, seed), np.random.default_rng(seed)
    kinds = [ft.Float(-5, 5), ft.Int(-5, 5), ft.Choice(list("abcde"))]
    space = {f"x{index}": kinds[index % 3] for index in range(dimensions)}
    levels = {name: dict(zip("abcde", rng.permutation([-4, -2, 0, 2, 4]), strict=True)) for name in space}
    return Problem(space, lambda config: regret([levels[n].get(config[n], config[n]) for n in space]))


def conditional(functions: tuple[int, ...], dimensions: int, seed: int) -> Problem:
    """Each branch is a function of its own variables and two shared ones; the first has a nested choice."""
    rng = np.random.default_rng(seed)
    regrets = {f"f{function}": _regret(function, dimensions, seed) for function in functions}
    handicaps = dict(zip(regrets, rng.permutation(len(regrets)) * 0.5, strict=True))
    first, shared_best = next(iter(regrets)), rng.uniform(-4, 4, 3)
    space = {"branch": ft.Choice(list(regrets)), "s0": ft.Float(-5, 5), "s1": ft.Float(-5, 5)}
    for branch in regrets:
        space |= {f"{branch}x{i}": ft.Float(-5, 5, when={"branch": branch}) for i in range(dimensions)}
    space["extra"] = ft.Choice(["off", "on"], when={"branch": first})
    space["amount"] = ft.Float(-5, 5, when={"extra": "on"})

    def loss(config: dict) -> float:
        branch = config["branch"]
        own = regrets[branch]([config[f"{branch}x{index}"] for index in range(dimensions)])
        shared = np.array([config["s0"], config["s1"], config.get("amount", shared_best[2])]) - shared_best
        return float(
            np.log1p(own) / 2 + handicaps[branch] + 0.03 * shared @ shared + 0.3 * ("amount" not in config)
        )

    return Problem(space, loss)


def real(model: Callable, seed: int) -> Problem:
    return Problem(*model(seed))


def _named(
    sizes: dict, noises: list, mixes: list, trees: list, fits: list
) -> dict[str, Callable[[int], Problem]]:
    """In each, `f` is the number of a BBOB function and `d` its dimensions."""
    return (
        {f"bbob f{f} {d}d": partial(bbob, f, d) for f, ds in sizes.items() for d in ds}
        | {f"noisy f{f} {d}d": partial(noisy, f, d, additive) for f, d, additive in noises}
        | {f"mixed f{f} {d}d": partial(mixed, f, d) for f, d in mixes}
        | {f"conditional f{'+'.join(map(str, f))}": partial(conditional, f, d) for f, d in trees}
        | {f"real {model.__name__}": partial(real, model) for model in fits}
    )


DEVELOPMENT = _named(
    sizes={1: [10], 3: [5], 7: [5], 9: [2, 10], 11: [5], 13: [3, 20], 15: [10], 17: [3, 10], 21: [2, 5]},
    noises=[(1, 5, True), (13, 5, False), (9, 3, False)],
    mixes=[(7, 6), (15, 9)],
    trees=[((1, 13, 17), 2), ((3, 7), 3)],
    fits=[models.svr_diabetes, models.boosting_friedman, models.sgd_digits, models.kernel_ridge_friedman],
)
TEST = _named(
    sizes={
        2: [5],
        4: [3],
        6: [2, 10],
        8: [5],
        10: [3],
        12: [10],
        14: [5, 20],
        16: [2],
        18: [10],
        20: [20],
        22: [5],
    },
    noises=[(8, 2, False), (14, 6, True), (18, 4, False)],
    mixes=[(6, 6), (14, 9)],
    trees=[((14, 8, 22), 2), ((6, 18), 3)],
    fits=[
        models.svc_digits,
        models.boosting_diabetes,
        models.boosting_cancer,
        models.mlp_digits,
        models.pipeline_wine,
    ],
)
PROBLEMS = DEVELOPMENT | TEST

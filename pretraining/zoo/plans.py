"""The controls of each run in a population: rates, schedules and branches, drawn at random."""

from dataclasses import dataclass, replace

import numpy as np

from foretune.records.curve import Floats
from pretraining.zoo.recipes import Recipe, log_uniform, one_of, pick

SHAPES = {
    "constant": 12,
    "cosine": 24,
    "linear": 16,
    "wsd": 10,
    "steps": 9,
    "exponential": 4,
    "inverse sqrt": 3,
    "one cycle": 4,
    "restarts": 3,
    "plateau": 5,
    "piecewise": 10,
}
BOLDNESS = 2.7  # the best rate of a task is typically 1.8 times the usual one, so this lands a little above


@dataclass(frozen=True)
class Member:
    """One run. `controls` has a value for each update; a branch takes its parent's state at a report."""

    name: str
    controls: dict[str, Floats]
    parent: int | None = None
    branch_report: int = 0
    patience: int = 0  # reports without a better validation loss before the rate is cut; 0 never cuts
    cut: float = 1


def draw_members(recipe: Recipe) -> list[Member]:
    rng = recipe.rng(1)
    members: list[Member] = []
    chances = max(recipe.population // (6 if recipe.is_bold else 12), 1)
    for _ in range(rng.binomial(chances, 0.55 if recipe.population > 6 else 0.3)):
        members += _branches(rng, recipe, len(members))
    favourite = pick(rng, SHAPES)  # most of a real search shares one shape
    while len(members) < recipe.population:
        members.append(_member(rng, recipe, favourite if rng.random() < 0.35 else pick(rng, SHAPES)))
    return members[: recipe.population]


def usual_controls(recipe: Recipe) -> dict[str, float]:
    """What somebody would try first."""
    momentum = {"sgd": 0, "rmsprop": 0}.get(recipe.optimizer, 0.9)
    if not recipe.is_adaptive:
        rate = (0.25 if recipe.norm == "none" else 0.6) * (1 - momentum)
    else:
        rate = 3e-3 if recipe.norm == "none" else 5e-3
    rate *= 1.6 if recipe.goal == "next token" else 1
    rate *= (recipe.batch / 64) ** 0.3 * (2000 / recipe.steps) ** 0.2
    return {"lr": rate, "weight_decay": 0, "momentum": momentum, "dropout": 0}


def _member(rng: np.random.Generator, recipe: Recipe, shape: str, wild: float = 0.14) -> Member:
    start = usual_controls(recipe)
    if start["momentum"] and rng.random() < 0.3:
        start["momentum"] = 1 - log_uniform(rng, 0.015, 0.5)
        if not recipe.optimizer.startswith("adam"):
            start["lr"] *= ((1 - start["momentum"]) / 0.1) ** 0.7
    start["lr"] *= log_uniform(rng, 1e-3, 200) if rng.random() < wild else np.exp(rng.normal(-0.1, 0.95))
    start["lr"] *= (0.25 if recipe.prelude else 1) * (BOLDNESS if recipe.is_bold else 1)
    if rng.random() < 0.75:
        limits = {"adamw": (3e-3, 1), "adam": (1e-6, 2e-3), "rmsprop": (1e-6, 2e-3)}
        start["weight_decay"] = log_uniform(rng, *limits.get(recipe.optimizer, (1e-5, 1e-2)))
        if recipe.optimizer not in ("adam", "rmsprop") and rng.random() < 0.45:
            # Large runs forget their weights several times over. A short one needs a stronger decay for that.
            speed = start["lr"] / (1 if recipe.optimizer == "adamw" else 1 - start["momentum"])
            start["weight_decay"] = min(log_uniform(rng, 1, 25) / (speed * recipe.steps), 3)
    if recipe.dropout:
        start["dropout"] = one_of(rng, 0, 0.05, 0.1, 0.1, 0.2, rng.uniform(0, 0.6))
    controls = {name: np.full(recipe.steps, float(value)) for name, value in start.items()}
    if shape == "piecewise":
        controls = _wandering(rng, recipe, controls)
    controls["lr"] *= _rate_shape(rng, recipe, shape)
    if shape == "plateau":
        return Member(shape, controls, patience=int(rng.integers(2, 11)), cut=one_of(rng, 0.1, 0.2, 0.5, 0.5))
    return Member(shape, controls)


def _rate_shape(rng: np.random.Generator, recipe: Recipe, shape: str) -> Floats:
    """The rate of each update, relative to its peak."""
    time = np.arange(recipe.steps) / recipe.steps
    warmup = log_uniform(rng, 0.005, 0.15) if rng.random() < 0.65 or shape == "inverse sqrt" else 0
    progress = np.maximum(time - warmup, 0) / (1 - warmup)
    floor = one_of(rng, 0, 0, 0, 0.01, 0.01, 0.1)
    match shape if shape != "piecewise" else one_of(rng, "constant", "linear", "linear"):
        case "cosine":
            fall = np.cos(np.pi / 2 * np.minimum(progress / one_of(rng, 1, 1, 1, 1, 0.96), 1)) ** 2
        case "linear":
            fall = (1 - progress) ** one_of(rng, 1, 1, 1, 1, 0.9, 2)
        case "wsd":
            share = one_of(rng, 0.1, 0.2, 0.2, rng.uniform(0.05, 0.7))
            late = np.maximum(time - 1 + share, 0) / share
            fall = one_of(rng, 1 - late, 1 - late, 1 - np.sqrt(late), 0.05**late)
        case "steps":
            irregular = np.sort(rng.uniform(0.2, 0.95, rng.integers(1, 5)))
            cuts = one_of(rng, np.array([0.5, 0.75]), np.array([0.3, 0.6, 0.9]), irregular, irregular)
            cuts = np.round(cuts * recipe.reports) / recipe.reports
            fall, floor = one_of(rng, 0.1, 0.1, 0.2, 0.33, 0.5) ** np.searchsorted(cuts, time, "right"), 0
        case "exponential":
            fall, floor = log_uniform(rng, 0.003, 0.3) ** progress, 0
        case "inverse sqrt":
            fall, floor = np.sqrt(warmup / np.maximum(time, warmup)), 0
        case "one cycle":
            top = one_of(rng, 0.3, 0.3, rng.uniform(0.1, 0.5))
            phase = np.interp(time, [0, top, 1], [0.128, 1, 2])  # starts at a 25th of the peak
            return np.sin(np.pi / 2 * phase) ** 2
        case "restarts":
            cycles = rng.integers(2, 6)
            phase = progress * cycles if rng.random() < 0.6 else 2 ** (np.log2(1 + progress * 7) % 1)
            fall = np.cos(np.pi / 2 * (phase % 1)) ** 2
        case _:
            fall = np.ones_like(time)
    rise = np.minimum((time + 1 / recipe.steps) / warmup, 1) if warmup else 1
    return rise * (floor + (1 - floor) * fall)


def _wandering(rng: np.random.Generator, recipe: Recipe, controls: dict[str, Floats]) -> dict[str, Floats]:
    """Random jumps at reports, as a steering policy makes them."""

    def factors(spread: float) -> Floats:
        jumps = rng.random(recipe.reports) < log_uniform(rng, 0.03, 0.4)
        walk = np.cumsum(jumps * rng.normal(0, spread * 2 / max(jumps.sum(), 2) ** 0.5, recipe.reports))
        return np.repeat(np.exp(walk * (rng.random() < 0.75)), recipe.interval)

    momentum, dropout = controls["momentum"], controls["dropout"]
    return {
        "lr": controls["lr"] * factors(0.7),
        "weight_decay": controls["weight_decay"] * factors(1),
        "momentum": np.clip(1 - (1 - momentum) * factors(0.5), 0, 0.995) if momentum[0] else momentum,
        "dropout": np.minimum(dropout * factors(0.5), 0.7),
    }


def _branches(rng: np.random.Generator, recipe: Recipe, first: int) -> list[Member]:
    """A run, and three that leave it at one report: at half its rate, at twice, and decaying to zero."""
    trunk = _member(rng, recipe, pick(rng, {"constant": 6, "linear": 2, "cosine": 1, "wsd": 1}), wild=0.08)
    report = round(recipe.reports * one_of(rng, 0.25, 0.5, 0.5, 0.8, rng.uniform(0.2, 0.9)))
    late = np.maximum(np.arange(recipe.steps) / recipe.interval - report, -1e-9) / (recipe.reports - report)
    members = [replace(trunk, name="keep")]
    factors: dict[str, float | Floats] = {"halve": 0.5, "double": 2, "decay": 1 - late}
    for name, factor in factors.items():
        rates = trunk.controls["lr"] * np.where(late < 0, 1, factor)
        members.append(Member(name, trunk.controls | {"lr": rates}, first, report))
    return members

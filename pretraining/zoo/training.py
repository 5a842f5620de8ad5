"""One task from its recipe to its records: sizing, branching, cuts on a plateau, and CUDA graphs."""

import time
from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from foretune.records.curve import Curve, Floats
from pretraining.corpus import CONTROLS, Record
from pretraining.zoo import feed
from pretraining.zoo.networks import Layout
from pretraining.zoo.plans import Member, draw_members, usual_controls
from pretraining.zoo.population import Population
from pretraining.zoo.recipes import Recipe

# For each size: a task's budget in `Layout.work`, and the fewest and most members.
BUDGETS = {"small": (9e8, 6, 32), "large": (4e10, 10, 48)}
FEWEST_STEPS = {"small": 500, "large": 1500}
FEWEST_REPORTS = 24  # of a task that runs out of time, for it to be kept


def sized(recipe: Recipe, layout: Layout, effort: float = 1) -> Recipe:
    """As many members as the budget allows; if that is too few, smaller batches and then fewer steps."""
    budget, fewest, most = BUDGETS[recipe.size]

    def affordable(recipe: Recipe) -> float:
        work = layout.update_work(recipe.batch) * recipe.interval
        return effort * budget / (work * (recipe.reports + recipe.prelude))

    while affordable(recipe) < fewest and recipe.batch > (8 if recipe.goal == "next token" else 32):
        recipe = replace(recipe, batch=recipe.batch // 2)
    if (share := affordable(recipe) / fewest) < 1:
        shortest = -(-FEWEST_STEPS[recipe.size] // recipe.reports)
        recipe = replace(recipe, interval=max(int(recipe.interval * share), shortest))
    return replace(
        recipe,
        population=int(np.clip(affordable(recipe), fewest, most)),
        validation=min(recipe.validation, max(recipe.batch * recipe.interval, 400)),
    )


def build(recipe: Recipe, sources: Path, device: torch.device, effort: float = 1) -> Population:
    torch.manual_seed(int(recipe.rng(0).integers(2**31)))
    inputs, targets = feed.load(recipe, sources, device)
    layout = feed.measure(recipe, inputs, targets)
    recipe = sized(recipe, layout, effort)
    return Population(recipe, layout, feed.Feed(recipe, inputs, targets))


def train(
    population: Population, deadline: float, graphs: bool = False
) -> Generator[bool, None, list[Record]]:
    """Yields as it queues work, so that one thread can feed several streams: True if that must end first."""
    recipe = population.recipe
    members = draw_members(recipe)
    update, validate = population.update, population.validate
    if graphs:
        update, validate = _captured(update), _captured(validate)
    population.initialise()
    if recipe.prelude:
        shape = (recipe.interval, len(members))
        for report in range(recipe.prelude):
            usual = usual_controls(recipe)
            usual["lr"] *= 0.5 * min((report + 1) / 3, 1 - report / recipe.prelude)
            population.begin_interval(
                report * recipe.interval, {k: np.full(shape, v) for k, v in usual.items()}
            )
            for _ in range(recipe.interval):
                update()
                yield False
            yield True
        population.copy_members([0] * len(members))
        population.restart()

    controls = {name: np.stack([member.controls[name] for member in members], 1) for name in CONTROLS}
    validate()
    history = [population.scores.cpu().numpy().copy()]
    waited = np.zeros(len(members), dtype=int)
    for report in range(recipe.reports):
        if time.time() > deadline:
            break
        sources = [member.parent if member.branch_report == report else None for member in members]
        if any(source is not None for source in sources):
            population.copy_members([own if source is None else source for own, source in enumerate(sources)])
        step = report * recipe.interval
        population.begin_interval(step, {k: v[step : step + recipe.interval] for k, v in controls.items()})
        for _ in range(recipe.interval):
            update()
            yield False
        validate()
        yield True
        history.append(population.scores.cpu().numpy().copy())
        losses = np.array(history)[:, 1, 0]
        waited = np.where(losses[-1] < losses[:-1].min(0) * (1 - 1e-4), 0, waited + 1)
        for index, member in enumerate(members):
            if 0 < member.patience < waited[index]:
                later = controls["lr"][step + recipe.interval :, index]
                later[:] = np.maximum(later * member.cut, 1e-3 * member.controls["lr"][-1])
                waited[index] = 0
    if len(history) <= min(FEWEST_REPORTS, recipe.reports):
        return []
    return _records(recipe, members, controls, np.array(history, dtype=np.float64))


def _captured(action: Callable[[], None]) -> Callable[[], None]:
    """`action` as a graph on the current stream. `torch.cuda.graph` would first wait for all the others."""
    action()  # libraries set up their handles and workspaces on first use, which cannot be captured
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        action()
    finally:
        graph.capture_end()
    return graph.replay


def _records(
    recipe: Recipe, members: list[Member], controls: dict[str, Floats], scores: Floats
) -> list[Record]:
    """`scores` is (reports + 1, training or validation, loss or accuracy, members)."""
    points = len(scores)
    names = {"train_loss": (0, 0), "val_loss": (1, 0)}
    if recipe.classes:
        names |= (
            {"val_accuracy": (1, 1)} if recipe.mixup else {"train_accuracy": (0, 1), "val_accuracy": (1, 1)}
        )
    records = []
    for index, member in enumerate(members):
        own = scores[..., index].copy()
        parent = member.parent
        if parent is not None:
            own[: member.branch_report + 1] = scores[: member.branch_report + 1, ..., parent]
            if member.branch_report >= points - 1:  # time ran out before it branched
                continue
        own[0, 0] = 0
        own[np.logical_or.accumulate(~np.isfinite(own).all((1, 2)))] = np.nan
        metrics: dict[str, Any] = {
            name: np.ma.masked_array(own[:, side, kind], (np.arange(points) == 0) & (side == 0))
            for name, (side, kind) in names.items()
        }
        means = {
            name: np.r_[values[0, index], values[:, index].reshape(recipe.reports, -1).mean(1)][:points]
            for name, values in controls.items()
            if name != "dropout" or recipe.dropout
        }
        curve = Curve(
            np.arange(points) * recipe.interval, metrics, means, horizon=recipe.steps, name=member.name
        )
        if parent is None:
            records.append(Record(recipe.task, curve))
        else:  # a group stands together, with its trunk first
            trunk = len(records) - (index - parent)
            records.append(Record(recipe.task, curve, trunk, member.branch_report * recipe.interval))
    return records

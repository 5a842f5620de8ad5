"""One task's real runs: a sweep of plain schedules, runs that explore, and branches off both."""

from pathlib import Path

import numpy as np

from foretune.control.pilot import moments
from foretune.control.pilot.forecaster import RateForecaster
from foretune.control.pilot.planner import Planner
from foretune.records.curve import Floats
from pretraining.pilot import tasks
from pretraining.pilot.examples import SWEEP
from pretraining.pilot.flight import Log, fly
from pretraining.pilot.steered import steer_all

TRUNKS, GROUPS = 2, 2  # explorers that run to the end; groups of explorers that turn into branches
BRANCHES = np.array([-1.0, -0.45, 0.45])  # a group's moves, in decades


def practise(number: int, sources: Path, forecaster: RateForecaster) -> Log:
    """A sweep, and runs under the planner from starts that ignore the task."""
    task = tasks.draw(number, sources)
    starts = np.array([-0.8, 0.3, 1.4]) + task.recipe.rng(8).uniform(-0.55, 0.55, 3)
    return steer_all(task, forecaster, np.r_[SWEEP, starts], [None] * len(SWEEP) + [Planner()] * len(starts))


def explore(number: int, sources: Path) -> Log:
    """A sweep, runs whose peaks wander, and branches off both."""
    task = tasks.draw(number, sources)
    rng, ticks = task.recipe.rng(8), np.array(moments.ticks(task.recipe.steps))
    explorers = TRUNKS + GROUPS * len(BRANCHES)
    paths = np.array([_wandering(rng, len(ticks)) for _ in range(explorers)])
    forks = np.searchsorted(ticks, task.recipe.steps * rng.uniform(0.1, 0.85, GROUPS) ** 1.3)
    held = np.arange(len(SWEEP) + explorers) < len(SWEEP)

    def drive(log: Log, tick: int) -> None:
        log.levels[:, tick + 1] = np.where(held, log.levels[:, tick], np.r_[SWEEP, paths[:, tick + 1]])
        for group in np.flatnonzero(forks == tick):
            parent = _parent(rng, log)
            children = len(SWEEP) + TRUNKS + group * len(BRANCHES) + np.arange(len(BRANCHES))
            log.parents[children] = parent, tick
            log.levels[parent, tick + 1] = log.levels[parent, tick]
            log.levels[children, tick + 1] = log.levels[parent, tick] + BRANCHES
            held[[parent, *children]] = True

    with np.errstate(all="ignore"):
        return fly(task, np.r_[SWEEP, paths[:, 0]], drive)


def _wandering(rng: np.random.Generator, ticks: int) -> Floats:
    """Levels that climb from a tenth of a start, as the pilot's do, to goals that ignore the task."""
    goal = rng.uniform(-1.3, 1.3)
    levels = [np.clip(goal + rng.choice([-1, 0, 1]) + rng.normal(0, 0.3), -2, 1.6) - 1]
    for tick in range(ticks):
        if rng.random() < (0.12 if tick < 14 else 0.05):
            goal = np.clip(goal + rng.normal(0, 0.5), -1.6, 1.4)
        levels.append(levels[-1] + np.clip(goal - levels[-1], -0.5, rng.choice([1 / 3, 1 / 3, 0.15])))
    return np.array(levels)


def _parent(rng: np.random.Generator, log: Log) -> int:
    """Mostly a run that is doing well, since a steered one should be."""
    losses = log.reports[: len(SWEEP) + TRUNKS, :, 0]
    best = np.where(np.isfinite(losses), losses, np.inf).min(1)
    odds = 0.65 ** best.argsort().argsort() * np.where(np.arange(len(best)) < len(SWEEP), 1, 3)
    return int(rng.choice(len(odds), p=odds / odds.sum()))

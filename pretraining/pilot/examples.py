"""A task's log as examples: what the pilot saw at each tick, and how each peak ended."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import PchipInterpolator

from foretune.control.pilot import moments
from foretune.control.pilot.features import BINS, History, Traits, error_rate, features
from foretune.records.curve import Floats
from pretraining.pilot.flight import Log

SWEEP = np.linspace(-1.75, 1.4, 10)  # the levels of a log's first members, which hold them throughout
LEVELS = np.linspace(-3, 3, 241)
LEAST_GAP = 0.03  # of the log loss: where the rate matters less than this, differences are noise


@dataclass(frozen=True)
class Reporting:
    """How each run's user reports: which metrics, how often, in what units, and what is aimed at."""

    aim: Floats  # (runs,)
    held_out: Floats  # (runs, BINS), true where there is a report
    training: Floats
    last_batch: Floats  # (runs,) whether the training loss is that of one batch
    scale: Floats  # (runs,) of the loss
    noise: Floats  # (runs, BINS), a factor on the held-out metric

    @classmethod
    def usual(cls, runs: int) -> "Reporting":
        every = np.ones((runs, BINS), dtype=bool)
        return cls(
            np.zeros(runs, dtype=int), every, every, np.zeros(runs, dtype=bool), np.ones(runs), 1.0 * every
        )

    @classmethod
    def drawn(cls, rng: np.random.Generator, runs: int, classifies: bool) -> "Reporting":
        aim = rng.choice(3, runs, p=[0.7, 0.12, 0.18] if classifies else [0.82, 0, 0.18])
        every = rng.choice([1, 2, 4, 7, BINS + 1], (runs, 1), p=[0.7, 0.12, 0.06, 0.04, 0.08])
        reported = np.arange(1, BINS + 1) % every == 0
        held_out = reported & (aim != 2)[:, None]
        training = reported & ((aim == 2) | (rng.random(runs) < 0.6))[:, None]
        scale = np.where(rng.random(runs) < 0.15, 10 ** rng.uniform(-2.5, 3, runs), 1)
        spread = (rng.random((runs, 1)) < 0.12) * 10 ** rng.uniform(-2, -0.3, (runs, 1))
        noise = np.exp(spread * rng.standard_normal((runs, BINS)))
        return cls(aim, held_out, training, rng.random(runs) < 0.3, scale, noise)


def traits_of(log: Log) -> Traits:
    steps, adaptive, momentum, decay, _ = log.traits
    return Traits(int(steps), bool(adaptive), momentum, decay, log.sizes, float(log.weights))


def seen(log: Log, reporting: Reporting, tick: int) -> Floats:
    """The features of each member at a tick."""
    traits, scale, is_error = traits_of(log), reporting.scale[:, None], reporting.aim[:, None] == 1
    ticks = np.array(moments.ticks(traits.steps)[: tick + 1], dtype=np.float64)
    past = np.arange(1, BINS + 1) * traits.steps / BINS < ticks[-1]
    val_loss, accuracy, train_loss, batch_loss = np.moveaxis(log.reports, -1, 0)
    held_out = np.where(is_error, error_rate(accuracy), val_loss * scale) * reporting.noise
    training = np.where(reporting.last_batch[:, None], batch_loss, train_loss) * scale
    # The number of gradients in each product says how it grows with the loss.
    powers = [name.lower().count("g") for name in moments.NAMES[:-4]] + [0, 1, 2, 0]
    history = History(
        ticks,
        log.shape[: tick + 1],
        log.has_own_shape,
        log.levels[:, : tick + 1],
        log.moments[:, : tick + 1] * (scale**powers)[:, None, None],
        np.where(past & reporting.held_out & (held_out > 0), held_out, np.nan),
        np.where(past & reporting.training & (training > 0), training, np.nan),
        reporting.aim,
    )
    return features(traits, history)


@np.errstate(all="ignore")
def spent(log: Log, reporting: Reporting) -> Floats:
    """(runs, ticks): whether the held-out metric, from here on and at the end, is worse than it is now.

    It is NaN before the first report, and where the level will yet move.
    """
    ticks = np.array(moments.ticks(log.steps))
    made = np.ceil(ticks * BINS / log.steps).astype(int) - 1  # reports before each tick
    values = np.where(reporting.aim[:, None] == 1, error_rate(log.reports[..., 1]), log.reports[..., 0])
    values = np.nan_to_num(np.log(values), nan=50, posinf=50)
    later = np.stack([np.minimum(values[:, count:].mean(1), values[:, -1]) for count in made], 1)
    chances = 0.5 + 0.5 * np.tanh((later - values[:, np.maximum(made - 1, 0)] - 0.01) / 0.01)
    moves = np.abs(log.levels[:, :-1] - log.levels[:, -1:]) > 0.15
    steady = ~np.logical_or.accumulate(moves[:, ::-1], 1)[:, ::-1]
    reported = reporting.held_out.cumsum(1)[:, np.maximum(made - 1, 0)] * (made > 0) > 0
    return np.where(steady & reported, chances, np.nan)


@np.errstate(all="ignore")
def results(log: Log) -> Floats:
    """(aims, members): the logarithm of each final result, with divergence far above the rest."""
    val_loss, accuracy, train_loss, _ = log.finals.T
    # A loss that has all but vanished is as good as any other such.
    floors = 0.01 * np.fmin.reduce(log.reports[:, 0, 0])
    logs = np.log([val_loss + floors, error_rate(accuracy), train_loss + floors])
    logs[:, ~np.isfinite(val_loss)] = np.nan
    ceiling = np.fmin.reduce(logs, 1, keepdims=True) + 3
    return np.fmin(logs, ceiling)


def response(log: Log) -> tuple[Floats, Floats, Floats]:
    """For each aim: the regret of the plain schedule at LEVELS over the gap, its best result, and that gap.

    The gap is what a rate ten times off costs, on the side where that is less.
    """
    swept = results(log)[:, : len(SWEEP)]
    rises = np.maximum(swept[:, [0, -1]] - swept[:, [1, -2]], [0, 0.05])  # beyond both ends
    knots = np.r_[LEVELS[0], SWEEP, LEVELS[-1]]
    curves = PchipInterpolator(
        knots, np.c_[swept[:, 0] + 2 * rises[:, 0], swept, swept[:, -1] + 4 * rises[:, 1]], 1
    )(LEVELS)
    best = curves.min(1)
    regrets = curves - best[:, None]
    sides = [np.interp(LEVELS[row.argmin()] + np.array([-1, 1]), LEVELS, row) for row in regrets]
    gaps = np.maximum(np.min(sides, 1), LEAST_GAP)
    return regrets / gaps[:, None], best, gaps


def whole_runs(log: Log) -> tuple[Log, Floats]:
    """Each branch as a run from the start, and each explorer that made way for one as a run of its own.

    The mask (runs, ticks) is true where a run is there, and is no copy of another.
    """
    children = np.flatnonzero(log.parents[:, 0] >= 0)
    rows = np.r_[np.arange(len(log.levels)), children]
    levels, measured, reports = log.levels[rows], log.moments[rows], log.reports[rows]
    ticks, own = moments.ticks(log.steps), np.ones(measured.shape[:2], dtype=bool)
    for explorer, child in enumerate(children, len(log.levels)):
        parent, tick = log.parents[child]
        before = int((np.arange(1, BINS + 1) * log.steps / BINS < ticks[tick]).sum())
        levels[child, : tick + 1] = levels[parent, : tick + 1]
        measured[child, : tick + 1] = measured[parent, : tick + 1]
        reports[child, :before] = reports[parent, :before]
        own[child, : tick + 1] = own[explorer, tick + 1 :] = False
    return replace(log, levels=levels, moments=measured, reports=reports), own

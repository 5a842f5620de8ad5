"""A user's curve, plans and context runs as the network's inputs, and what reads its answer back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from foretune.errors import UsageError
from foretune.forecasting.pretrained.features import CONTEXT_RUNS, TOKENS, Inputs, inputs_of
from foretune.forecasting.pretrained.scale import Scale
from foretune.forecasting.pretrained.tracks import POINTS, binned, table_of, tracks_of
from foretune.logs.names import CONTROLS
from foretune.records.curve import Curve, Floats
from foretune.records.intervals import midpoints
from foretune.records.protocols import Plan

PARTS = 4  # of each future interval, so that a decay inside it shows
PROBES = 8  # of the plan in each part
NEAREST = 0.004  # the shortest look ahead that it was trained on, as a share of the past
PAST_POINTS = POINTS - PARTS * TOKENS


@dataclass(frozen=True)
class Inquiry:
    inputs: Inputs  # a row for each plan
    steps: Floats  # of the future points
    scale: Scale
    scatter: Floats  # of recent measurements around the bins that they were averaged into


def _future_steps(steps: Floats, until: float) -> Floats:
    """Evenly spaced, and no denser than the run reports: a denser path would overstate its best value."""
    gaps = np.diff(steps[len(steps) // 2 - 1 :])
    gaps = gaps[gaps > 0]
    count = int(np.clip(round((until - steps[-1]) / np.median(gaps)), 1, TOKENS)) if len(gaps) else TOKENS
    future = np.linspace(steps[-1], until, count + 1)[1:]
    whole = np.all(steps == np.floor(steps)) and until == int(until)
    return np.unique(future.round()) if whole else future


def _with_future(past: Floats, curve: Curve, future: Floats, plan: Plan | None) -> Floats:
    """The table of the past, followed by rows that hold the controls of the plan."""
    now = past[-1, 0]
    edges = np.interp(np.arange(len(future) * PARTS + 1) / PARTS, np.arange(len(future) + 1), [now, *future])
    rows = np.full((len(edges) - 1, past.shape[1]), np.nan)
    rows[:, 0], rows[PARTS - 1 :: PARTS, 1] = edges[1:], 0  # any value marks a point as asked about
    table = np.concatenate([past, rows])
    if plan is None:
        return table
    probes = midpoints(edges[:-1], edges[1:], PROBES).ravel()
    planned = plan(np.floor(probes) if np.all(future == np.floor(future)) else probes)
    for column, name in enumerate(CONTROLS, start=3):
        values = np.broadcast_to(
            np.asarray(planned.get(name, past[-1, column]), dtype=np.float64), probes.shape
        )
        if name in planned and not (np.isfinite(values).all() and values.min() >= 0):
            raise UsageError(f"the schedule's {name} must be finite and 0 or more up to step {future[-1]:g}")
        if np.isnan(past[-1, column]):  # the plan is then read relative to its value at the last step
            table[len(past) - 1, column] = np.ravel(plan(np.array([now])).get(name, np.nan))[0]
        elif curve.last_step > now:  # the log's controls go on after the metric's last value
            steps, logged = curve.control(name)
            values = np.where(probes < steps[-1], logged[np.searchsorted(steps[:-1], probes)], values)
        table[len(past) :, column] = values.reshape(-1, PROBES).mean(1)
    return table


def _nearest(past: Floats, until: float, tables: Sequence[Floats]) -> list[Floats]:
    """The context runs that are most like this one so far, with those that reach the horizon first."""
    recent = past[np.isfinite(past[:, 1])][-max(len(past) // 2, 1) :]

    def distance(table: Floats) -> tuple[bool, float]:
        values = np.interp(recent[:, 0], table[:, 0], np.nan_to_num(table[:, 1], nan=1e3, posinf=1e3))
        return table[-1, 0] < 0.9 * until, np.abs(values - recent[:, 1]).mean()

    chosen = sorted(tables, key=distance)[:CONTEXT_RUNS]
    absent = np.where(np.arange(past.shape[1]) == 0, past[-1:], np.nan)
    return chosen + [absent] * (CONTEXT_RUNS - len(chosen))


def _clock(steps: Floats, until: float) -> Callable[[Floats], Floats]:
    """The steps as the network reads them, in single precision."""
    first, now = float(steps[0]), float(steps[-1])
    # Steps that start below zero or far above it, such as clock times, count from the first report.
    origin = first if first < 0 or first > 100 * (now - first) else 0
    stretch = max(NEAREST * (now - origin) / (until - now), 1)
    return lambda x: np.clip(x, origin, now) - origin + stretch * np.maximum(x - now, 0)


def inquire(
    curve: Curve,
    metric: str,
    until: float,
    plans: Sequence[Plan | None],
    maximize: bool,
    context: Sequence[Curve],
) -> Inquiry:
    steps, values = curve.series(metric)
    finite = np.isfinite(values)
    if not finite.any() or np.ptp(steps[finite]) == 0:
        raise UsageError(f"{metric!r} has finite values at fewer than two steps: wait for more")
    if not steps[-1] < until < np.inf:
        raise UsageError(f"the horizon {until:g} must come after the last step, {steps[-1]:g}")
    siblings = [
        other for other in context if metric in other.metric_names and len(other.series(metric)[0]) > 1
    ]
    if context and not siblings:
        raise UsageError(f"no context run has values of {metric!r}: give runs of the same task")

    scale = Scale.of(
        metric, np.concatenate([*(other.series(metric)[1] for other in siblings), values]), maximize
    )
    past, future = table_of(curve, metric, scale, PAST_POINTS), _future_steps(steps.astype(np.float64), until)
    tables = [_with_future(past, curve, future, plan) for plan in plans]
    others = _nearest(past, until, [table_of(other, metric, scale) for other in siblings]) if siblings else []
    clock = _clock(steps, until)
    tables, others = ([np.c_[clock(x[:, 0]), x[:, 1:]] for x in part] for part in (tables, others))
    now, end = (torch.full((len(plans), 1), step) for step in clock(np.array([steps[-1], until])).tolist())
    beside = (
        tracks_of(others, metric, scale).map(lambda x: x.expand(len(plans), *x.shape)) if others else None
    )
    inputs = inputs_of(tracks_of(tables, metric, scale), now, end, beside)

    recent = slice(-min(max(len(steps) // 4, 1), 4096), None)
    measured = scale.forward(values[recent])
    means = binned(steps[recent], measured, past[:, 0])
    with np.errstate(invalid="ignore"):
        scatter = measured - means[np.searchsorted(past[:, 0], steps[recent])]
    return Inquiry(inputs, future, scale, np.append(scatter[np.isfinite(scatter)], 0))

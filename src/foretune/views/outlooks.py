"""Forecasts of a view's runs: the bands on its curves, and what another schedule would give."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from foretune.errors import UsageError
from foretune.plots.forecast import Fan, thinned
from foretune.records.curve import Curve, Floats
from foretune.records.trial import SET_ASIDE, UNFINISHED, State, Trial
from foretune.schedules import Table

if TYPE_CHECKING:  # the dashboard's forecaster starts sooner without the store
    from foretune.views.view import View

PLANNED = "planned"
# The share of the peak that is left, by the share of the decay that is done.
SHAPES: dict[str, Callable[[Floats], Floats]] = {
    "constant": np.ones_like,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + np.cos(np.pi * done)) / 2,
    "square root": lambda done: 1 - np.sqrt(done),
}
LEVEL = 0.9
_KNOTS = 33
_BANDS, _ASIDE = 8, 3
_SIBLINGS, _CANDIDATES = 3, 200


@dataclass(frozen=True)
class Change:
    """A future for the rate: it holds at `peak`, and from step `decay_from` falls to `floor` times that."""

    shape: str = PLANNED
    peak: float | None = None  # by default the latest rate
    decay_from: float | None = None  # by default at once
    floor: float = 0


@dataclass(frozen=True)
class Query:
    """The arguments of `forecast`, and a change to set beside its answer."""

    curve: Curve
    metric: str
    maximize: bool | None
    context: list[Curve]
    until: float | None = None
    change: Change = Change()


@dataclass(frozen=True)
class Outlook:
    fan: Fan
    numbers: dict[str, Any]  # the median, low and high at the horizon, and the chances


@dataclass(frozen=True)
class Answer:
    planned: Outlook
    changed: Outlook | None
    schedule: Table | None
    until: float
    rate: float | None  # the latest, if the run records any
    remarks: list[str]


Answerer = Callable[[Query], Answer]


def answer(query: Query) -> Answer:
    """This loads PyTorch."""
    from foretune.forecasting.answers.future import Future, forecast
    from foretune.forecasting.answers.question import last_rate
    from foretune.forecasting.pretrained.model import PretrainedForecaster

    def outlook(future: Future, **more: float) -> Outlook:
        numbers = future.final.summary(LEVEL) | {"diverging": future.chance_of_diverging}
        fan = future.fan(LEVEL)
        return Outlook(replace(fan, seen=thinned(*fan.seen, 1500), logged_rates=None), numbers | more)

    curve, metric, rest = query.curve, query.metric, (query.context, 0, query.maximize)
    planned = forecast(curve, metric, query.until, None, *rest)
    if (step := planned.question.diverged_at) is not None:
        raise UsageError(f"the run diverged at step {step:,.10g}: forecast from an earlier step")
    if planned.until <= curve.last_step:
        raise UsageError(f"the horizon must come after step {curve.last_step:,.10g}: give a later one")
    remarks = [re.sub(r" \(--[^()]*\)\.$", ".", line) for line in planned.assumptions]
    remarks += [f"Too early to tell: {why}."] if (why := planned.too_early) else []
    rate = last_rate(curve) if "lr" in curve.control_names else None
    result = Answer(outlook(planned), None, None, planned.until, rate, remarks)
    table = _table(query.change, curve.last_step, planned.until, rate, result.planned.fan.planned_rates)
    if table is None:
        return result
    changed = forecast(curve, metric, planned.until, table, *rest)
    before, after = planned.question, changed.question
    (gaps,) = PretrainedForecaster.shipped().differences(
        before.curve,
        before.metric,
        plan=before.plan,
        others=[after.plan],  # type: ignore[list-item]
        **before.settings,  # type: ignore[arg-type]
    )
    better = float(np.mean(gaps > 0 if planned.maximize else gaps < 0))
    return replace(result, changed=outlook(changed, better=better), schedule=table)


def _table(
    change: Change, now: float, until: float, rate: float | None, planned: tuple[Floats, Floats] | None
) -> Table | None:
    """None if nothing changes. For a run with no rate on record, 1 stands for the rate so far."""
    if change.shape == PLANNED and change.peak is None:
        return None
    if change.shape not in (PLANNED, *SHAPES):
        raise UsageError(f"there is no shape {change.shape!r}; choose from {', '.join([PLANNED, *SHAPES])}")
    peak = (rate or 1) if change.peak is None else change.peak
    start = now if change.decay_from is None else change.decay_from
    if not 0 <= peak < 1e30:
        raise UsageError(f"the peak rate must be 0 or more, not {peak:g}")
    if not 0 <= change.floor <= 1:
        raise UsageError("the final rate must be from 0 to 100% of the peak")
    if not now <= start < until:
        raise UsageError(f"the decay must start from step {now:,.10g} on, and before step {until:,.10g}")
    if change.shape == PLANNED and planned is not None:
        steps, rates = planned[0], planned[1] * peak / (rate or 1)
    else:
        done = np.linspace(0, 1, _KNOTS if change.shape in ("cosine", "square root") else 2)
        left = SHAPES.get(change.shape, np.ones_like)(done)
        steps, rates = start + done * (until - start), peak * (change.floor + (1 - change.floor) * left)
    if rate is None:  # the table's first value is then taken for the past
        soon = now + 1e-6 * (until - now)
        steps, rates = np.append([now, soon], np.maximum(steps, soon)), np.append([1, peak], rates)
    return Table(steps, lr=rates)


def siblings(view: "View", trial: Trial, curve: Curve, metric: str) -> list[Trial]:
    """The complete trials that were nearest to the curve at its last step, among the best of the study."""
    steps, values = curve.series(metric)
    if view.of_logs or not len(steps):
        return []  # a folder's runs need not be of one task

    def distance(other: Trial) -> float:
        theirs = other.curve.series(metric)
        gap = abs(np.interp(steps[-1], *theirs) - values[-1]) if len(theirs[0]) > 1 else math.nan
        return gap if math.isfinite(gap) else math.inf

    others = [
        other
        for other in view.ranked[:_CANDIDATES]
        if other.number != trial.number and metric in other.curve.metric_names
    ]
    near = sorted((gap, other.number) for other in others if (gap := distance(other)) < math.inf)
    return [view.trials[number] for _, number in near[:_SIBLINGS]]


def worth_forecasting(view: "View", metric: str) -> list[Trial]:
    """The running trials, and then the most promising of those that were set aside."""
    sign = -1 if view.maximizes(metric) else 1

    def promise(trial: Trial) -> tuple[bool, float]:
        is_aim = metric == view.ledger.objectives[0].name
        value = trial.forecast if is_aim and trial.forecast is not None else trial.curve.last(metric)
        return trial.state is State.INTERRUPTED, sign * (value or 0)

    unfinished = [
        trial
        for trial in view.runs
        if may_go_on(view, trial)
        and len(trial.curve) > 2
        and trial.curve.last_step < (horizon_of(view, trial) or math.inf)
        and trial.curve.last(metric) is not None
    ]
    running = [trial for trial in unfinished if trial.state is State.RUNNING][-_BANDS:]
    aside = sorted((trial for trial in unfinished if trial.state is not State.RUNNING), key=promise)
    return [*running, *aside[: min(_BANDS - len(running), _ASIDE)]]


def may_go_on(view: "View", trial: Trial) -> bool:
    """An old log that names no end counts as complete, but may be the first part of a run."""
    if view.of_logs and trial.state is State.COMPLETE and not trial.curve.horizon:
        rates = trial.curve.control("lr")[1] if "lr" in trial.curve.control_names else np.ones(1)
        return bool(len(rates) and rates[-1] > np.fmax.reduce(rates) / 5)
    return trial.state in (*UNFINISHED, *SET_ASIDE)


def bands(view: "View", metric: str, answerer: Answerer) -> dict[int, Fan]:
    fans = {}
    for trial in worth_forecasting(view, metric):
        context = [other.curve for other in siblings(view, trial, trial.curve, metric)]
        query = Query(
            trial.curve, metric, view.maximizes(metric), context, until_of(view, trial, trial.curve)
        )
        try:
            fans[trial.number] = answerer(query).planned.fan
        except UsageError:  # as with too few values; the trial's own panel gives the reason
            continue
    return fans


def horizon_of(view: "View", trial: Trial) -> float | None:
    return trial.curve.horizon or view.ledger.length or None


def until_of(view: "View", trial: Trial, curve: Curve) -> float | None:
    """Where the curve names no horizon: the study's usual length, or else the end of the uncut run."""
    end = horizon_of(view, trial) or trial.curve.last_step
    return end if not curve.horizon and end > curve.last_step else None

"""Which metric to forecast, which way is better, and whether it has already diverged."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from foretune.errors import UnknownNameError, UsageError
from foretune.logs.names import (
    by_interest,
    companion_of,
    control_of,
    higher_is_better,
    is_validation,
    kind_of,
    split_run,
    words_of,
)
from foretune.logs.runs import Log, Series, curve_of, narrow, runs_side_by_side
from foretune.messages import listed
from foretune.records.curve import Curve, Floats

ENOUGH_POINTS = 5
_MOST_POINTS = 20_000
_BLOW_UP = 10  # a huge loss is this many times the first, and its square times the best


def pick(curve: Curve, metric: str | None, said: list[str]) -> tuple[Curve, str]:
    """The run and the metric that are meant. What had to be assumed is added to `said`."""
    if not isinstance(metric, str | None):
        raise UsageError(f"a metric is given by its name, not as {metric!r}; found: {names_in(curve)}")
    if runs := runs_side_by_side(curve):
        run, plain = split_run(metric or "")
        if run in runs:
            metric = plain
        else:
            run = runs[0]
            if len(runs) > 1:
                said.append(f"Run: {run}, the first of {len(runs)} in the log (--run or run= picks another).")
        curve = narrow(Log(curve), run).curve
    if metric is not None:
        return curve, _resolve(curve, metric)
    names = by_interest(curve.metric_names)
    if not names:
        names = [name for name in curve.metric_names if not control_of(name) and words_of(name) != ("epoch",)]
        if len(names) != 1:
            raise UsageError(
                f"no metric is named like a loss or a score: pass --metric, from {names_in(curve)}"
            )
    enough = (name for name in names if np.isfinite(curve.series(name)[1]).sum() >= ENOUGH_POINTS)
    metric = next(enough, names[0])
    losses = [name for name in names if is_validation(name) and kind_of(name) == "loss"]
    if metric != names[0]:
        why = f"since {names[0]} has too few finite values"
    elif not losses:
        why = "since the log has no validation loss"
    else:
        is_main = len(losses) == 1 or len(words_of(metric)) == 2  # "val_loss" beside its parts
        why = "the validation loss" if is_main else f"one of {len(losses)} held-out losses"
    said.append(f"Metric: {metric}, {why} (--metric picks another).")
    return curve, metric


def names_in(curve: Curve) -> str:
    return listed(curve.metric_names) or "none"


def _resolve(curve: Curve, metric: str) -> str:
    if metric in curve.metric_names:
        return metric
    alike = [name for name in curve.metric_names if words_of(name) == words_of(metric)]
    if len(alike) != 1:
        raise UnknownNameError(f"there is no metric {metric!r}; found: {names_in(curve)}")
    return alike[0]


def is_maximized(metric: str, values: Floats, said: list[str]) -> bool:
    if (named := higher_is_better(metric)) is not None:
        return named
    finite = values[np.isfinite(values)]
    part = max(len(finite) // 4, 1)
    rises = bool(len(finite) and np.median(finite[-part:]) > np.median(finite[:part]))
    better, flag = ("higher", "--minimize") if rises else ("lower", "--maximize")
    said.append(f"Direction: {better} is better, judging by the trend alone ({flag} if not).")
    return rises


def divergence_step(curve: Curve, metric: str, steps: Floats, values: Floats) -> float | None:
    """Where the metric, or the loss beside it, turned into NaN or infinity and stayed so."""
    finite = np.isfinite(values)
    if not finite.any():
        return float(steps[0])
    if (row := _lost_from(finite)) is not None:
        return float(steps[row])
    if companion := companion_of(metric, curve.metric_names):
        beside, losses = curve.series(companion)
        if (row := _lost_from(np.isfinite(losses))) is not None and beside[row] > steps[finite][-1]:
            return float(beside[row])
    return None


def blow_up_step(metric: str, steps: Floats, values: Floats) -> float | None:
    """Where a loss that is still finite became huge, if it has stayed so for three points."""
    if kind_of(metric) != "loss" or not len(values) or (least := values.min()) <= 0:
        return None
    since = int(np.argmax(values[::-1] <= _BLOW_UP * max(values[0], _BLOW_UP * least)))
    return float(steps[-since]) if since >= 3 else None


def _lost_from(finite: NDArray[np.bool_]) -> int | None:
    """Where the values stop being finite for good, unless earlier gaps show that NaN means "not measured"."""
    if not finite.any() or finite[-1]:
        return None
    rows = np.flatnonzero(finite)
    return int(rows[-1]) + 1 if len(finite) - rows[-1] > np.diff(rows, prepend=-1).max() else None


def for_forecaster(curve: Curve, metric: str, needed: Sequence[str] = ()) -> Curve:
    """The curve without the stray NaNs of a run that went on regardless, and thinned if it is very long."""
    names = [name for name in (metric, companion_of(metric, curve.metric_names)) if name]
    names += [name for name in needed if name in curve.metric_names]
    series = {name: curve.series(name) for name in names}
    if len(curve) <= _MOST_POINTS and all(np.isfinite(values).all() for _, values in series.values()):
        return curve
    metrics = {name: _thinned(*both) for name, both in series.items()}
    controls = {name: _thinned(*curve.control(name)) for name in curve.control_names}
    reduced = curve_of(metrics, controls, curve.horizon, curve.name)
    if reduced.last_step < curve.last_step:
        reduced.append(curve.last_step, {})
    return reduced


def _thinned(steps: Floats, values: Floats) -> Series:
    """Every nth finite value, up to the last. Means would hide how much single values scatter."""
    rows = np.flatnonzero(np.isfinite(values))
    rows = rows[:: -(len(rows) // _MOST_POINTS + 1)][::-1]
    return steps[rows], values[rows]

"""Which metric to forecast, which way is better, and whether it has already diverged."""

from collections.abc import Sequence

import numpy as np

from foretune.errors import UnknownNameError, UsageError
from foretune.logs.names import (
    anonymous,
    by_interest,
    companion_of,
    control_of,
    is_validation,
    kind_of,
    split_run,
    words_of,
)
from foretune.logs.reading import listed
from foretune.logs.runs import Log, narrow, runs_side_by_side
from foretune.records.curve import Curve, Floats

ENOUGH_POINTS = 5
_BLOW_UP = 10  # times the first loss, and ten times as many times the best
_RISING = frozenset({"reward", "rewards", "rew", "return", "returns", "score", "psnr", "fitness"})


def pick(curve: Curve, metric: str | None, said: list[str]) -> tuple[Curve, str]:
    """The run and the metric that are meant. What had to be assumed is added to `said`."""
    if not isinstance(metric, str | None):
        raise UsageError(f"a metric is given by its name, not as {metric!r}; found: {_found(curve)}")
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
                f"no metric is named like a loss or a score: pass --metric, from {_found(curve)}"
            )
    metric = next((name for name in names if len(curve.series(name)[0]) >= ENOUGH_POINTS), names[0])
    if metric != names[0]:
        said.append(f"Metric: {metric}, since {names[0]} has too few points (--metric picks another).")
    else:
        kind = (
            "the validation loss" if is_validation(metric) and kind_of(metric) == "loss" else "the main one"
        )
        said.append(f"Metric: {metric}, {kind} (--metric picks another).")
    return curve, metric


def _found(curve: Curve) -> str:
    return listed(curve.metric_names) or "none"


def _resolve(curve: Curve, metric: str) -> str:
    if metric in curve.metric_names:
        return metric
    alike = [name for name in curve.metric_names if words_of(name) == words_of(metric)]
    if len(alike) != 1:
        raise UnknownNameError(f"there is no metric {metric!r}; found: {_found(curve)}")
    return alike[0]


def is_maximized(metric: str, values: Floats, said: list[str]) -> bool:
    if kind := kind_of(metric):
        return kind == "accuracy"
    if _RISING & set(words_of(metric)):
        return True
    finite = values[np.isfinite(values)]
    part = max(len(finite) // 4, 1)
    rises = bool(len(finite) and np.median(finite[-part:]) > np.median(finite[:part]))
    better, flag = ("higher", "--minimize") if rises else ("lower", "--maximize")
    said.append(f"Direction: {better} is better, judging by the trend alone ({flag} if not).")
    return rises


def divergence_step(curve: Curve, metric: str) -> float | None:
    """Where the metric, or the loss beside it, turned into NaN, infinity or a huge loss and stayed so."""
    last_finite = _last_finite_step(curve, metric)
    for name in filter(None, (metric, companion_of(metric, curve.metric_names))):
        steps, values = curve.series(name)
        bad = ~np.isfinite(values)
        good = np.flatnonzero(~bad)
        if not len(good):
            if name == metric:
                return float(steps[0])
            continue
        # Some loggers write NaN for "not measured". That shows as earlier gaps of the same length.
        if len(values) - 1 - good[-1] > np.diff(good, prepend=-1).max() - 1 and steps[-1] >= last_finite:
            return float(steps[good[-1] + 1])
        finite = values[good]
        if name == metric and kind_of(name) == "loss" and finite.min() > 0:
            sound = np.flatnonzero(finite <= _BLOW_UP * max(finite[0], _BLOW_UP * finite.min()))
            if len(finite) - 1 - sound[-1] >= 3:
                return float(steps[good[sound[-1] + 1]])
    return None


def _last_finite_step(curve: Curve, metric: str) -> float:
    steps, values = curve.series(metric)
    return float(steps[np.isfinite(values)].max(initial=-(2**62)))


def without_gaps(curve: Curve, metric: str) -> Curve:
    """The stray NaNs and infinities of a run that went on regardless are taken for empty cells."""
    names = [name for name in (metric, companion_of(metric, curve.metric_names)) if name]
    if all(np.isfinite(curve.series(name)[1]).all() for name in names):
        return curve
    metrics = curve.metrics
    metrics |= {name: np.ma.masked_invalid(metrics[name]) for name in names}
    return Curve(curve.steps, metrics, curve.controls, horizon=curve.horizon, name=curve.name)


def as_context(others: Sequence[Curve], curve: Curve, metric: str, said: list[str]) -> list[Curve]:
    """The other runs that have the metric, under this curve's names. The run itself is no context."""
    runs = [run for other in others for run in _runs_in(other) if not _is_same(run, curve, metric)]
    wanted = [name for name in (metric, companion_of(metric, curve.metric_names)) if name]
    found = []
    for run in runs:
        names = {name: own for name in wanted if (own := _counterpart(name, run))}
        if metric in names and np.count_nonzero(np.isfinite(run.series(names[metric])[1])) > 1:
            cells = run.metrics
            found.append(Curve(run.steps, {name: cells[own] for name, own in names.items()}, run.controls))
    if runs and not found:
        raise UsageError(f"no context run has {metric!r}; the first has: {_found(runs[0])}")
    if others:
        left_out = (
            f", leaving out {len(runs) - len(found)} without {metric}" if len(found) < len(runs) else ""
        )
        said.append(f"Context: {len(found)} other run(s){left_out}.")
    return found


def _runs_in(curve: Curve) -> list[Curve]:
    return [narrow(Log(curve), run).curve for run in runs_side_by_side(curve)] or [curve]


def _is_same(other: Curve, curve: Curve, metric: str) -> bool:
    if metric not in other.metric_names or len(other) != len(curve):
        return False
    return np.array_equal(other.series(metric)[1], curve.series(metric)[1], equal_nan=True)


def _counterpart(name: str, run: Curve) -> str | None:
    """The same name in any spelling, or the name that it has in a pool of curves."""
    if name in run.metric_names:
        return name
    spellings = [words_of(name), *([words_of(anonymous(name))] if kind_of(name) else [])]
    return next((own for words in spellings for own in run.metric_names if words_of(own) == words), None)

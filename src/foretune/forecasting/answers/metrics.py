"""Which metric to forecast, which way is better, and whether it has already diverged."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from foretune.errors import UnknownNameError, UsageError
from foretune.logs.names import (
    anonymous,
    by_interest,
    companion_of,
    control_of,
    higher_is_better,
    is_validation,
    kind_of,
    split_run,
    words_of,
)
from foretune.logs.reading import listed
from foretune.logs.runs import Log, Series, curve_of, narrow, runs_side_by_side
from foretune.records.curve import Curve, Floats

ENOUGH_POINTS = 5
_MOST_POINTS = 20_000
_BLOW_UP = 10  # a huge loss is this many times the first, and its square times the best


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


def as_context(others: Sequence[Curve], curve: Curve, metric: str, said: list[str]) -> list[Curve]:
    """The other runs that have the metric, under this curve's names. The run itself is no context."""
    runs = [run for other in others for run in _runs_in(other) if not _is_same(run, curve, metric)]
    wanted = [name for name in (metric, companion_of(metric, curve.metric_names)) if name]
    found, renamed = [], set()
    for run in runs:
        names = {name: own for name in wanted if (own := _counterpart(name, curve, run))}
        if metric in names and np.count_nonzero(np.isfinite(run.series(names[metric])[1])) > 1:
            cells = run.metrics
            if words_of(names[metric]) != words_of(metric):
                renamed.add(names[metric])
            columns = {name: cells[own] * _unit(name, curve, run.series(own)) for name, own in names.items()}
            found.append(Curve(run.steps, columns, run.controls))
    if runs and not found:
        raise UsageError(f"no context run has {metric!r}; the first has: {_found(runs[0])}")
    if others:
        left_out = (
            f", leaving out {len(runs) - len(found)} without {metric}" if len(found) < len(runs) else ""
        )
        taking = f", taking {listed(sorted(renamed))} for {metric}" if renamed else ""
        said.append(f"Context: {len(found)} other run(s){taking}{left_out}.")
    return found


def _unit(name: str, curve: Curve, other: Series) -> float:
    """The factor that brings another run's score to this run's unit, if only one of them is in percent."""
    if kind_of(name) not in ("accuracy", "error"):
        return 1
    # Over the same steps: early on, a score in percent may also be below 1.
    ours, theirs, so_far = (
        values[np.isfinite(values)].max(initial=0)
        for values in (curve.series(name)[1], other[1], other[1][other[0] <= curve.last_step])
    )
    if 0 < ours <= 1 < so_far and so_far > 30 * ours:
        return 0.01
    return 100 if 0 < theirs <= 1 < ours and ours > 30 * theirs else 1


def _runs_in(curve: Curve) -> list[Curve]:
    return [narrow(Log(curve), run).curve for run in runs_side_by_side(curve)] or [curve]


def _is_same(other: Curve, curve: Curve, metric: str) -> bool:
    """Also as it stood earlier: a log that is being followed outgrows the copy that was read as context."""
    if metric not in other.metric_names:
        return False
    values = other.series(metric)[1]
    return np.array_equal(values, curve.series(metric)[1][: len(values)], equal_nan=True)


def _counterpart(name: str, curve: Curve, run: Curve) -> str | None:
    """The same name in any spelling, or the name that it has in a pool of curves."""
    if name in run.metric_names:
        return name
    # A pool keeps only the main metric of each kind: its "val_accuracy" is the top-1, never the top-5.
    alike = [other for other in by_interest(curve.metric_names) if anonymous(other) == anonymous(name)]
    spellings = [words_of(name), *([words_of(anonymous(name))] if alike[:1] == [name] else [])]
    return next((own for words in spellings for own in run.metric_names if words_of(own) == words), None)

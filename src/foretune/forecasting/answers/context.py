"""Other runs of the same task as context for a forecast, under this run's names and in its units."""

from collections.abc import Sequence

import numpy as np

from foretune.errors import UsageError
from foretune.forecasting.answers.metrics import names_in
from foretune.logs.names import (
    anonymous,
    by_interest,
    companion_of,
    kind_of,
    words_of,
)
from foretune.logs.runs import Log, Series, narrow, runs_side_by_side
from foretune.messages import listed
from foretune.records.curve import Curve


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
        raise UsageError(f"no context run has {metric!r}; the first has: {names_in(runs[0])}")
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

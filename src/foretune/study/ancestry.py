"""The controls that a trial and its ancestors trained under, as one schedule."""

import numpy as np

from foretune.errors import UsageError
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Schedule, Setup
from foretune.records.trial import Trial
from foretune.schedules import Linear, Table
from foretune.space import Space
from foretune.store.ledger import Ledger

_LONGEST = 2_000_000  # updates; a longer run is described by its reports


def line(ledger: Ledger, trial: Trial) -> list[tuple[Trial, float]]:
    """Each trial that trained these weights and the step at which it took over, oldest first."""
    found = [(trial, trial.branched_at or 0)]
    while trial.parent is not None:
        trial = ledger.trials[trial.parent]
        if (start := trial.branched_at or 0) < found[-1][1]:
            found.append((trial, start))
    return found[::-1]


def schedule(ledger: Ledger, trial: Trial, shape: Schedule | None = None) -> Table:
    """Exact for each update where `shape`, or else the default, accounts for what the curve records.

    Otherwise, as under a user's own scheduler, each control holds its recorded mean from report to report.
    """
    curve = trial.curve
    if not curve.control_names or not curve.last_step:
        raise UsageError(
            f"trial {trial.number} recorded no controls, so it has no schedule; "
            "make a parameter live, and bind the optimiser or read run.controls"
        )
    planned = _planned(ledger, trial, shape or Linear())
    knots = {
        name: _corners(planned[name]) if _explains(planned.get(name), curve, name) else _stairs(curve, name)
        for name in curve.control_names
    }
    steps = np.unique(np.concatenate([steps for steps, _ in knots.values()]))
    return Table(steps, **{name: np.interp(steps, *knot) for name, knot in knots.items()})


def _planned(ledger: Ledger, trial: Trial, shape: Schedule) -> dict[str, Floats]:
    """The controls of each update, had each ancestor followed `shape`."""
    steps, end = ledger.settings["steps"], trial.curve.last_step
    if not steps or end > _LONGEST or trial.curve.steps.dtype.kind == "f":
        return {}
    live, owners = Space.from_json(ledger.settings["space"]).live, line(ledger, trial)
    parts = []
    for (owner, start), until in zip(owners, [*(start for _, start in owners[1:]), end], strict=True):
        setup = Setup({name: owner.config[name] for name in live if name in owner.config}, steps, owner.seed)
        updates = np.minimum(np.arange(start, until, dtype=np.float64), steps - 1)
        parts.append(shape.plan(trial.curve.until(start), setup)(updates))
    names = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


def _spans(curve: Curve, name: str) -> tuple[Floats, Floats, Floats]:
    """The first update, the end and the mean of each stretch over which a control was recorded."""
    ends, means = curve.control(name)
    starts = np.concatenate([[0], ends[:-1]])
    return starts[ends > starts], ends[ends > starts], means[ends > starts]


def _explains(planned: Floats | None, curve: Curve, name: str) -> bool:
    if planned is None:
        return False
    starts, ends, means = _spans(curve, name)
    sums = np.concatenate([[0], np.cumsum(planned)])
    expected = (sums[ends.astype(int)] - sums[starts.astype(int)]) / (ends - starts)
    return bool(np.allclose(expected, means, rtol=1e-3, atol=0))


def _corners(values: Floats) -> tuple[Floats, Floats]:
    """The updates between which the values lie on straight lines."""
    bends = np.abs(np.diff(values, 2)) > 1e-12 * np.abs(values[1:-1])
    kept = np.flatnonzero(np.concatenate([[True], bends, [True]])[: len(values)])
    return kept.astype(np.float64), values[kept]


def _stairs(curve: Curve, name: str) -> tuple[Floats, Floats]:
    starts, ends, means = _spans(curve, name)
    return np.column_stack([starts, np.maximum(ends - 1, starts)]).ravel(), np.repeat(means, 2)

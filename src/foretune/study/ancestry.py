"""The controls that a trial and its ancestors trained under, as one schedule."""

from dataclasses import dataclass

import numpy as np

from foretune.errors import UsageError
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Plan, Schedule, Setup
from foretune.records.trial import Trial
from foretune.schedules import Linear, Table
from foretune.space import Space
from foretune.store.ledger import Ledger

_LONGEST = 2_000_000  # updates; a longer run is described by its reports


@dataclass(frozen=True)
class _Part:
    """The stretch of a run that one ancestor trained."""

    start: float
    end: float
    setup: Setup


@dataclass(frozen=True)
class _OwnShape:
    """What a function's own scheduler made of the rates that it was given to scale."""

    applied: Table
    given: Table

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        applied, given = self.applied.plan(curve, setup), self.given.plan(curve, setup)
        return lambda updates: {"lr": applied(updates)["lr"] / np.maximum(given(updates)["lr"], 1e-300)}


def schedule(ledger: Ledger, trial: Trial, shape: Schedule | None = None) -> Table:
    """Exact for each update where `shape`, or else the default, accounts for what the curve records.

    Otherwise, as under a user's own scheduler, each control holds its recorded mean from report to report.
    """
    curve, parts = trial.curve, _parts(ledger, trial)
    planned = _planned(curve, parts, shape or Linear())
    # A live parameter that was never recorded was read from the config, and so held still in each trial.
    starts, ends = np.array([(part.start, part.end) for part in parts], dtype=np.float64).T
    knots = {
        name: _stairs(starts, ends, np.array([part.setup.start[name] for part in parts], dtype=np.float64))
        for name in parts[0].setup.start
        if all(name in part.setup.start for part in parts)
    }
    peaks, given = knots.get("lr"), None
    for name in curve.control_names:
        if len((spans := _spans(curve, name))[0]):
            is_exact = name in planned and _explains(planned[name], *spans)
            knots[name] = _corners(planned[name]) if is_exact else _stairs(*spans)
            if name == "lr" and not is_exact:
                given = _given_rates(peaks, planned, shape, spans[2])
    if not knots:
        raise UsageError(
            f"trial {trial.number} has no live parameter and recorded no control, so it has no schedule; "
            "mark one, as in ft.Float(1e-5, 1, log=True, live=True)"
        )
    steps = np.unique(np.concatenate([steps for steps, _ in knots.values()]))
    table = Table(steps, **{name: np.interp(steps, *knot) for name, knot in knots.items()})
    if given is not None:
        # A scheduler takes the place of a schedule's base, so the same function applies its shape only once.
        table.base = _OwnShape(table, given)  # type: ignore[attr-defined]
    return table


def _given_rates(
    peaks: tuple[Floats, Floats] | None, planned: dict[str, Floats], shape: Schedule | None, means: Floats
) -> Table:
    """The rates that a scheduler's shape was multiplied by. Where they are not known, the highest mean."""
    if peaks is not None and shape is None:
        steps, rates = peaks
    elif "lr" in planned and not hasattr(shape, "base"):
        steps, rates = _corners(planned["lr"])
    else:
        steps, rates = np.zeros(1), means.max(keepdims=True)
    return Table(steps, lr=rates)


def _parts(ledger: Ledger, trial: Trial) -> list[_Part]:
    live, steps = Space.from_json(ledger.settings["space"]).live, ledger.settings["steps"]
    parts, end = [], trial.curve.last_step
    while True:
        start, config = trial.branched_at or 0, trial.config
        if start < end or not start:
            setup = Setup({name: config[name] for name in live if name in config}, steps, trial.seed)
            parts.append(_Part(start, end, setup))
            end = start
        if not start or trial.parent is None:
            return parts[::-1]
        trial = ledger.trials[trial.parent]


def _planned(curve: Curve, parts: list[_Part], shape: Schedule) -> dict[str, Floats]:
    """The controls of each update, had each ancestor followed `shape`."""
    steps = parts[0].setup.steps
    if not steps or curve.last_step > _LONGEST or curve.steps.dtype.kind == "f":
        return {}
    plans = [
        shape.plan(curve.until(part.start), part.setup)(
            np.minimum(np.arange(part.start, part.end, dtype=np.float64), steps - 1)
        )
        for part in parts
    ]
    names = [name for name in plans[0] if all(name in plan for plan in plans)]
    return {name: np.concatenate([plan[name] for plan in plans]) for name in names}


def _spans(curve: Curve, name: str) -> tuple[Floats, Floats, Floats]:
    """The first update, the end and the mean of each stretch over which a control was recorded."""
    ends, means = curve.control(name)
    starts = np.concatenate([[0], ends[:-1]])
    return starts[ends > starts], ends[ends > starts], means[ends > starts]


def _explains(planned: Floats, starts: Floats, ends: Floats, means: Floats) -> bool:
    sums = np.concatenate([[0], np.cumsum(planned)])
    expected = (sums[ends.astype(int)] - sums[starts.astype(int)]) / (ends - starts)
    return bool(np.allclose(expected, means, rtol=1e-3, atol=0))


def _corners(values: Floats) -> tuple[Floats, Floats]:
    """The updates between which the values lie on straight lines."""
    bends = np.abs(np.diff(values, 2)) > 1e-12 * np.abs(values[1:-1])
    kept = np.flatnonzero(np.concatenate([[True], bends, [True]])[: len(values)])
    return kept.astype(np.float64), values[kept]


def _stairs(starts: Floats, ends: Floats, means: Floats) -> tuple[Floats, Floats]:
    return np.column_stack([starts, np.maximum(ends - 1, starts)]).ravel(), np.repeat(means, 2)

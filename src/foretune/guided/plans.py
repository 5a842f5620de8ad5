"""The controls that a run will have from here to its end, as far as a study can know them."""

from collections.abc import Sequence

import numpy as np

from foretune.records.curve import Curve, Floats
from foretune.records.intervals import midpoints
from foretune.records.protocols import Plan, Setup
from foretune.records.trial import Search, Trial
from foretune.schedules import Linear

_PROBES = 16
_TOLERANCE = 0.03


def plan_of(trial: Trial, curve: Curve, siblings: Sequence[Curve], search: Search) -> Plan | None:
    """The study's schedule if the run has followed it, else the shape that a finished sibling's rate had."""
    if "lr" not in curve.control_names:
        return None
    steps, rates = curve.control("lr")
    start = {name: trial.config[name] for name in search.space.live if name in trial.config}
    planned = (search.schedule or Linear()).plan(curve, Setup(start, search.steps, trial.seed))
    since = steps[-2] if len(steps) > 1 else 0
    probes = np.floor(midpoints(since, steps[-1], _PROBES))
    if np.isclose(np.mean(planned(probes).get("lr", np.nan)), rates[-1], rtol=_TOLERANCE, atol=0):
        return planned
    for sibling in siblings:
        if "lr" in sibling.control_names and (borrowed := _borrowed(sibling, steps[-1], rates[-1])):
            return borrowed
    return None


def _borrowed(sibling: Curve, step: float, rate: float) -> Plan | None:
    steps, rates = sibling.control("lr")
    theirs = np.interp(step, steps, rates)
    if not (np.isfinite(rates).all() and rates.min() >= 0 and theirs > 0 and 0 <= rate < np.inf):
        return None

    def plan(updates: Floats) -> dict[str, Floats]:
        return {"lr": rate / theirs * rates[np.searchsorted(steps[:-1], updates, "right")]}

    return plan

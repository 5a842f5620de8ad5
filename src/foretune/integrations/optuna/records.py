"""Optuna's trials as foretune's records."""

import math
from collections.abc import Sequence

from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from foretune.integrations.optuna.spaces import config_of
from foretune.records.curve import Curve
from foretune.records.trial import Objective, State, Trial
from foretune.study.settings import UNNAMED

VERDICT = "foretune:1"  # a system attribute of the trials that our pruner ends, with its format's version

_STATES = {
    TrialState.COMPLETE: (State.COMPLETE, None),
    TrialState.PRUNED: (State.STOPPED, "it was pruned in Optuna"),
    TrialState.FAIL: (State.FAILED, "it failed in Optuna"),
    TrialState.RUNNING: (State.RUNNING, None),
}


def objectives_of(study: Study, names: Sequence[str] | None = None) -> tuple[Objective, ...]:
    directions = study.directions
    names = names or (
        [UNNAMED] if len(directions) == 1 else [f"{UNNAMED}_{n}" for n in range(len(directions))]
    )
    return tuple(
        Objective(name, direction is StudyDirection.MAXIMIZE)
        for name, direction in zip(names, directions, strict=True)
    )


def curve_of(trial: FrozenTrial, metric: str, shift: int = 0, horizon: int | None = None) -> Curve:
    """Optuna takes reports in any order."""
    steps = sorted(trial.intermediate_values)
    metrics = {metric: [trial.intermediate_values[step] for step in steps]} if steps else {}
    return Curve([step + shift for step in steps], metrics, horizon=horizon)


def record_of(trial: FrozenTrial, curve: Curve) -> Trial:
    """A trial whose result is not finite has diverged, whatever Optuna calls it."""
    (state, reason), values = _STATES[trial.state], tuple(trial.values or ())
    outcome = values or ([] if trial.last_step is None else [trial.intermediate_values[trial.last_step]])
    if state is not State.RUNNING and not all(map(math.isfinite, outcome)):
        state, reason = State.DIVERGED, "its result in Optuna was not finite"
    verdict = trial.system_attrs.get(VERDICT, {}) if trial.state is TrialState.PRUNED else {}
    return Trial(
        trial.number,
        state,
        config_of(trial.params),
        curve,
        seed=0,
        values=values,
        violation=float(sum(max(excess, 0) for excess in trial.constraints.values())),
        seconds=None if trial.duration is None else trial.duration.total_seconds(),
        reason=verdict.get("reason", reason),
        forecast=verdict.get("forecast"),
        forecast_spread=verdict.get("spread"),
    )

"""Records trials from elsewhere. Each starts and ends in one transaction, so none is ever left running."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.records.trial import Objective, State, Trial
from foretune.space import Space, pack, unpack
from foretune.store.ledger import Event
from foretune.study.attempt import Attempt
from foretune.study.dispatch import Dispatcher
from foretune.study.outcome import read_result


def add(dispatcher: Dispatcher, config: Mapping[str, Any], value: Any, curve: Curve | None) -> Trial:
    """A result that the study judges as it would one of its own runs."""
    search = dispatcher.search
    config, returned = search.space.check(config), read_result(value, search.objectives)
    curve = Curve() if curve is None else curve
    if not isinstance(curve, Curve):
        raise UsageError(f"curve= takes a Curve, as ft.read_log returns, not a {type(curve).__name__}")
    with dispatcher.book.writing(sync=True) as events:
        start = dispatcher.start_event(config, "imported")
        end = Attempt(dispatcher, start["trial"], Curve()).judge_import(curve, returned)
        events.extend([start, *_points(start, curve), end])
    return dispatcher.ledger.trials[start["trial"]]


def add_all(dispatcher: Dispatcher, given: Iterable[Trial]) -> list[Trial]:
    """Ended trials with the states that they have, all or none."""
    search = dispatcher.search
    trials = [_checked(trial, search.space, search.objectives) for trial in given]
    with dispatcher.book.writing(sync=True) as events:
        first = len(dispatcher.ledger.trials)
        for number, trial in enumerate(trials, first):
            start = dispatcher.start_event(trial.config, "imported", trial.seed, trial.tags)
            start["trial"] = number
            end = {
                "kind": "end",
                "trial": number,
                "state": State(trial.state).value,
                "step": trial.curve.last_step,
                "values": [float(value) for value in trial.values],
                "violation": trial.violation,
                "seconds": trial.seconds,
                "reason": trial.reason,
            }
            events.extend([start, *_points(start, trial.curve), end])
    return dispatcher.ledger.trials[first : first + len(trials)]


def _checked(trial: Trial, space: Space, objectives: Sequence[Objective]) -> Trial:
    """The trial, once it is known to fit. One that failed early may lack parameters."""
    if trial.state in (State.RUNNING, State.PAUSED):
        raise UsageError(f"trial {trial.number} is {trial.state}; only a trial that has ended can be added")
    is_result = len(trial.values) == len(objectives) and all(map(math.isfinite, trial.values))
    if not is_result and (trial.state == State.COMPLETE or len(trial.values) not in (0, len(objectives))):
        raise UsageError(
            f"trial {trial.number} has the values {trial.values}; give one for each of the study's "
            f"{len(objectives)} objectives, and finite ones if it is complete"
        )
    space.check(trial.config, partial=True)
    return dataclasses.replace(
        trial, config=unpack(pack(dict(trial.config))), tags=unpack(pack(dict(trial.tags)))
    )


def _points(start: Event, curve: Curve) -> list[Event]:
    points = {
        "kind": "points",
        "trial": start["trial"],
        "owner": start["owner"],
        "row": 0,
        "steps": curve.steps.tolist(),
        "metrics": {name: cells.tolist() for name, cells in curve.metrics.items()},
        "controls": {name: cells.tolist() for name, cells in curve.controls.items()},
    }
    return [points] if len(curve) else []

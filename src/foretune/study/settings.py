"""What a study is about, and which changes to that are allowed when it is reopened."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from foretune.errors import UsageError
from foretune.records.numbers import as_number, whole
from foretune.records.protocols import Schedule
from foretune.records.trial import Objective
from foretune.space import Space
from foretune.store.ledger import Event, Ledger

Names = str | Sequence[str] | bool | None
Limits = Mapping[str, tuple[float | None, float | None]]

UNNAMED = "value"


def read_objectives(minimize: Names, maximize: Names) -> tuple[Objective, ...]:
    """The minimised ones first. `True` stands for the number that the function returns."""
    objectives: list[Objective] = []
    for argument, given in (("minimize", minimize), ("maximize", maximize)):
        names = [] if given is None or given is False else [UNNAMED] if given is True else given
        for name in names if isinstance(names, list | tuple) else [names]:
            if not isinstance(name, str) or not name:
                raise UsageError(f"{argument}= takes a metric's name, or a list of names, not {given!r}")
            if any(name == objective.name for objective in objectives):
                raise UsageError(f"the objective {name!r} is named twice; minimise it or maximise it, once")
            objectives.append(Objective(name, argument == "maximize"))
    return tuple(objectives)


def read_limits(limits: Limits) -> dict[str, list[float]]:
    example = "as in limits={'latency': (None, 20)}"
    if not isinstance(limits, Mapping):
        raise UsageError(f"limits= takes a range for each metric, {example}, not {limits!r}")
    ranges = {}
    for name, ends in limits.items():
        low, high = ends if isinstance(ends, list | tuple) and len(ends) == 2 else (math.nan, math.nan)
        low, high = (
            (-math.inf if low is None else as_number(low)),
            (math.inf if high is None else as_number(high)),
        )
        if not isinstance(name, str) or low is None or high is None or not low <= high:
            raise UsageError(f"the limit on {name!r} must be (lowest, highest), {example}, not {ends!r}")
        ranges[name] = [low, high]
    return ranges


def is_near(step: float, steps: float) -> bool:
    """Whether a run that ended at `step` was `steps` long, give or take a last report or a partial epoch."""
    return abs(step - steps) <= max(1, 0.2 * steps)


def in_words(objectives: Sequence[Objective]) -> str:
    return " and ".join(f"{'maximize' if one.maximize else 'minimize'} {one.name!r}" for one in objectives)


def checked_schedule(schedule: Schedule | None) -> Schedule | None:
    if schedule is not None and (isinstance(schedule, type) or not hasattr(schedule, "plan")):
        raise UsageError(f"schedule= takes a schedule, such as ft.schedules.Cosine(), not {schedule!r}")
    return schedule


@dataclass(frozen=True)
class Wanted:
    """The settings that were given to `Study`, checked."""

    space: Space | None
    objectives: tuple[Objective, ...]
    limits: dict[str, list[float]] | None
    steps: int | None
    seed: int | None
    extend: bool

    @classmethod
    def read(
        cls,
        space: Space | None,
        minimize: Names,
        maximize: Names,
        limits: Limits | None,
        steps: Any,
        seed: Any,
        extend: bool,
    ) -> "Wanted":
        return cls(
            space,
            read_objectives(minimize, maximize),
            None if limits is None else read_limits(limits),
            None if steps is None else whole("steps", steps, 1),
            None if seed is None else whole("seed", seed, 0),
            extend,
        )


def reconcile(ledger: Ledger, wanted: Wanted) -> Event:
    """The settings that hold from now on. What is not given is kept from before."""
    space, objectives, limits, steps = wanted.space, wanted.objectives, wanted.limits, wanted.steps
    stored = ledger.settings or {
        "kind": "settings",
        "token": os.urandom(6).hex(),
        "objectives": [[one.name, one.maximize] for one in objectives or [Objective(UNNAMED)]],
        "limits": limits or {},
        "steps": steps,
        "seed": int.from_bytes(os.urandom(4)) >> 1,
    }
    if ledger.settings:
        way_out = "pass the same, or start another study with name= or store="
        if space is not None and not objectives and [one.maximize for one in ledger.objectives] != [False]:
            objectives = (Objective(UNNAMED),)  # naming nothing means minimising
        if objectives and objectives != ledger.objectives:
            raise UsageError(
                f"the stored study is set to {in_words(ledger.objectives)}, not to {in_words(objectives)}; "
                f"{way_out}"
            )
        if limits is not None and limits != stored["limits"]:
            raise UsageError(f"the stored study has limits={stored['limits']}, not {limits}; {way_out}")
        if steps is not None and steps != stored["steps"]:
            _check_new_steps(ledger, steps, wanted.extend)
    given = {"space": None if space is None else space.to_json(), "steps": steps, "seed": wanted.seed}
    return stored | {name: value for name, value in given.items() if value is not None}


def _check_new_steps(ledger: Ledger, steps: int, extend: bool) -> None:
    before = ledger.settings["steps"]
    if ledger.longest and is_near(ledger.longest, steps) and not (before and is_near(ledger.longest, before)):
        return  # the runs were of this length all along
    if extend and steps > (before or 0):
        return
    longer = (
        "pass extend=True to make its runs longer" if steps > (before or 0) else "runs cannot be shortened"
    )
    raise UsageError(
        f"the stored study has steps={before}, not {steps}; "
        f"{longer}, or start another study with name= or store="
    )

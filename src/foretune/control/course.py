"""The plan that a run follows: its schedule's, or the base schedule's once that has failed."""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from foretune import schedules
from foretune.errors import OutOfRangeError, UsageError
from foretune.messages import log
from foretune.records.curve import Curve, Floats
from foretune.records.intervals import midpoints
from foretune.records.protocols import Plan, Schedule, Setup

_GRID = 4096  # the most updates at which a plan is evaluated to find its mean or its last rate


class Follower(Protocol):
    @property
    def curve(self) -> Curve: ...

    @property
    def setup(self) -> Setup: ...

    def note_failure(self, cause: str) -> str:
        """Record why the schedule is left out from here on, and return the words."""


class Course:
    """Where a method takes `refuse`, little is lost yet, and a schedule that does not fit the run raises."""

    __slots__ = ("_source", "errors", "plan", "schedule")

    def __init__(self, schedule: Schedule | None) -> None:
        self.schedule = schedule
        self.errors: list[str] = []
        self.plan: Plan | None = None
        self._source: Plan | None = None  # as the schedule gave it

    @property
    def active(self) -> Schedule | None:
        """The schedule, unless it has failed."""
        return None if self.errors else self.schedule

    def shape(self, steps: float | None) -> Schedule | None:
        """What a user's own scheduler replaces: the default shape, or the one that a policy acts around."""
        if self.active is not None:
            return getattr(self.active, "base", None)
        default = schedules.Linear() if steps else schedules.Constant()
        return getattr(self.schedule, "base", default) or schedules.Constant()

    def renew(self, run: Follower, refuse: bool = False) -> Plan:
        setup = run.setup
        try:
            schedule = self.shape(setup.steps) if self.active is None else self.active
            plan = schedule.plan(run.curve, setup)  # type: ignore[union-attr]
        except Exception as error:
            self.fall_back(run, error, refuse)
            return self.renew(run)
        if self.plan is None or plan is not self._source:
            self._source, self.plan = plan, _held_past(plan, int(setup.steps)) if setup.steps else plan
        return self.plan

    def controls(self, run: Follower, updates: Floats, refuse: bool) -> dict[str, Floats]:
        plan = self.plan or self.renew(run, refuse)
        try:
            planned = dict(plan(updates))
            if self.active is not None and not all(np.isfinite(each).all() for each in planned.values()):
                raise OutOfRangeError("the schedule must keep its controls finite")
        except Exception as error:
            self.fall_back(run, error, refuse)
            return dict(self.renew(run)(updates))
        return planned

    def means(self, run: Follower, start: float, end: float) -> dict[str, float]:
        updates = np.floor(midpoints(start, end, min(math.ceil(end - start), _GRID)))
        return {name: float(values.mean()) for name, values in self.controls(run, updates, False).items()}

    def fall_back(self, run: Follower, error: Exception, refuse: bool) -> None:
        """Training is worth more than its schedule: leave the schedule out from here on, and say so."""
        is_policys_fault = isinstance(error, OutOfRangeError) and hasattr(self.schedule, "base")
        if self.active is None or (refuse and isinstance(error, UsageError) and not is_policys_fault):
            raise error
        self.plan = None
        self.errors.append(run.note_failure(" ".join(f"{type(error).__name__}: {error}".split())[:500]))
        log.error(self.errors[-1], exc_info=error)

    def __reduce__(self) -> tuple[object, ...]:
        return Course, (self.schedule,), (None, {"errors": self.errors})  # a plan is a closure


def _held_past(plan: Plan, steps: int) -> Plan:
    """Past `steps`, the last controls hold, with the last rate that was not zero."""

    def controls(updates: Floats) -> Mapping[str, Floats]:
        values = plan(np.minimum(updates, steps - 1))
        if "lr" not in values or not (frozen := (updates >= steps) & (values["lr"] == 0)).any():
            return values
        coarse, fine = np.linspace(0, steps - 1, _GRID).round(), np.arange(max(steps - _GRID, 0), steps)
        rates = plan(np.union1d(coarse, fine))["lr"]
        return {**values, "lr": np.where(frozen, rates[rates > 0][-1] if rates.any() else 0.0, values["lr"])}

    return controls

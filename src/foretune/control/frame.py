"""A training job as a policy sees it: the controls, the metrics, and the intervals between decisions."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foretune.control.actions import limits_of
from foretune.errors import UsageError
from foretune.records.curve import Curve, Floats
from foretune.records.intervals import midpoints
from foretune.records.protocols import Plan, Setup
from foretune.records.trial import Objective
from foretune.schedules import WSD, Constant, Linear
from foretune.space.levels import Control


@dataclass(frozen=True)
class OwnShape:
    """The shape that a training function gave its rate, as recorded: a share of the peak up to each end."""

    ends: Sequence[float]  # as shares of the run, so the shape stretches to other lengths
    shares: Sequence[float]
    steps: int

    def ends_at(self, steps: float) -> Floats:
        return np.round(np.asarray(self.ends) * steps)

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        steps, rates = setup.steps or self.steps, setup.start["lr"] * np.asarray(self.shares)
        cuts = self.ends_at(steps)[:-1]
        return lambda updates: {"lr": rates[np.searchsorted(cuts, np.minimum(updates, steps - 1), "right")]}


@dataclass(frozen=True)
class Frame:
    controls: Sequence[Control]
    start: Mapping[str, float]
    metrics: Sequence[str]
    objective: Objective
    steps: int
    ends: Sequence[float]  # the step at which each interval ends
    typical: Sequence[Sequence[float]]  # (intervals, metrics) of a good run; it stands in for missing reports
    rate_shares: Sequence[float]  # each interval's mean rate over the peak, as a run recorded it
    static: Sequence[float] = ()  # the other parameters, as the forecaster reads them
    decays: bool = True  # whether the rate is a multiple of warm-up and linear decay
    own_shape: OwnShape | None = None  # what the rate is a multiple of instead, under a user's scheduler
    warmup: float = 0.05  # as a share of the run
    hold: float = 0.0  # the share of the rest for which the rate stays at its peak, before the decay

    @property
    def names(self) -> list[str]:
        return [control.name for control in self.controls]

    @cached_property
    def limits(self) -> Floats:
        return limits_of(self.controls)

    @cached_property
    def first_levels(self) -> Floats:
        return np.array([control.level(self.start[control.name]) for control in self.controls])

    def values(self, levels: Floats) -> Floats:
        """(..., controls): the value of each control at its level, before any warm-up and decay."""
        return np.stack([control.value(levels[..., c]) for c, control in enumerate(self.controls)], -1)

    @property
    def base(self) -> OwnShape | Linear | WSD | None:
        if self.own_shape or not self.decays:
            return self.own_shape
        return WSD(warmup=self.warmup, decay=self._decay) if self.hold else Linear(warmup=self.warmup)

    @property
    def _decay(self) -> float:
        return (1 - self.warmup) * (1 - self.hold)

    def rate_shape(self, updates: Floats, steps: float) -> Floats:
        return (self.base or Constant()).plan(Curve(), Setup({"lr": 1.0}, steps))(updates)["lr"]

    def corners(self, steps: float) -> Floats:
        """The steps at which a control may jump or bend."""
        bends = self.own_shape.ends_at(steps) if self.own_shape else self._bends(steps)
        return np.floor([0, *self.ends_at(steps), steps, *bends])

    def _bends(self, steps: float) -> Floats:
        return steps * np.array([self.warmup, 1 - self._decay if self.hold else self.warmup])

    def mean_shape(self, ends: Floats) -> Floats:
        """The mean of the rate's shape up to each of `ends`, from the one before."""
        updates = np.floor(midpoints(np.append(0, ends[:-1]), ends, 1024))
        return self.rate_shape(updates.ravel(), self.steps).reshape(len(ends), -1).mean(1)

    @cached_property
    def shares(self) -> Floats:
        """(intervals, controls): the mean share of its value at which each control is applied."""
        return np.where(np.array(self.names) == "lr", np.array(self.rate_shares)[:, None], 1.0)

    def levels_applied(self, applied: Floats) -> Floats:
        """The levels behind recorded controls (..., intervals, controls)."""
        values = applied / self.shares
        return np.stack([control.level(values[..., c]) for c, control in enumerate(self.controls)], -1)

    def ends_at(self, steps: float) -> Floats:
        """The ends of the intervals in a run of another length."""
        return np.round(np.asarray(self.ends) * (steps / self.steps))

    def interval_of(self, updates: Floats, steps: float) -> NDArray[np.intp]:
        return np.searchsorted(self.ends_at(steps)[:-1], updates, side="right")

    def observe(self, curve: Curve, steps: float) -> Floats:
        """(intervals, metrics) at the end of each interval, each row from the reports up to that step alone.

        Where no report falls on the end, the latest one is carried there along the typical curve. So a run
        may report at any rhythm, and a decision never changes after its interval has begun.
        """
        ends, typical = self.ends_at(steps), np.array(self.typical, dtype=np.float64)
        observed = typical.copy()
        for column, name in enumerate(self.metrics):
            if name in curve.metric_names:
                at, values = curve.series(name)
                latest = np.searchsorted(at, ends, side="right") - 1
                carried = values[latest] + (
                    typical[:, column] - np.interp(at[latest], ends, typical[:, column])
                )
                known = (latest >= 0) & ((at[latest] >= ends[0]) | ~np.isfinite(carried))
                observed[known, column] = carried[known]
        observed[np.logical_or.accumulate(~np.isfinite(observed).all(1))] = np.nan
        return observed

    def check_reports(self, curve: Curve, steps: float) -> None:
        """Refuse a run with other metrics. One that is only reported less often gets two intervals' grace."""
        missing = [name for name in self.metrics if name not in curve.metric_names]
        overdue = len(curve) > 1 and curve.last_step > self.ends_at(steps)[:2][-1]
        if missing and curve.metric_names and (overdue or len(missing) == len(self.metrics)):
            raise UsageError(
                f"this policy reads the metrics {list(self.metrics)}, but the run has reported "
                f"{curve.metric_names}: report {missing} too, from the first report on, or learn a new policy"
            )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Frame":
        parts = {
            "controls": [Control(**control) for control in stored["controls"]],
            "objective": Objective(**stored["objective"]),
            "own_shape": OwnShape(**shape) if (shape := stored.get("own_shape")) else None,
        }
        return cls(**{**stored, **parts})

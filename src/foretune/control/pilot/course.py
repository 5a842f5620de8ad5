"""One run's course: what the pilot has seen and decided. It knows nothing of PyTorch's optimisers."""

import math
from dataclasses import astuple, dataclass, replace
from typing import Any, Literal

import numpy as np

from foretune.control.pilot import moments
from foretune.control.pilot.features import History, Traits, features
from foretune.control.pilot.forecaster import RateForecaster
from foretune.control.pilot.moments import Samples
from foretune.control.pilot.planner import FIRST_LEVEL, Planner
from foretune.control.pilot.reports import Reading
from foretune.records.curve import Floats

Action = Literal["start", "raise", "cut", "hold", "fall back"]
_STRANGE = 0.1  # the share of the inputs outside their known ranges from which no forecast is trusted
_ALARM_CUT = 0.5  # decades
_UPDATE = moments.NAMES.index("uu")


@dataclass(frozen=True, slots=True)
class Adjustment:
    """From `step` on, the peak rate is `factor` times the one that the user gave."""

    step: int
    action: Action
    factor: float
    reason: str


class Course:
    """With `advise`, the level stays at zero, and each decision holds the level that it would head for."""

    def __init__(
        self, forecaster: RateForecaster, planner: Planner, limits: tuple[float, float], advise: bool
    ) -> None:
        self._forecaster, self._planner, self._advise = forecaster, planner, advise
        self.limits = limits
        self.level = 0.0
        self.best: float | None = None  # the level that the latest forecast found best
        self.decisions: list[Adjustment] = []
        self.has_ended = False  # whether it has stopped looking, for good
        self._goal = 0.0  # of the last forecast that was trusted
        self._own_shape = False
        self._ticks: list[tuple[int, float, float]] = []  # step, shape, level
        self._moments: list[Samples] = []
        self._memory = forecaster.blank_memory()

    def start(self) -> None:
        if self._advise:
            self._decide(0, 0.0, "advice only: your rates are left as they are", "start")
        else:
            level = max(FIRST_LEVEL, self.limits[0])
            self._decide(0, level, "a low start, until the first updates show what the rate does", "start")

    def end(self, step: int, reason: str, level: float | None = None) -> None:
        """Leave the rest of the run to the base schedule."""
        self.has_ended, self.best = True, None
        self._decide(step, self.level if level is None else level, reason, "fall back")

    def hold(self, step: int, reason: str) -> None:
        self._decide(step, self.level, reason, "hold")

    def alarm(self, step: int, trouble: str) -> None:
        """Cut at once, and never come back up to the peak that did the harm."""
        level = max(self.level - _ALARM_CUT, self.limits[0])
        self.limits = self.limits[0], max(min(self.level - _ALARM_CUT / 2, self.limits[1]), level)
        self._goal = min(self._goal, level)
        self._decide(step, level, trouble)

    def tick(
        self, step: int, traits: Traits, measured: Samples, shape: float, own_shape: bool, reading: Reading
    ) -> None:
        if not np.isfinite(measured).all():
            self.alarm(step, "the weights or their gradients are not finite")
            self.end(step, "nothing more can be read from the optimiser")
            return
        self._own_shape |= own_shape
        self._ticks.append((step, shape, self.level))
        self._moments.append(measured)
        seen = np.array(self._moments)
        moving = seen[..., _UPDATE].any(0)  # a model may hold matrices that its loss never uses
        if not moving.any():
            self._fall_back(step, "the weights do not move")
            return
        ticks, shapes, levels = np.array(self._ticks).T
        history = History(
            ticks, shapes, self._own_shape, levels, seen[:, moving], reading.held_out, reading.training,
            np.array(reading.aim),
        )  # fmt: skip
        inputs = features(replace(traits, sizes=traits.sizes[moving]), history)
        self._memory, outlook = self._forecaster.step(self._memory, inputs)
        if reading.strange or outlook.strangeness > _STRANGE:
            self._fall_back(step, reading.strange or "the run is unlike those that the pilot learned from")
            return
        choice = self._planner.choose(outlook, self.level, step / traits.steps, self.limits)
        self._goal, self.best = choice.goal, choice.best
        reason = "; ".join([choice.reason, *reading.remarks])
        self._decide(step, choice.goal if self._advise else choice.level, reason)

    def state(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        """Plain data, and arrays."""
        plain = {name: getattr(self, name) for name in _PLAIN}
        plain["decisions"] = [astuple(decision) for decision in self.decisions]
        return plain, {"moments": np.array(self._moments), "memory": self._memory}

    def restore(self, plain: dict[str, Any], arrays: dict[str, Any]) -> None:
        for name in _PLAIN:
            setattr(self, name, plain[name])
        self.decisions = [Adjustment(*decision) for decision in plain["decisions"]]
        self._moments, self._memory = list(arrays["moments"]), arrays["memory"]

    def _fall_back(self, step: int, reason: str) -> None:
        goal = min(self._goal, self.limits[1])
        peak = "the last peak that was trusted" if goal else "your peak"
        level = self._planner.towards(goal, self.level)
        self._decide(step, level, f"{reason}: the base schedule goes on at {peak}", "fall back")

    def _decide(self, step: int, level: float, reason: str, action: Action | None = None) -> None:
        if action is None:
            action = "hold" if math.isclose(level, self.level) else "raise" if level > self.level else "cut"
        self.decisions.append(Adjustment(step, action, 10**level, reason))
        if not self._advise:
            self.level = level


_PLAIN = ("limits", "level", "best", "has_ended", "_goal", "_own_shape", "_ticks")

"""What the pilot has seen and decided in one run. It knows nothing of PyTorch's optimisers."""

from dataclasses import astuple, dataclass, replace
from typing import Any, Literal

import numpy as np

from foretune.control.pilot import moments
from foretune.control.pilot.features import History, Traits, features
from foretune.control.pilot.forecaster import RateForecaster
from foretune.control.pilot.moments import Samples
from foretune.control.pilot.planner import Heading, Planner, confirmed
from foretune.control.pilot.reports import Reading
from foretune.records.curve import Floats

Action = Literal["start", "raise", "cut", "hold", "fall back"]
_STRANGE = 0.1  # the share of the inputs outside their known ranges from which no forecast is trusted
_UNKNOWN = "the run is unlike those that the pilot learned from"
_ALARM_CUT = 0.5  # decades
_UPDATE = moments.NAMES.index("uu")


@dataclass(frozen=True, slots=True)
class Adjustment:
    """From `step` on, the peak rate is `factor` times the one that the user gave."""

    step: int
    action: Action
    factor: float
    reason: str


class Navigator:
    """With `advise`, the level stays at zero, and each decision holds the goal that it would head for."""

    def __init__(
        self, forecaster: RateForecaster, planner: Planner, limits: tuple[float, float], advise: bool
    ) -> None:
        self._forecaster, self._planner, self._advise = forecaster, planner, advise
        self.heading = Heading(*limits)
        self.decisions: list[Adjustment] = []
        self.has_ended = False  # whether it has stopped looking, for good
        self._own_shape = False
        self._ticks: list[tuple[int, float, float]] = []  # step, shape, level
        self._moments: list[Samples] = []
        self._memory = forecaster.blank_memory()

    def start(self) -> None:
        if self._advise:
            self._decide(0, self.heading, "advice only: your rates are left as they are", "start")
        else:
            first = Heading.first(self.heading.floor, self.heading.ceiling)
            self._decide(0, first, "a low start, until the first updates show what the rate does", "start")

    def end(self, step: int, reason: str, level: float = 0.0) -> None:
        """Leave the rest of the run to the base schedule."""
        self.has_ended = True
        self._decide(step, replace(self.heading, level=level, goal=level, best=None), reason, "fall back")

    def hold(self, step: int, reason: str) -> None:
        self._decide(step, self.heading, reason, "hold")

    def alarm(self, step: int, trouble: str) -> None:
        """Cut at once, and never come back up to the peak that did the harm."""
        self._decide(step, self.heading.cut(_ALARM_CUT, regained=_ALARM_CUT / 2), trouble)

    def tick(
        self, step: int, traits: Traits, measured: Samples, shape: float, own_shape: bool, reading: Reading
    ) -> None:
        if not np.isfinite(measured).all():
            reason = (
                "the weights or their gradients are not finite: the base schedule goes on at a lower peak"
            )
            self.end(step, reason, self.heading.cut(_ALARM_CUT).level)
            return
        self._own_shape |= own_shape
        self._ticks.append((step, shape, self.heading.level))
        self._moments.append(measured)
        seen = np.array(self._moments)
        moving = seen[..., _UPDATE].any(0)  # a model may hold matrices that its loss never uses
        if not moving.any():
            self._fall_back(step, "the weights do not move")
            return
        ticks, shapes, levels = np.array(self._ticks).T
        reported = reading.held_out, reading.training, np.array(reading.aim)
        history = History(ticks, shapes, self._own_shape, levels, seen[:, moving], *reported)
        inputs = features(replace(traits, sizes=traits.sizes[moving]), history)
        self._memory, outlook = self._forecaster.step(self._memory, inputs)
        outlook = confirmed(outlook, reading.held_out, ticks[:-1].max(initial=0) / traits.steps)
        strange = reading.strange or (outlook.strangeness > _STRANGE and _UNKNOWN)
        if strange and outlook.spent <= self._planner.spent:
            self._fall_back(step, strange)
            return
        heading, reason = self._planner.choose(outlook, self.heading, step / traits.steps, self._own_shape)
        self._decide(step, heading, "; ".join([reason, *reading.remarks]))

    def state(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        """Plain data, and arrays."""
        plain = {
            "heading": vars(self.heading),
            "decisions": [astuple(decision) for decision in self.decisions],
            "has_ended": self.has_ended,
            "own_shape": self._own_shape,
            "ticks": self._ticks,
        }
        return plain, {"moments": np.array(self._moments), "memory": self._memory}

    def restore(self, plain: dict[str, Any], arrays: dict[str, Any]) -> None:
        self.heading = Heading(**plain["heading"])
        self.decisions = [Adjustment(*decision) for decision in plain["decisions"]]
        self.has_ended, self._own_shape, self._ticks = plain["has_ended"], plain["own_shape"], plain["ticks"]
        self._moments = list(arrays["moments"])
        if arrays["memory"].shape == self._memory.shape:  # another forecaster starts afresh
            self._memory = arrays["memory"]

    def _fall_back(self, step: int, reason: str) -> None:
        peak = "the last peak that was trusted" if self.heading.goal else "your peak"
        heading = self._planner.towards(self.heading, self.heading.goal, self._planner.rise)
        self._decide(step, heading, f"{reason}: the base schedule goes on at {peak}", "fall back")

    def _decide(self, step: int, heading: Heading, reason: str, action: Action | None = None) -> None:
        before, level = self.heading.level, heading.level
        if self._advise:
            level = min(max(heading.goal, heading.floor), heading.ceiling)
            heading = replace(heading, level=0.0)
        action = action or ("hold" if level == before else "raise" if level > before else "cut")
        self.decisions.append(Adjustment(step, action, 10**level, reason))
        self.heading = heading

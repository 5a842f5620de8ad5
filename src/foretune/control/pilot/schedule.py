"""`ft.Pilot`: the shipped policy as a `Schedule`, with the settings that a user may choose."""

import math
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar

from foretune import schedules
from foretune.control.binding import nominal_rate
from foretune.control.pilot.flight import Flight
from foretune.control.pilot.forecaster import RateForecaster
from foretune.control.pilot.planner import Planner
from foretune.control.pilot.probe import Probe
from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.records.protocols import Plan, Setup
from foretune.records.trial import Objective

Range = tuple[float, float]

BOUNDS = 1 / 300, 30.0
LARGE_MODEL, LARGE_MODEL_BOUNDS = 2_000_000, (1 / 30, 3.0)  # weights, about 20 times the most that it saw


@dataclass(frozen=True, kw_only=True)
class Pilot:
    """Corrects a bound run's peak rate, within `bounds` times the configured one and the space's range.

    It aims at `minimize` or `maximize`, else at a validation loss, else at a training loss. With `advise`, it
    only records what it would do. A run that is not bound gets warm-up and linear decay.
    """

    minimize: str | None = None
    maximize: str | None = None
    bounds: tuple[float, float] | None = None
    advise: bool = False
    forecaster: RateForecaster | None = field(default=None, repr=False)  # in place of the shipped one
    planner: Planner = field(default=Planner(), repr=False)
    base: ClassVar[schedules.Linear] = schedules.Linear()

    def __post_init__(self) -> None:
        names = [name for name in (self.minimize, self.maximize) if name is not None]
        if len(names) > 1 or not all(isinstance(name, str) and name for name in names):
            raise UsageError("steering aims at one metric: give its name as either minimize= or maximize=")
        bounds: Any = self.bounds  # as the user gave it
        match bounds:
            case None:
                pass
            case [Real() as least, Real() as most] if 0 < float(least) <= 1 <= float(most) < math.inf:
                pass
            case _:
                raise UsageError(
                    f"bounds are factors on your rate, around 1, as in (0.1, 3), not {self.bounds!r}"
                )

    @property
    def objective(self) -> Objective | None:
        name = self.minimize or self.maximize
        return Objective(name, self.maximize is not None) if name else None

    def aimed_at(self, objective: Objective | None) -> "Pilot":
        if objective is None:
            return self
        name, maximize = objective.name, objective.maximize
        return replace(self, minimize=None if maximize else name, maximize=name if maximize else None)

    def limits(self, probe: Probe | None, peak: float, allowed: Range | None) -> Range:
        """The bounds for this model, in decades from `peak`, within the rates that a space has `allowed`."""
        least, most = self.bounds or (LARGE_MODEL_BOUNDS if probe and probe.weights > LARGE_MODEL else BOUNDS)
        if allowed:
            least, most = min(max(least, allowed[0] / peak), 1), max(min(most, allowed[1] / peak), 1)
        return math.log10(least), math.log10(most)

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        return self.base.plan(curve, setup)

    def engage(self, run: Any) -> "Flight | Pilot":
        """The schedule of this run alone. `Run.bind` asks for it."""
        if not run.steps:
            raise UsageError("the pilot needs the length of the run: pass steps=")
        if not self.advise and "lr" not in run.controls:
            raise UsageError("the pilot has no rate to set: make 'lr' live, as in ft.Float(..., live=True)")
        peak = run.config.get("lr") or nominal_rate(run.binding.optimizer, None, None)[0]
        return Flight(self, run, float(peak)) if peak else self

"""The four roles. None of them sees the store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from foretune.records.curve import Curve, Floats

if TYPE_CHECKING:
    from foretune.records.trial import Config, Search, Trial

Plan = Callable[[Floats], Mapping[str, Floats]]
"""Absolute controls for an array of updates. Update k takes a run from step k to step k + 1."""


@dataclass(frozen=True, slots=True)
class Setup:
    """What a schedule knows of a run besides its curve."""

    start: Mapping[str, float]  # the configured value of each live parameter
    steps: float | None = None
    seed: int = 0


@dataclass(frozen=True, slots=True)
class Paths:
    """Sampled continuations of one metric. A path is NaN from the point where it diverges."""

    steps: Floats  # (points,), ending at the horizon
    values: Floats  # (samples, points)


@runtime_checkable
class Sampler(Protocol):
    def propose(self, search: "Search") -> "Config | None":
        """The config of trial number `len(search.trials)`, or None when the space is used up."""


@runtime_checkable
class Schedule(Protocol):
    def plan(self, curve: Curve, setup: Setup) -> Plan:
        """The controls from here on. It is asked before the first update and again after each report."""


@runtime_checkable
class Stopper(Protocol):
    """It may also offer `decide(trial, search) -> Decision | None`, which is then asked in place of
    `reason_to_stop`, and `thaw(search) -> (number, reason) | None`, which names a paused trial to go on with.
    """

    def reason_to_stop(self, trial: "Trial", search: "Search") -> str | None:
        """Why a running trial should end at its latest report, or None to go on."""


@runtime_checkable
class Forecaster(Protocol):
    def sample(
        self,
        curve: Curve,
        metric: str,
        *,
        until: float,
        plan: Plan | None,
        maximize: bool,
        context: Sequence[Curve] = (),
        samples: int = 1000,
        seed: int = 0,
    ) -> Paths:
        """Continuations of `metric` up to step `until`. With no plan, the future controls are unknown."""

"""The four roles. None of them sees the store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from foretune.records.curve import Curve, Floats

if TYPE_CHECKING:
    from foretune.records.trial import Branch, Config, Search, Trial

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


class Brancher(Sampler, Protocol):
    """A sampler that also starts trials from snapshots of other trials' checkpoints."""

    def branch(self, search: "Search") -> "Branch | None":
        """The next trial as a child, or None to have `propose` start one from scratch."""

    def wants(self, trial: "Trial", step: float, search: "Search") -> bool:
        """Whether to make a snapshot of the checkpoint that the trial has just saved at `step`."""

    def donors(self, search: "Search") -> set[tuple[int, float]]:
        """The snapshots to keep, by trial and step. The others are deleted."""

    def winners(self, search: "Search") -> set[int]:
        """The ended trials that keep their last checkpoints."""


@runtime_checkable
class Schedule(Protocol):
    def plan(self, curve: Curve, setup: Setup) -> Plan:
        """The controls from here on. It is asked before the first update and again after each report."""


@runtime_checkable
class Stopper(Protocol):
    """It may also offer `decide(trial, search) -> Decision | None`, which is then asked in place of
    `reason_to_stop`, and `thaw(search) -> (number, reason) | None`, which names a paused trial to go on with.
    Before that, `revise(search) -> {number: Decision}` may renew the forecasts of paused and stopped trials.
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

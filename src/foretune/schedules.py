"""Schedules that are fixed in advance: shapes of the learning rate, and tables of any controls.

A shape takes its peak from `lr=`, else from the run's config, and its length from `steps=`, else from the
run's. Other live parameters stay at their configured values. `warmup`, `decay`, `every` and `at` count steps,
or shares of the run when they are below 1.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real

import numpy as np

from foretune.errors import UsageError
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Plan, Setup

__all__ = ["WSD", "Constant", "Cosine", "InverseSqrt", "Linear", "Step", "Table"]


def _held(setup: Setup, updates: Floats) -> dict[str, Floats]:
    return {name: np.full(len(updates), float(value)) for name, value in setup.start.items()}


@dataclass(frozen=True)
class _Shape:
    lr: float | None = None
    _: KW_ONLY
    steps: float | None = None
    warmup: float = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            for number in value if isinstance(value, Sequence) else [value]:
                if number is not None and not (isinstance(number, Real) and 0 <= float(number) < math.inf):
                    raise UsageError(f"{type(self).__name__}: {name} must be 0 or more, not {value!r}")

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        peak = setup.start.get("lr") if self.lr is None else self.lr
        if peak is None:
            return lambda updates: _held(setup, updates)
        steps = self.steps or setup.steps
        warmup = self._count(self.warmup, steps)

        def controls(updates: Floats) -> dict[str, Floats]:
            # Past the end, the last rate that was used holds: zero would freeze the run.
            k = np.minimum(np.asarray(updates, dtype=np.float64), max(steps - 1, 0) if steps else np.inf)
            rise = np.minimum((k + 1) / max(warmup, 1), 1)
            return _held(setup, updates) | {"lr": peak * rise * self._factor(k, warmup, steps)}

        return controls

    def _factor(self, k: Floats, warmup: float, steps: float | None) -> Floats:
        return np.ones_like(k)

    def _count(self, amount: float, steps: float | None) -> float:
        return amount * self._length(steps) if 0 < amount < 1 else amount

    def _length(self, steps: float | None) -> float:
        if not steps:
            raise UsageError(f"{type(self).__name__} needs the length of the run: pass steps=")
        return steps

    def _progress(self, k: Floats, start: float, steps: float | None) -> Floats:
        return np.clip((k - start) / max(self._length(steps) - start, 1e-9), 0, 1)


@dataclass(frozen=True)
class Constant(_Shape):
    """The peak rate throughout, after any warm-up."""


@dataclass(frozen=True, kw_only=True)
class Linear(_Shape):
    """Warm-up, then a straight fall to `floor` times the peak. This is the default schedule."""

    warmup: float = 0.05
    floor: float = 0

    def _factor(self, k: Floats, warmup: float, steps: float | None) -> Floats:
        return 1 - (1 - self.floor) * self._progress(k, warmup, steps)


@dataclass(frozen=True, kw_only=True)
class Cosine(_Shape):
    """Warm-up, then half a cosine down to `floor` times the peak."""

    warmup: float = 0.05
    floor: float = 0

    def _factor(self, k: Floats, warmup: float, steps: float | None) -> Floats:
        return 1 - (1 - self.floor) * np.sin(np.pi / 2 * self._progress(k, warmup, steps)) ** 2


@dataclass(frozen=True, kw_only=True)
class WSD(_Shape):
    """Warm-up, a stable rate, and a straight fall to `floor` times the peak over the last `decay`."""

    warmup: float = 0.05
    decay: float = 0.2
    floor: float = 0

    def _factor(self, k: Floats, warmup: float, steps: float | None) -> Floats:
        start = self._length(steps) - self._count(self.decay, steps)
        return 1 - (1 - self.floor) * self._progress(k, start, steps)


@dataclass(frozen=True, kw_only=True)
class InverseSqrt(_Shape):
    """Warm-up, then a fall with the inverse square root of the step."""

    warmup: float = 0.05

    def _factor(self, k: Floats, warmup: float, steps: float | None) -> Floats:
        return np.sqrt(np.minimum(max(warmup, 1) / (k + 1), 1))


@dataclass(frozen=True, kw_only=True)
class Step(_Shape):
    """Multiplies the rate by `factor` at each of `at`, or else at regular distances with `every`."""

    at: Sequence[float] = (0.5, 0.75)
    every: float | None = None
    factor: float = 0.1

    def _factor(self, k: Floats, warmup: float, steps: float | None) -> Floats:
        if self.every:
            return self.factor ** (k // self._count(self.every, steps))
        cuts = sorted(self._count(cut, steps) for cut in self.at)
        return self.factor ** np.searchsorted(cuts, k, side="right").astype(np.float64)


class Table:
    """Absolute controls at given steps, as in `Table(steps=[0, 900], lr=[0.1, 0])`.

    Values are joined by straight lines and held beyond both ends. Give a step twice for a jump.
    """

    def __init__(self, steps: Sequence[float] | Floats, **controls: Sequence[float] | Floats) -> None:
        if not controls or not len(steps):
            raise UsageError("a Table needs steps and a control, as in Table(steps=[0, 900], lr=[0.1, 0])")
        table = Curve(steps, controls=controls)
        self.steps = table.steps
        self.controls = {name: cells.filled(np.nan) for name, cells in table.controls.items()}
        for name, values in self.controls.items():
            if not np.isfinite(values).all() or (name == "lr" and values.min() < 0):
                raise UsageError(f"Table: each value of {name!r} must be finite, and a rate 0 or more")

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        return lambda updates: (
            _held(setup, updates)
            | {name: np.interp(updates, self.steps, values) for name, values in self.controls.items()}
        )

    def __repr__(self) -> str:
        return f"Table({len(self.steps)} rows to step {self.steps[-1]}, controls={list(self.controls)})"

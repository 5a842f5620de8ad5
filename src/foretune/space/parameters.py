"""The kinds of parameter. Each maps its values to [0, 1] so that a uniform draw follows its prior.

A parameter is checked when a `Space` takes it, because only there does it have a name for the error.
"""

import copy
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foretune.errors import UsageError
from foretune.space.values import pack, unpack

Units = NDArray[np.float64]

_STANDARD = NormalDist()
_TAIL = 1e-6  # a normal parameter is cut off where this much mass is left: 4.75 deviations out


def _is_number(value: Any) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    return abs(value if isinstance(value, int) else float(value)) < 1e300


def _decimal(number: float) -> Decimal:
    return Decimal(str(number))


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise UsageError(complaint)


@dataclass(frozen=True)
class Float:
    """A number from `low` to `high`, both included; with `step`, one of `low`, `low + step`, ..."""

    low: float
    high: float
    _: KW_ONLY
    log: bool = False
    step: float | None = None
    live: bool = False
    when: Mapping[str, Any] | None = None

    def validate(self) -> None:
        low, high, step = self.low, self.high, self.step
        _require(
            _is_number(low) and _is_number(high), f"its ends, {low!r} and {high!r}, must be finite numbers"
        )
        _require(low <= high, f"low ({low}) is above high ({high}); swap them")
        _require(not self.log or low > 0, f"a log range cannot start at {low}; start above zero or drop log=")
        _require(step is None or (_is_number(step) and step > 0), f"step must be above zero, not {step!r}")

    @cached_property
    def size(self) -> float:
        """How many values there are."""
        if self.step is None:
            return 1 if self.low == self.high else math.inf
        steps = (_decimal(self.high) - _decimal(self.low)) / _decimal(self.step)
        # A computed step, such as 1 / 11, can be rounded up by just enough to lose the last value.
        return int(steps + Decimal("1e-9") * (self.step != int(self.step))) + 1

    @cached_property
    def _axis(self) -> tuple[float, float]:
        """Origin and length of [0, 1]. It reaches half a step out, to give the ends a fair share."""
        low, high = float(self.low), float(self.high)
        if self.step is not None:
            high = low + (self.size - 0.5) * self.step
            low = max(low - self.step / 2, low / 2) if self.log else low - self.step / 2
        if self.log:
            low, high = math.log(low), math.log(high)
        return (low, high - low) if high > low else (low - 0.5, 1.0)

    def at(self, index: int) -> Any:
        """The value `index` steps above `low`, summed in decimal so that three steps of 0.1 are 0.3."""
        return float(min(_decimal(self.low) + index * _decimal(self.step or 0), _decimal(self.high)))

    def decode(self, unit: float) -> Any:
        origin, length = self._axis
        value = origin + length * unit
        if self.log:
            value = math.exp(value)
        if self.step is not None:
            return self.at(min(max(round((value - self.low) / self.step), 0), int(self.size) - 1))
        if value <= self.low or unit <= 0:
            return float(self.low)
        return float(self.high) if value >= self.high or unit >= 1 else value

    def encode(self, value: Any) -> float:
        """The position of `value`: outside [0, 1] if it is out of range, NaN if it has none."""
        origin, length = self._axis
        try:
            return ((math.log(value) if self.log else value) - origin) / length
        except (TypeError, ValueError):
            return math.nan

    def snap(self, units: Units) -> Units:
        """`encode(decode(unit))` for an array within [0, 1]."""
        if self.step is None:
            return units if self.size > 1 else np.full_like(units, 0.5)
        origin, length = self._axis
        values = np.exp(origin + length * units) if self.log else origin + length * units
        values = self.low + self.step * np.clip(np.rint((values - self.low) / self.step), 0, self.size - 1.0)
        return ((np.log(values) if self.log else values) - origin) / length

    def check(self, value: Any) -> Any:
        """`value` in this parameter's own type, if it is one of its values."""
        _require(_is_number(value), f"{value!r} is not a finite number")
        _require(self.low <= value <= self.high, f"{value!r} is outside [{self.low}, {self.high}]")
        if self.step is None:
            # NumPy compares a float32 in single precision, so widening it can carry it past an end.
            return float(min(max(float(value), self.low), self.high))
        index = (_decimal(value) - _decimal(self.low)) / _decimal(self.step)
        _require(abs(index - round(index)) < 1e-6, f"{value!r} is not {self.low} plus steps of {self.step}")
        return self.at(round(index))


@dataclass(frozen=True)
class Int(Float):
    """A whole number from `low` to `high`, both included."""

    low: int
    high: int
    _: KW_ONLY
    step: int = 1

    def validate(self) -> None:
        super().validate()
        whole = all(_is_number(value) and value == int(value) for value in (self.low, self.high, self.step))
        _require(whole, "its ends and step must be whole numbers; use Float for fractions")

    def at(self, index: int) -> Any:
        return int(self.low) + index * int(self.step)


@dataclass(frozen=True)
class Normal:
    """A number expected near `mean`, give or take `std`."""

    mean: float
    std: float
    _: KW_ONLY
    live: bool = False
    when: Mapping[str, Any] | None = None

    log = False
    step = None
    size = math.inf

    def validate(self) -> None:
        _require(_is_number(self.mean), f"mean must be a finite number, not {self.mean!r}")
        _require(_is_number(self.std) and self.std > 0, f"std must be above zero, not {self.std!r}")
        in_range = not self.log or abs(self.mean) + 5 * self.std < 690
        _require(in_range, "its values overflow: mean and std are those of the value's natural logarithm")

    @property
    def low(self) -> float:
        return self.decode(0.0)

    @property
    def high(self) -> float:
        return self.decode(1.0)

    def decode(self, unit: float) -> Any:
        value = float(self.mean + self.std * _STANDARD.inv_cdf(min(max(unit, _TAIL), 1 - _TAIL)))
        return math.exp(value) if self.log else value

    def encode(self, value: Any) -> float:
        try:
            return _STANDARD.cdf(((math.log(value) if self.log else value) - self.mean) / self.std)
        except (TypeError, ValueError):
            return math.nan

    def snap(self, units: Units) -> Units:
        return np.clip(units, _TAIL, 1 - _TAIL)

    def check(self, value: Any) -> Any:
        _require(_is_number(value), f"{value!r} is not a finite number")
        _require(not self.log or value > 0, f"{value!r} is not above zero")
        return float(value)


@dataclass(frozen=True)
class LogNormal(Normal):
    """A positive number whose natural logarithm is `Normal(mean, std)`."""

    log = True


@dataclass(frozen=True)
class Choice:
    """One of `options`, in no order. `True`, `1` and `1.0` are three options."""

    options: Sequence[Any]
    _: KW_ONLY
    live: bool = False
    when: Mapping[str, Any] | None = None

    def validate(self) -> None:
        listed = isinstance(self.options, Sequence | np.ndarray) and not isinstance(self.options, str)
        _require(listed, f"its options must be a list, not {self.options!r}")
        _require(self.size > 0, "it has no options; give at least one")
        _require(len(self._indices) == self.size, f"an option is listed twice in {self.options!r}")
        _require(not self.live, "a Choice cannot change during a run; drop live=")

    @cached_property
    def size(self) -> int:
        return len(self.options)

    @cached_property
    def _plain(self) -> list[Any]:
        return unpack(pack(list(self.options)))

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {repr(option): index for index, option in enumerate(self._plain)}

    def decode(self, unit: float) -> Any:
        # A copy, so that a function that edits a list it was given does not edit the space.
        return copy.deepcopy(self._plain[min(max(int(unit * self.size), 0), self.size - 1)])

    def encode(self, value: Any) -> float:
        return (self._indices.get(repr(value), math.nan) + 0.5) / self.size

    def snap(self, units: Units) -> Units:
        return (np.minimum(np.floor(units * self.size), self.size - 1) + 0.5) / self.size

    def check(self, value: Any) -> Any:
        value = unpack(pack(value))
        if repr(value) in self._indices:
            return value
        # JSON and data frames turn 1 into 1.0 and a tuple into a list.
        alike = tuple(value) if isinstance(value, list) else value
        for option in self._plain:
            if option in (value, alike) and isinstance(option, bool) == isinstance(value, bool):
                return copy.deepcopy(option)
        raise UsageError(f"{value!r} is not one of {self._plain!r}")


Parameter = Float | Normal | Choice

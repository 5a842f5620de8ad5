"""The log scale on which a live parameter is moved, within its bounds and on its grid."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foretune.errors import UsageError
from foretune.space.parameters import Float, Int, Parameter

Floats = NDArray[np.float64]

_NEAR_ONE = ("momentum", "dropout", "beta")


@dataclass(frozen=True)
class Control:
    """A live parameter as a *level*, to which a policy's action or a mutation adds the log of its factor.

    The level is log(v), or log(1 - v) for momentum and dropout. Where the range reaches zero, a thousandth of
    its width is added first, so that zero can be reached and left. The level of a parameter on a grid stays
    continuous and only its value is rounded, so small factors add up.
    """

    name: str
    low: float
    high: float
    step: float | None = None

    @classmethod
    def of(cls, name: str, parameter: Parameter) -> "Control":
        if not isinstance(parameter, Float) or not math.isfinite(parameter.high - parameter.low):
            raise UsageError(f"a policy cannot steer {name!r}: a live parameter must be a Float or an Int")
        step = parameter.step or (1 if isinstance(parameter, Int) else None)
        return cls(name, parameter.low, parameter.high, step)

    @property
    def complement(self) -> bool:
        return self.low >= 0 and self.high <= 1 and any(word in self.name for word in _NEAR_ONE)

    @property
    def _offset(self) -> float:
        least = 1 - self.high if self.complement else self.low
        return 0.0 if least > 0 else ((self.high - self.low) or 1) / 1000 - least

    @property
    def limits(self) -> Floats:
        """The lowest and the highest level."""
        return np.sort(self.level([self.low, self.high]))

    def level(self, value: ArrayLike) -> Floats:
        number = np.asarray(value, dtype=np.float64)
        return np.log(np.maximum((1 - number if self.complement else number) + self._offset, 1e-30))

    def value(self, level: ArrayLike) -> Floats:
        number = np.exp(level) - self._offset
        number = 1 - number if self.complement else number
        if self.step:
            last = math.floor((self.high - self.low) / self.step + 1e-9)
            number = self.low + self.step * np.minimum(np.round((number - self.low) / self.step), last)
        else:  # the round trip through the logarithm must not turn a bound such as 0 into 1e-20
            for bound in (self.low, self.high):
                number = np.where(np.abs(np.asarray(level) - self.level(bound)) < 1e-12, bound, number)
        return np.clip(number, self.low, self.high)

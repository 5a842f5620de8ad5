"""An outlook: the law of one run's final value, and its chance of beating others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foretune.forecasting.pretrained.scale import Scale
from foretune.records.curve import Floats

_FREEDOM = 5  # of Student's law: real runs take off late far more often than a Gaussian allows
_DECILE = 1.4758840488244815  # its 90% quantile
_LEAST_WIDTH = 1e-9


@dataclass(frozen=True, slots=True)
class Outlook:
    """Student's law with a width of its own on each side, on a scale where lower is better."""

    scale: Scale
    centre: float
    below: float
    above: float

    @classmethod
    def of(cls, scale: Scale, finals: Floats) -> "Outlook | None":
        """From sampled final values, or None if nearly all diverge. A run that may diverge may still win."""
        placed = scale.forward(finals)
        placed = placed[np.isfinite(placed)]
        if len(placed) < max(len(finals) / 10, 1):
            return None
        low, centre, high = np.quantile(placed, [0.1, 0.5, 0.9]).tolist()
        return cls(scale, centre, *(gap / _DECILE + _LEAST_WIDTH for gap in (centre - low, high - centre)))

    @classmethod
    def around(cls, scale: Scale, centre: float, width: float) -> "Outlook":
        return cls(scale, centre, width + _LEAST_WIDTH, width + _LEAST_WIDTH)

    @property
    def median(self) -> float:
        return float(self.scale.backward(np.array(self.centre)))

    @property
    def spread(self) -> float:
        """A deviation, in the metric's units."""
        low, high = self.scale.backward(np.array([self.centre - self.below, self.centre + self.above]))
        return float(abs(high - low) / 2)

    @property
    def width(self) -> float:
        return (self.below + self.above) / 2

    def surprise(self, values: Floats | float) -> Floats:
        """How many widths the values lie from the centre: below zero if better, NaN if off the scale."""
        gaps = self.scale.forward(np.asarray(values, dtype=np.float64)) - self.centre
        return gaps / np.where(gaps < 0, self.below, self.above)

    def chance_to_trail(self, bars: Floats) -> Floats:
        """A bar that lies off the scale, as below zero for a loss, is measured in the metric's units."""
        from scipy.special import stdtr  # every study imports this module, and a black box never gets here

        surprises = self.surprise(bars)
        in_units = self.scale.sign * (bars - self.median) / max(self.spread, 1e-100)
        return stdtr(_FREEDOM, -np.nan_to_num(np.where(np.isnan(surprises), in_units, surprises)))

    def adjusted(self, shift: float, widening: float) -> "Outlook":
        """Moved by `shift` widths, and widened."""
        centre = self.centre + shift * (self.below if shift < 0 else self.above)
        return Outlook(self.scale, centre, self.below * widening, self.above * widening)


def chance_to_win(outlooks: Sequence[Outlook], bars: Floats) -> float:
    """The chance of beating, on some objective, the hardest of the rivals `bars` (rivals, objectives).

    With one objective that is the chance of being best, and with more a bound on that of joining the front.
    """
    losing = math.prod(
        outlook.chance_to_trail(column) for outlook, column in zip(outlooks, bars.T, strict=True)
    )
    return float(1 - np.max(losing))

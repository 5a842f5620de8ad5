"""Puts any metric on one of three scales, on which lower is better. It needs no PyTorch."""

import enum
from dataclasses import dataclass

import numpy as np

from foretune.logs.names import is_reward, kind_of
from foretune.records.curve import Floats

MARGIN = 1e-3  # keeps the log-odds of a score of exactly 0 or 1 finite


class Kind(enum.IntEnum):
    LOG = 0  # a positive loss
    ODDS = 1  # a score or an error rate between two bounds
    LINEAR = 2  # anything else


@dataclass(frozen=True)
class Scale:
    """The monotone map between a metric's own values and a track's, so that units make no difference."""

    kind: Kind
    sign: float = 1.0  # -1 where higher is better
    unit: float = 1.0
    offset: float = 0.0
    exponential: bool = False  # a perplexity, whose logarithm is the loss

    @classmethod
    def of(cls, metric: str, values: Floats, maximize: bool) -> "Scale":
        finite = values[np.isfinite(values)]
        low, high = finite.min(), finite.max()
        named, sign = kind_of(metric), -1.0 if maximize else 1.0
        unnamed_score = named is None and maximize and high <= 1 and not is_reward(metric)
        bounded = named in ("accuracy", "error") or unnamed_score
        if bounded and low >= 0 and high <= 100:
            return cls(Kind.ODDS, sign, unit=100.0 if high > 1 else 1.0)
        if maximize or low < 0 or high == 0:
            return cls(Kind.LINEAR, sign, unit=(high - low) or abs(high) or 1.0, offset=finite[-1])
        if named == "perplexity" and low > 1:
            return cls(Kind.LOG, exponential=True)
        # A loss that was rounded to zero lies somewhere below the smallest one that was not.
        return cls(Kind.LOG, offset=0.0 if low > 0 else finite[finite > 0].min() / 2)

    def forward(self, values: Floats) -> Floats:
        """Non-finite values become infinity; finite ones that the scale cannot hold become NaN."""
        with np.errstate(all="ignore"):
            if self.kind == Kind.ODDS:
                share = values / self.unit
                result = self.sign * np.log((share + MARGIN) / (1 - share + MARGIN))
            elif self.kind == Kind.LINEAR:
                result = self.sign * (values - self.offset) / self.unit
            else:
                result = np.log((np.log(values) if self.exponential else values) + self.offset)
        return np.where(np.isfinite(values), np.where(np.isfinite(result), result, np.nan), np.inf)

    def backward(self, values: Floats) -> Floats:
        if self.kind == Kind.ODDS:
            share = (1 + np.tanh(self.sign * values / 2)) / 2 * (1 + 2 * MARGIN) - MARGIN
            return np.clip(share, 0, 1) * self.unit
        if self.kind == Kind.LINEAR:
            return self.sign * values * self.unit + self.offset
        loss = np.maximum(np.exp(np.minimum(values, 700)) - self.offset, 0)
        return np.exp(np.minimum(loss, 700)) if self.exponential else loss

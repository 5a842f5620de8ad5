"""A scale for each column, learnt from data, on which its values are of order one even after a blow-up."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from foretune.logs.names import kind_of
from foretune.records.curve import Floats

_KNEE = 3.0  # spreads from the centre at which the scale turns logarithmic
_LIMIT = 12.0  # scaled values end here, 80 spreads out: a loss of 1e30 is just "very bad"
_FIELDS = ("side", "floor", "centre", "spread", "low", "high", "unit")


class Scaling(nn.Module):
    """x to 3 asinh(z / 3), where z is robustly standardised x, log(x + floor) or -log(1 - x + floor).

    `side` is 0, 1 or -1 for those three. `low` and `high` bound the scaled values; `unit` is a large raw one.
    """

    side: Tensor
    floor: Tensor
    centre: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor
    unit: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        for name in _FIELDS:
            self.register_buffer(name, torch.ones(columns, dtype=torch.float64))

    def learn(self, cells: Floats, names: Sequence[str] | None = None) -> None:
        """From raw (..., columns). Metrics come with their `names`; controls and static features without."""
        for column in range(cells.shape[-1]):
            x = cells[..., column][np.isfinite(cells[..., column])]
            x = x if len(x) else np.zeros(1)
            side = _control_side(x) if names is None else _metric_side(x, names[column])
            for name, value in zip(_FIELDS, _learn_column(x, side), strict=True):
                getattr(self, name)[column] = value

    def forward(self, raw: Tensor) -> Tensor:
        """Float32, and NaN where `raw` is not finite."""
        x = raw.double()
        distance = torch.where(self.side < 0, 1 - x, x).clamp(min=0)
        warped = torch.where(self.side == 0, x, self.side * (distance + self.floor).log())
        scaled = _KNEE * torch.asinh((warped - self.centre) / (_KNEE * self.spread))
        return scaled.clamp(self.low, self.high).float().masked_fill(~x.isfinite(), torch.nan)

    def inverse(self, scaled: Tensor) -> Tensor:
        """Float64, so that a small change of a large value survives."""
        bounded = scaled.double().clamp(self.low, self.high)
        warped = self.centre + _KNEE * self.spread * torch.sinh(bounded / _KNEE)
        distance = ((self.side * warped).clamp(max=80).exp() - self.floor).clamp(min=0)
        return torch.where(self.side == 0, warped, torch.where(self.side < 0, 1 - distance, distance))

    def to_unit(self, raw: Tensor) -> Tensor:
        return (self(raw) - self.low) / (self.high - self.low)

    def from_unit(self, unit: Tensor) -> Tensor:
        return self.inverse(self.low + unit * (self.high - self.low))


def _metric_side(x: Floats, name: str) -> int:
    """Logarithmic for a loss, and for what spans decades, unless it is a share like accuracy."""
    if x.min() < 0 or x.max() == 0:
        return 0
    small, large = np.quantile(x[x > 0], [0.02, 0.98])
    spans_decades = large > 30 * small and x.max() > 1 and np.median(x) < large / 4
    return int(spans_decades or kind_of(name) in ("loss", "perplexity"))


def _control_side(x: Floats) -> int:
    """Rates act by their ratio, and a momentum by the ratio of its distance to one."""
    if x.min() < 0 or x.max() == 0:
        return 0
    return -1 if x.max() < 1 and np.median(x) > 0.7 else 1


def _learn_column(x: Floats, side: int) -> tuple[float, ...]:
    floor, warped = 1.0, x
    if side:
        distance = 1 - x if side < 0 else x
        floor = float(np.quantile(distance[distance > 0], 0.02))
        warped = side * np.log(distance + floor)
    # The narrower side of the median sets the spread where blown-up runs fill the other.
    lowest, lower, centre, upper, highest = np.quantile(warped, [0, 0.16, 0.5, 0.84, 1])
    spread = min((upper - lower) / 2, 4 * min(centre - lower, upper - centre) or np.inf)
    spread = spread or min((highest - lowest) / 4, abs(centre) or np.inf) or 0.1 * abs(centre) or 1.0
    low, high = (_KNEE * np.arcsinh((end - centre) / (_KNEE * spread)) for end in (lowest, highest))
    low, high = max(low - 1, -_LIMIT), min(high + 1, _LIMIT)  # room for runs beyond any seen
    if not side and x.min() >= 0:
        low = max(low, _KNEE * np.arcsinh(-centre / (_KNEE * spread)))
        if x.max() <= 1:
            high = min(high, _KNEE * np.arcsinh((1 - centre) / (_KNEE * spread)))
    return side, floor, centre, spread, low, high, float(np.quantile(np.abs(x), 0.8)) or 1.0

"""What both layouts share: their sizes, the scales of their inputs, and the memory of a run read so far."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from foretune.errors import UsageError
from foretune.forecasting.digits import Digits
from foretune.forecasting.series.data import MAX_COLUMNS, MAX_POINTS, SeriesData
from foretune.forecasting.series.scaling import Scaling
from foretune.forecasting.transformer import Cache, Transformer

_STATIC_DROPOUT = 0.2  # share of runs read without their static features, so that these may be left out later
_LARGEST = {"points": MAX_POINTS, "metrics": MAX_COLUMNS, "controls": MAX_COLUMNS, "static": 1024}
_LARGEST |= {"layers": 24, "width": 1024, "heads": 64, "base": 1024, "digits": 22}
_MAX_POSITIONS = 8192


@dataclass(frozen=True)
class Shape:
    """All that is needed to build a model's modules."""

    layout: str
    points: int
    metrics: int
    controls: int
    static: int
    layers: int
    width: int
    heads: int
    base: int
    digits: int
    beta: float

    def __post_init__(self) -> None:
        for name, most in _LARGEST.items():
            least = 0 if name in ("controls", "static") else 1
            if not (isinstance(size := getattr(self, name), int) and least <= size <= most):
                raise UsageError(f"{name}={size!r} cannot work: give a whole number from {least} to {most}")
        if self.width % self.heads:
            raise UsageError(f"width={self.width} cannot work: give a multiple of heads={self.heads}")


@dataclass
class Memory:
    """The cache of the points read so far, and what else a layout carries from one point to the next."""

    cache: Cache
    points: int = 0
    carry: dict[str, Tensor] = field(default_factory=dict)

    def repeat(self, copies: int) -> "Memory":
        carry = {name: tensor.repeat_interleave(copies, 0) for name, tensor in self.carry.items()}
        return Memory(self.cache.repeat(copies), self.points, carry)


def before(values: Tensor) -> Tensor:
    """(batch, points, metrics) moved one point later: row t holds point t - 1, and row 0 is NaN."""
    return functional.pad(values[:, :-1], (0, 0, 1, 0), value=torch.nan)


class Encoder(nn.Module):
    """Scaling, embedding and Transformer: the part of a forecaster that a policy copies.

    `encoder(previous, controls, static, memory)` takes raw units and gives (batch, points, width). The state
    of point t has seen the metrics before t and the controls up to t. A memory holds the points read so far.
    """

    def __init__(self, shape: Shape, positions: int) -> None:
        super().__init__()
        if shape.points * positions > _MAX_POSITIONS:
            raise UsageError(
                f"a run takes {shape.points * positions} positions in the layout {shape.layout!r}, over the "
                f"limit of {_MAX_POSITIONS}: use the default layout, or fewer points"
            )
        self.shape, self.width, self.positions = shape, shape.width, positions  # positions for each point
        self.digits = Digits(shape.base, shape.digits, shape.beta)
        self.metric_scale = Scaling(shape.metrics)
        self.control_scale = Scaling(shape.controls)
        self.static_scale = Scaling(shape.static)
        self.point = nn.Parameter(0.02 * torch.randn(shape.points, shape.width))
        self.static = nn.Parameter(0.2 * torch.randn(2 * shape.static, shape.width))
        self.transformer = Transformer(shape.layers, shape.width, shape.heads, expansion=2)

    @property
    def description(self) -> dict[str, Any]:
        return asdict(self.shape)

    def learn_scales(self, data: SeriesData) -> None:
        self.metric_scale.learn(data.values, data.metric_names)
        self.control_scale.learn(data.controls[np.arange(len(data.steps)) < data.lengths[:, None]])
        self.static_scale.learn(data.static)

    def new_memory(self, batch: int, points: int | None = None) -> Memory:
        return Memory(self.transformer.new_cache(batch, (points or self.shape.points) * self.positions))

    def cache_bytes(self, points: int | None = None) -> int:
        """The keys and values of one run."""
        return 8 * self.shape.layers * self.width * self.positions * (points or self.shape.points)

    def advance(self, memory: Memory | None, points: int) -> int:
        """Count `points` more as read, and give the number of the first of them."""
        start = memory.points if memory else 0
        if start + points > self.shape.points:
            raise UsageError(f"this model was fitted on {self.shape.points} points, and cannot go past them")
        if memory:
            memory.points += points
        return start

    def _embed_static(self, static: Tensor | None) -> Tensor | float:
        if not self.shape.static:
            return 0.0
        if static is None:
            return self.static[self.shape.static :].sum(0)
        scaled = self.static_scale(static)
        return (torch.cat([scaled.nan_to_num(0), scaled.isnan()], -1) @ self.static)[:, None]


def hide_some(static: Tensor, generator: torch.Generator) -> Tensor:
    hidden = torch.rand(len(static), 1, generator=generator).to(static.device) < _STATIC_DROPOUT
    return static.masked_fill(hidden, torch.nan)

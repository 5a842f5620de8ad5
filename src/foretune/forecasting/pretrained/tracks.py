"""Tracks: one metric of a run on a scale where lower is better, as fixed-length arrays that batch."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foretune.logs.names import CONTROLS, companion_of, is_reward, is_validation, kind_of
from foretune.records.curve import Curve, Floats

POINTS = 256
MARGIN = 1e-3  # keeps the log-odds of a score of exactly 0 or 1 finite


class Kind(enum.IntEnum):
    LOG = 0  # a positive loss
    ODDS = 1  # a score or an error rate between two bounds
    LINEAR = 2  # anything else


class Tracks(NamedTuple):
    """Any leading dimensions, then `POINTS`. Short tracks are padded by repeating the last step."""

    step: Tensor
    value: Tensor  # NaN where not measured, infinity where diverged
    companion: Tensor  # the training side of a validation metric, or the reverse; NaN where there is none
    controls: Tensor  # (..., POINTS, CONTROLS): means since the point before; NaN where unknown
    kind: Tensor  # (...)
    split: Tensor  # (...): 1 for a validation metric, -1 for a training metric, 0 where the name does not say

    def map(self, function: Callable[[Tensor], Tensor]) -> "Tracks":
        return Tracks(*map(function, self))

    def take(self, index: Tensor | slice | tuple[slice | int, ...]) -> "Tracks":
        return self.map(lambda field: field[index])


def join(parts: Sequence[Tracks]) -> Tracks:
    return Tracks(*(torch.cat(fields) for fields in zip(*parts, strict=True)))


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


def thinned(steps: Floats, most: int) -> Floats:
    """At most `most` of the distinct steps, evenly spread by position, with the last among them."""
    distinct = steps[np.append(steps[1:] > steps[:-1], True)]
    if len(distinct) <= most:
        return distinct
    return distinct[np.arange(1, most + 1) * len(distinct) // most - 1]


def binned(steps: Floats, values: Floats, grid: Floats) -> Floats:
    """The mean of the finite values up to each step of the grid; else infinity or NaN, as the values are."""
    bins = np.searchsorted(grid, steps)
    finite = np.isfinite(values)
    total, count, diverged = (
        np.bincount(bins, weights, len(grid) + 1)[:-1]
        for weights in (np.where(finite, values, 0), finite, values == np.inf)
    )
    return np.where(count > 0, total / np.maximum(count, 1), np.where(diverged > 0, np.inf, np.nan))


def _control(curve: Curve, name: str, grid: Floats) -> Floats:
    """The mean of a control over each interval of the grid. Beyond its last record it is taken to hold."""
    steps, values = curve.control(name) if name in curve.control_names else (grid[:0], grid[:0])
    known = np.isfinite(values)
    if not known.any():
        return np.full(len(grid), np.nan)
    steps, values = steps[known].astype(np.float64), values[known]
    start = min(0.0, steps[0], grid[0]) - 1e-3
    steps, values = np.append(steps, max(steps[-1], grid[-1]) + 1), np.append(values, values[-1])
    edges = np.append(start, steps)
    integral = np.append(0, np.cumsum(values * np.diff(edges)))
    bounds = np.append(start, grid)
    return np.diff(np.interp(bounds, edges, integral)) / np.diff(bounds)


def table_of(curve: Curve, metric: str, scale: Scale, most: int = POINTS) -> Floats:
    """(points, 3 + CONTROLS): step, value, companion and controls, averaged down to `most` points."""
    steps, values = curve.series(metric)
    grid = thinned(steps.astype(np.float64), most)
    companion = np.full(len(grid), np.nan)
    other = companion_of(metric, curve.metric_names)
    if other is not None and kind_of(other) == kind_of(metric) and scale.kind != Kind.LINEAR:
        other_steps, other_values = curve.series(other)
        companion = binned(other_steps, scale.forward(other_values), grid)
    controls = [_control(curve, name, grid) for name in CONTROLS]
    return np.stack([grid, binned(steps, scale.forward(values), grid), companion, *controls], -1)


def tracks_of(tables: Sequence[Floats], metric: str, scale: Scale) -> Tracks:
    """Tables of one metric as a batch of tracks."""
    padded = np.full((len(tables), POINTS, 3 + len(CONTROLS)), np.nan, np.float32)
    for row, table in zip(padded, tables, strict=True):
        row[: len(table)] = table
        row[len(table) :, 0] = table[-1, 0]
        row[len(table) :, 3:] = table[-1, 3:]
    cells = torch.from_numpy(padded)
    split = {True: 1.0, False: -1.0, None: 0.0}[is_validation(metric)]
    return Tracks(
        step=cells[..., 0],
        value=cells[..., 1],
        companion=cells[..., 2],
        controls=cells[..., 3:],
        kind=torch.full((len(tables),), int(scale.kind)),
        split=torch.full((len(tables),), split),
    )

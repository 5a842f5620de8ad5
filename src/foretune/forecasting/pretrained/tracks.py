"""Tracks: one metric of a run on a scale where lower is better, as fixed-length arrays that batch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foretune.forecasting.pretrained.scale import Kind, Scale
from foretune.logs.names import CONTROLS, companion_of, is_validation, kind_of
from foretune.records.curve import Curve, Floats
from foretune.records.intervals import interval_means

POINTS = 256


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
    """The mean of a control over each interval of the grid."""
    steps, values = curve.control(name) if name in curve.control_names else (grid[:0], grid[:0])
    known = np.isfinite(values)
    if not known.any():
        return np.full(len(grid), np.nan)
    return interval_means(steps[known].astype(np.float64), values[known], grid, lead=1e-3)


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

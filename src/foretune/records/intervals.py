"""Means over intervals of steps, of a control that was recorded or of one that is planned."""

import numpy as np
from numpy.typing import ArrayLike

from foretune.records.curve import Floats


def midpoints(starts: ArrayLike, ends: ArrayLike, count: int) -> Floats:
    """(..., count): the middles of equal parts of each interval, at which to evaluate a plan for its mean."""
    starts = np.asarray(starts)[..., None]
    return starts + (np.asarray(ends)[..., None] - starts) * (np.arange(count) + 0.5) / count


def interval_means(steps: Floats, cells: Floats, grid: Floats, lead: float = 0) -> Floats:
    """The mean over each interval of `grid`, of a control that held `cells[i]` on the way to `steps[i]`.

    The last value holds beyond the last step. The first interval begins `lead` before step 0.
    """
    if not len(grid):
        return grid
    start = min(0.0, steps[0], grid[0]) - lead
    knots = np.concatenate([[start], steps, [max(steps[-1], grid[-1])]])
    area = np.concatenate([[0], np.cumsum(np.diff(knots) * np.append(cells, cells[-1]))])
    edges = np.concatenate([[start], grid])
    widths = np.diff(edges)
    return np.divide(
        np.diff(np.interp(edges, knots, area)), widths, out=np.full(len(grid), cells[0]), where=widths > 0
    )

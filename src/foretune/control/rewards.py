"""Rewards from the objective's curve. A diverged run gets less than any run that did not diverge."""

from dataclasses import dataclass

import numpy as np

from foretune.control.frame import Frame
from foretune.records.curve import Floats


@dataclass(frozen=True)
class Rewards:
    """With `changes`, the paper's rewards: each interval's change in the objective, on a linear scale.

    Otherwise one reward comes at the end, on a scale that turns logarithmic away from the good runs. Lowering
    the rate pays at once and costs later, so changes mislead a policy whose value head is still poor.
    """

    column: int
    sign: float
    centre: float
    scale: float
    floor: float  # lower scores all count as this one, so that a loss of 1e9 does not drown a batch
    changes: bool

    @classmethod
    def fit(cls, frame: Frame, observed: Floats, changes: bool) -> "Rewards":
        """From the metrics (runs, intervals, metrics) of real runs."""
        column, sign = frame.metrics.index(frame.objective.name), 1.0 if frame.objective.maximize else -1.0
        scores = sign * np.vstack([observed[..., column], np.array(frame.typical)[:, column]])
        low, middle, high = np.nanquantile(scores[:, -1], [0.1, 0.5, 0.9])
        scale = (high - middle) or (high - low) or abs(middle) / 100 or 1.0
        floor = max(np.nanmin(scores), np.nanmedian(scores[:, 0]) - 20 * scale)
        return cls(column, sign, middle, scale, min(floor, middle - 3 * scale), changes)

    def __call__(self, observed: Floats) -> Floats:
        """(runs, intervals) for metrics (runs, intervals, metrics)."""
        scores = np.maximum(self.sign * observed[..., self.column], self.floor)
        scores = (
            np.where(np.isfinite(observed).all(-1), scores, self.floor - self.scale) - self.centre
        ) / self.scale
        if self.changes:
            return np.diff(scores, axis=1, prepend=scores[:, :1].mean())
        rewards = np.zeros_like(scores)
        rewards[:, -1] = np.arcsinh(scores[:, -1])
        return rewards

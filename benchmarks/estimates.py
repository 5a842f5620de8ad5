"""Means with their 90% intervals. For a paired comparison, pass the differences."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_RESAMPLES = 4000
_ENDS = (0.05, 0.95)


class Estimate(NamedTuple):
    """A number and the ends of its interval or range. `f"{estimate:.1f}"` gives "2.0 (1.5 to 2.5)"."""

    centre: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        return f"{self.centre:{form}} ({self.ends(form)})"

    def ends(self, form: str) -> str:
        return f"{self.low:{form}} to {self.high:{form}}"

    def through(self, increasing: Callable[[float], float]) -> "Estimate":
        return Estimate(*map(increasing, self))


def student(values: ArrayLike) -> Estimate:
    """The mean, with Student's interval. For a handful of values, the bootstrap's would be too narrow."""
    mean, margin = np.mean(values), stats.sem(values, axis=None) * stats.t.ppf(0.95, np.size(values) - 1)
    return Estimate(mean, mean - margin, mean + margin)


def ratio_of_means(above: np.ndarray, below: np.ndarray) -> Estimate:
    """For paired values, with Student's interval of the ratio's first-order change (the delta method)."""
    ratio = above.mean() / below.mean()
    return student(ratio + (above - ratio * below) / below.mean())


def bootstrap(values: ArrayLike, statistic: Callable = np.mean) -> Estimate:
    """For a dozen values or more."""
    values = np.asarray(values, dtype=float)
    resamples = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
    return from_resamples(statistic(values), statistic(resamples, axis=1))


def from_resamples(centre: float, resampled: ArrayLike) -> Estimate:
    return Estimate(float(centre), *np.quantile(resampled, _ENDS).tolist())


def range_of(values: ArrayLike) -> Estimate:
    return Estimate(np.mean(values), np.min(values), np.max(values))
